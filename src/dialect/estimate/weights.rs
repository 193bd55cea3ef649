//! What each character adds to a token count, in hundredths of a token.
//!
//! The numbers are a least-squares fit to o200k. `docs/estimates.md` has the method and the error on other texts.

pub(super) const UNITS_PER_TOKEN: u64 = 100;

#[derive(Clone, Copy)]
enum CharClass {
    Vowel,
    Consonant,
    Capital,
    Digit,
    Space,
    Break,
    Mark,
    /// Not ASCII.
    Other,
}

/// Tokens mostly end where the kind of character changes. A row for the earlier character, a column for the later.
#[rustfmt::skip]
const AFTER: [[u8; 8]; 8] = [
    [ 11,   4,  48, 118,  12, 158,  30,  24], // vowel
    [  4,   9,  74,  87,   0, 137,  59,   0], // consonant
    [  0,  28,  16, 139,  15,  90,  65,  46], // capital
    [ 78, 115, 156,  24,  65,  86,  91,  84], // digit
    [ 61,  55,  74, 178,   1, 116,  81,  57], // space
    [ 89,  93, 173,  63, 129,  27,  65, 121], // break
    [ 57,  61,  64,  85,  36,   0,  26,  88], // mark
    [ 71,  26,  72,  81,   0, 163, 135,   0], // other
];

/// Extra for `a` to `z`. Letters that are rare in English betray a language or an identifier that splits more finely.
const LETTERS: [u8; 26] = [11, 6, 0, 18, 0, 0, 23, 11, 1, 52, 67, 8, 13, 0, 0, 0, 17, 3, 0, 0, 5, 6, 13, 6, 0, 52];

/// In place of the above, for a mark that repeats as in a rule of dashes.
const REPEATED_MARK: u8 = 13;

/// Extra for a character from each code point up to the next. Unnamed ranges are rare, and cost about a token a byte.
const SCRIPTS: [(u32, u16); 47] = [
    (0x0080, 53),  // Latin-1 signs
    (0x00c0, 104), // Latin-1 letters
    (0x0100, 89),  // extended Latin
    (0x0250, 33),  // phonetic letters and combining marks
    (0x0370, 29),  // Greek
    (0x0400, 75),  // Cyrillic capitals
    (0x0430, 14),  // Russian small letters
    (0x0450, 114), // other Cyrillic
    (0x0530, 25),  // Armenian
    (0x0590, 35),  // Hebrew
    (0x0600, 29),  // Arabic
    (0x0700, 200), // Syriac, Thaana, NKo
    (0x0800, 300),
    (0x0900, 28),  // Devanagari, Bengali
    (0x0a00, 47),  // Gurmukhi
    (0x0a80, 31),  // Gujarati
    (0x0b00, 104), // Odia
    (0x0b80, 32),  // Tamil, Telugu, Kannada, Malayalam
    (0x0d80, 50),  // Sinhala
    (0x0e00, 36),  // Thai
    (0x0e80, 152), // Lao, Tibetan
    (0x1000, 50),  // Myanmar
    (0x10a0, 26),  // Georgian
    (0x1100, 300),
    (0x1200, 200), // Ethiopic
    (0x13a0, 300),
    (0x1780, 56), // Khmer
    (0x1800, 300),
    (0x1e00, 10),  // Vietnamese letters
    (0x1f00, 200), // polytonic Greek
    (0x2000, 10),  // punctuation
    (0x2070, 130), // symbols
    (0x2500, 30),  // box drawing
    (0x25a0, 130), // shapes and dingbats
    (0x2800, 300),
    (0x3000, 90), // CJK punctuation
    (0x3040, 68), // hiragana
    (0x30a0, 55), // katakana
    (0x3100, 300),
    (0x4e00, 71), // Han
    (0xa000, 300),
    (0xac00, 46), // Hangul
    (0xd7b0, 250),
    (0xfe00, 69), // variation selectors, full-width forms
    (0x10000, 400),
    (0x1f000, 170), // emoji
    (0x20000, 350),
];

const fn kind(byte: u8) -> CharClass {
    match byte {
        b'a' | b'e' | b'i' | b'o' | b'u' => CharClass::Vowel,
        b'a'..=b'z' => CharClass::Consonant,
        b'A'..=b'Z' => CharClass::Capital,
        b'0'..=b'9' => CharClass::Digit,
        b' ' | b'\t' => CharClass::Space,
        b'\n' | b'\r' => CharClass::Break,
        0x80.. => CharClass::Other,
        _ => CharClass::Mark,
    }
}

const fn pair(before: u8, byte: u8) -> u8 {
    let after = AFTER[kind(before) as usize][kind(byte) as usize];
    match kind(byte) {
        CharClass::Mark if before == byte => REPEATED_MARK,
        CharClass::Vowel | CharClass::Consonant => after + LETTERS[(byte - b'a') as usize],
        _ => after,
    }
}

/// [`pair`] for all bytes, so that ASCII costs one lookup a byte. Only the corner that the text uses is ever loaded.
static PAIRS: [u8; 1 << 16] = {
    let mut table = [0; 1 << 16];
    let mut at = 0;
    while at < table.len() {
        let [before, byte] = (at as u16).to_le_bytes();
        table[at] = pair(before, byte);
        at += 1;
    }
    table
};

/// [`SCRIPTS`] for each block of 16 code points, as far as the last range's start.
static BLOCKS: [u16; 0x2001] = {
    let mut table = [0; 0x2001];
    let (mut block, mut script) = (0, 0);
    while block < table.len() {
        if script + 1 < SCRIPTS.len() && SCRIPTS[script + 1].0 as usize / 16 <= block {
            script += 1;
        }
        table[block] = SCRIPTS[script].1;
        block += 1;
    }
    table
};

/// The weight of the characters that start in the first `length` bytes of `text`, which follows the byte `before`.
pub(super) fn weigh(before: u8, text: &[u8], length: usize) -> u64 {
    let sample = text.get(..length).unwrap_or(text);
    let Some((&first, rest)) = sample.split_first() else { return 0 };
    let of_pair = |pair: &[u8; 2]| u64::from(PAIRS[usize::from(u16::from_le_bytes(*pair))]);
    // Pairs that do not overlap are each read in one load, so the even ones and the odd ones are summed apart.
    let of_every_second = |bytes: &[u8]| bytes.as_chunks().0.iter().map(of_pair).sum::<u64>();
    let mut weight = of_pair(&[before, first]) + of_every_second(sample) + of_every_second(rest);
    if !sample.is_ascii() {
        let leads = sample.iter().enumerate().filter(|&(_, &byte)| byte >= 0xc0);
        weight += leads.map(|(at, _)| script_weight(text.get(at..).unwrap_or_default())).sum::<u64>();
    }
    weight
}

fn script_weight(character: &[u8]) -> u64 {
    let bits = |at: usize, mask: u8| usize::from(character.get(at).map_or(0, |byte| byte & mask));
    let code_point = match character.first() {
        Some(..0xe0) => bits(0, 0x1f) << 6 | bits(1, 0x3f),
        Some(..0xf0) => bits(0, 0x0f) << 12 | bits(1, 0x3f) << 6 | bits(2, 0x3f),
        _ => bits(0, 0x07) << 18 | bits(1, 0x3f) << 12 | bits(2, 0x3f) << 6,
    };
    // Russian's yo opens the block of letters that only other languages use.
    let block = if code_point == 0x451 { 0x44 } else { code_point / 16 };
    BLOCKS[block.min(BLOCKS.len() - 1)].into()
}
