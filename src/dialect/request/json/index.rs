//! The one pass that checks a body's structure and notes where its values lie.
//!
//! What is inside a string is not checked: the provider will judge that.

use memchr::{memchr, memchr2};

use crate::dialect::near::find_near;

/// An array or object inside this many others is kept as one piece of text, so that no walk goes deeper.
pub(super) const MAX_DEPTH: usize = 128;
/// Stands for the first byte of a value that is nested too deeply to be indexed.
const TOO_DEEP: u8 = b'?';

/// The most memory that indexing this body takes.
pub(crate) fn index_bytes(body: &[u8]) -> usize {
    /// For a shorter body, a closer bound is not worth a pass over it.
    const LONG: usize = 1 << 20;
    const BLOCK: usize = 224;
    let mut entries = body.len() / 2 + 1;
    if body.len() > LONG {
        // Every entry follows one of these marks, unless it follows a run of numbers, which itself does.
        let is_mark = |(&before, &byte): (&u8, &u8)| {
            u8::from((byte == b':') | (byte == b'[') | (byte == b'{') | (byte == b',') & !before.is_ascii_digit())
        };
        // A count that fits a byte is vectorised, which makes it over ten times as quick.
        let count = |(before, bytes): (&[u8], &[u8])| before.iter().zip(bytes).map(is_mark).fold(0, u8::wrapping_add);
        let marks: usize = body.chunks(BLOCK).zip(body[1..].chunks(BLOCK)).map(count).map(usize::from).sum();
        entries = entries.min(2 * marks + 2);
    }
    entries * size_of::<IndexEntry>()
}

/// A key or a value. Those inside an array or object follow it directly.
#[derive(Clone, Copy)]
pub(super) struct IndexEntry {
    pub(super) start: u32,
    pub(super) end: u32,
    /// How many entries the value takes, its own included.
    pub(super) size: u32,
    pub(super) first_byte: u8,
    /// It is a string with at least one escape.
    pub(super) escaped: bool,
}

pub(super) fn build(body: &[u8]) -> Option<Vec<IndexEntry>> {
    u32::try_from(body.len()).ok()?;
    let at = if body.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let mut indexer = Indexer { body, at, entries: Vec::with_capacity(60) };
    if indexer.peek()? != b'{' {
        return None;
    }
    indexer.value(0)?;
    indexer.peek().is_none().then_some(indexer.entries)
}

struct Indexer<'a> {
    body: &'a [u8],
    at: usize,
    entries: Vec<IndexEntry>,
}

impl Indexer<'_> {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.body.get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        match self.peek()? {
            b'"' => self.string(),
            b'{' | b'[' if depth == MAX_DEPTH => self.unindexed(),
            b'{' => self.container(b'{', b'}', depth + 1),
            b'[' => self.container(b'[', b']', depth + 1),
            first_byte => self.scalar(first_byte),
        }
    }

    fn container(&mut self, open: u8, close: u8, depth: usize) -> Option<()> {
        let own = self.entries.len();
        self.push(open, self.at + 1, false);
        let mut more = !self.take(close);
        let mut after_number = false;
        while more {
            if open == b'{' {
                (self.peek()? == b'"').then_some(())?;
                self.string()?;
                self.take(b':').then_some(())?;
            }
            let is_number = open == b'[' && matches!(self.peek()?, b'-' | b'0'..=b'9');
            self.value(depth)?;
            if std::mem::replace(&mut after_number, is_number) && is_number {
                // Token ids come by the million, so they share an entry.
                let end = self.entries.pop()?.end;
                self.entries.last_mut()?.end = end;
            }
            more = self.take(b',');
            (more || self.take(close)).then_some(())?;
        }
        let size = self.entries.len() - own;
        let entry = self.entries.get_mut(own)?;
        (entry.end, entry.size) = (self.at as u32, size as u32);
        Some(())
    }

    /// Finds where an array or object ends, by its brackets alone.
    fn unindexed(&mut self) -> Option<()> {
        let (start, mut open) = (self.at, 0_usize);
        while self.at == start || open > 0 {
            match self.peek()? {
                b'"' => {
                    self.string()?;
                    self.entries.pop();
                    continue;
                }
                b'{' | b'[' => open += 1,
                b'}' | b']' => open -= 1,
                _ => {}
            }
            self.at += 1;
        }
        let end = std::mem::replace(&mut self.at, start);
        self.push(TOO_DEEP, end, false);
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        let inside = self.body.get(self.at + 1..)?;
        let mut end = find_near::<2, 2>(inside, [b'"', b'\\']).or_else(|| memchr2(b'"', b'\\', inside))?;
        let escaped = inside.get(end) == Some(&b'\\');
        if escaped {
            // Only quotes matter here, and a quote is escaped if an odd number of backslashes stands before it.
            loop {
                end += 1 + memchr(b'"', inside.get(end + 1..)?)?;
                if inside.get(..end)?.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
                    break;
                }
                end += surely_inside(inside.get(end - 1..)?);
            }
        }
        self.push(b'"', self.at + end + 2, escaped);
        Some(())
    }

    fn scalar(&mut self, first_byte: u8) -> Option<()> {
        let rest = self.body.get(self.at..)?;
        let length = match rest {
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
                rest.iter().take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E')).count()
            }
            // Python writes these, and servers in Python read them.
            _ => ["NaN", "Infinity", "-Infinity"].into_iter().find(|word| rest.starts_with(word.as_bytes()))?.len(),
        };
        self.push(first_byte, self.at + length, false);
        Some(())
    }

    /// Notes the value from here to `end`, and moves past it.
    fn push(&mut self, first_byte: u8, end: usize, escaped: bool) {
        self.entries.push(IndexEntry { start: self.at as u32, end: end as u32, size: 1, first_byte, escaped });
        self.at = end;
    }
}

/// How many bytes after the first two can be passed over because each quote among them has one backslash before it.
///
/// Code and embedded JSON have escaped quotes on every line. Checking a block at a time saves stopping at each.
fn surely_inside(mut bytes: &[u8]) -> usize {
    const BLOCK: usize = 64;
    let mut passed = 0;
    while let Some(block) = bytes.first_chunk::<{ BLOCK + 2 }>() {
        let mut may_close = 0;
        for ((&earlier, &before), &byte) in block[..BLOCK].iter().zip(&block[1..]).zip(&block[2..]) {
            may_close |= u8::from(byte == b'"') & (u8::from(before != b'\\') | u8::from(earlier == b'\\'));
        }
        if may_close != 0 {
            break;
        }
        (bytes, passed) = (&bytes[BLOCK..], passed + BLOCK);
    }
    passed
}
