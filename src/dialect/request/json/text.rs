//! JSON strings, read in place.

use std::borrow::Cow;

use memchr::memchr;

use crate::dialect::near::find_near;

/// Text that goes this far with no escape is not worth copying.
const PLAIN_RUN: usize = 96;
const JOINED_RUN: usize = 496;
const WORD: usize = 8;

/// Has room past a joined run for its last word, and for the rest of that word's last character.
type RunBuffer = [u8; JOINED_RUN + 2 * WORD];

/// The inside of a JSON string, as it was written.
#[derive(Clone, Copy)]
pub(in crate::dialect) struct Text<'a> {
    raw: &'a [u8],
    escaped: bool,
}

impl<'a> Text<'a> {
    pub(in crate::dialect) const RUN_BUFFER: RunBuffer = [0; size_of::<RunBuffer>()];

    pub(in crate::dialect) fn new(raw: &'a [u8], escaped: bool) -> Self {
        Self { raw, escaped }
    }

    pub(in crate::dialect) fn raw(self) -> &'a [u8] {
        self.raw
    }

    /// Takes the next run of the UTF-8 that the string stands for. Runs split no character.
    ///
    /// Where escapes are close together, they and the text between them are put in `buffer` as one run, which stops
    /// soon after the `wanted` bytes.
    #[inline]
    pub(in crate::dialect) fn take_run<'b>(&mut self, wanted: usize, buffer: &'b mut RunBuffer) -> Option<&'b [u8]>
    where
        'a: 'b,
    {
        self.raw.first()?;
        let next_escape = || find_near::<4, 1>(self.raw, [b'\\']).or_else(|| memchr(b'\\', self.raw));
        match self.escaped.then(next_escape).flatten() {
            Some(..PLAIN_RUN) => Some(self.unescape_into(wanted.clamp(1, JOINED_RUN), buffer)),
            next_escape => self.raw.split_off(..next_escape.unwrap_or(self.raw.len())),
        }
    }

    fn unescape_into<'b>(&mut self, wanted: usize, buffer: &'b mut RunBuffer) -> &'b [u8] {
        let (mut raw, mut length) = (self.raw, 0);
        while length < wanted {
            // Some clients escape every character that is not ASCII, so one escape often follows another.
            if let Some((word, rest)) = raw.split_first_chunk::<WORD>().filter(|(word, _)| word[0] != b'\\') {
                let word = *word;
                buffer[length..length + WORD].copy_from_slice(&word);
                let Some(plain) = find_near::<1, 1>(&word, [b'\\']) else {
                    (raw, length) = (rest, length + WORD);
                    continue;
                };
                (raw, length) = (&raw[plain..], length + plain);
            }
            (buffer[length], raw) = match *raw {
                [] => break,
                [b'\\', b'u', ..] => {
                    let (character, taken) = unicode_escape(raw);
                    length += character.encode_utf8(&mut buffer[length..]).len();
                    raw = raw.get(taken..).unwrap_or_default();
                    continue;
                }
                [b'\\', letter @ ..0x80, ref rest @ ..] => (ESCAPED[usize::from(letter)], rest),
                [byte, ref rest @ ..] => (byte, rest),
            };
            length += 1;
        }
        for &rest_of_character in raw.iter().take(3).take_while(|&&byte| byte & 0xc0 == 0x80) {
            buffer[length] = rest_of_character;
            (raw, length) = (&raw[1..], length + 1);
        }
        self.raw = raw;
        &buffer[..length]
    }

    /// Drops at most `limit` bytes of that UTF-8, as far as that is quicker than taking runs, and says how many.
    ///
    /// Source code has an escape on every line. Counting them a block at a time saves stopping at each.
    #[inline]
    pub(in crate::dialect) fn skip(&mut self, limit: usize) -> usize {
        let skipped = self.skip_blocks::<128>(limit);
        skipped + self.skip_blocks::<32>(limit - skipped)
    }

    #[inline]
    fn skip_blocks<const BLOCK: usize>(&mut self, limit: usize) -> usize {
        let mut skipped = 0;
        while self.escaped
            && skipped + BLOCK <= limit
            && !self.raw.starts_with(b"\\u")
            && let Some(block) = self.raw.get(..=BLOCK)
        {
            let (mut escapes, mut awkward) = (0, 0);
            for (&byte, &next) in block[..BLOCK].iter().zip(&block[1..]) {
                escapes += u8::from(byte == b'\\');
                awkward |= u8::from(byte == b'\\') & (u8::from(next == b'u') | u8::from(next == b'\\'));
            }
            if awkward != 0 {
                break;
            }
            let length = BLOCK + usize::from(block[BLOCK - 1] == b'\\');
            skipped += length - usize::from(escapes);
            self.raw = self.raw.get(length..).unwrap_or_default();
        }
        skipped
    }

    fn for_each_run(mut self, mut visit: impl FnMut(&[u8])) {
        let mut buffer = Self::RUN_BUFFER;
        while let Some(run) = self.take_run(usize::MAX, &mut buffer) {
            visit(run);
        }
    }

    /// The length of the UTF-8 that the string stands for.
    pub(in crate::dialect) fn len(self) -> usize {
        let mut length = 0;
        self.for_each_run(|run| length += run.len());
        length
    }

    #[inline]
    pub(in crate::dialect) fn decoded(self) -> Cow<'a, [u8]> {
        if self.escaped { Cow::Owned(self.unescape()) } else { Cow::Borrowed(self.raw) }
    }

    #[cold]
    fn unescape(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.raw.len());
        self.for_each_run(|run| bytes.extend_from_slice(run));
        bytes
    }

    /// At most the first `limit` bytes, at a cost that does not depend on the string's length.
    pub(in crate::dialect) fn head(self, limit: usize) -> Cow<'a, [u8]> {
        if !self.escaped {
            return Cow::Borrowed(self.raw.get(..limit).unwrap_or(self.raw));
        }
        // An escape takes at most six bytes for each that it stands for.
        let mut head = Self { raw: self.raw.get(..6 * (limit + 2)).unwrap_or(self.raw), ..self }.unescape();
        head.truncate(limit);
        Cow::Owned(head)
    }
}

/// What each ASCII byte stands for after a backslash.
const ESCAPED: [u8; 128] = {
    let mut table = [0; 128];
    let mut byte = 0;
    while byte < 128 {
        table[byte as usize] = match byte {
            b'n' => b'\n',
            b't' => b'\t',
            b'r' => b'\r',
            b'b' => 0x08,
            b'f' => 0x0c,
            other => other,
        };
        byte += 1;
    }
    table
};

/// The character that the `\u` escape at the start of `bytes` stands for, and the escape's length.
#[inline]
fn unicode_escape(bytes: &[u8]) -> (char, usize) {
    let Some(unit) = code_unit(bytes) else { return (char::REPLACEMENT_CHARACTER, 2) };
    if let Some(character) = char::from_u32(unit.into()) {
        return (character, 6);
    }
    let pair = bytes.get(6..).and_then(code_unit).and_then(|low| char::decode_utf16([unit, low]).next()?.ok());
    pair.map_or((char::REPLACEMENT_CHARACTER, 6), |character| (character, 12))
}

/// The value of each hexadecimal digit, and -1 for other bytes. Branching on digits is several times slower.
const HEX: [i8; 256] = {
    let mut table = [-1; 256];
    let mut byte = 0;
    while byte < table.len() {
        if let Some(digit) = (byte as u8 as char).to_digit(16) {
            table[byte] = digit as i8;
        }
        byte += 1;
    }
    table
};

#[inline]
fn code_unit(bytes: &[u8]) -> Option<u16> {
    let [b'\\', b'u', digits @ ..] = bytes.first_chunk::<6>()? else { return None };
    digits.iter().fold(0, |unit, &digit| unit << 4 | i32::from(HEX[usize::from(digit)])).try_into().ok()
}
