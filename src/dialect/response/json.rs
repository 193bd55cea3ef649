//! A lazy view of JSON that reads whatever is there.
//!
//! A strict parser gives up on a body that was cut short or holds invalid UTF-8, and a derived one on a field of an
//! unexpected type. This view does not allocate or recurse, and skips what it is not asked for.

use memchr::{memchr2, memchr3};

use crate::dialect::near::find_near;

/// The bytes from the start of a value to the end of its document. A missing value is empty.
#[derive(Clone, Copy, Default)]
pub(in crate::dialect) struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    pub(in crate::dialect) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.trim_ascii_start())
    }

    pub(in crate::dialect) fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub(in crate::dialect) fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub(in crate::dialect) fn is_array(self) -> bool {
        self.0.starts_with(b"[")
    }

    pub(in crate::dialect) fn is_true(self) -> bool {
        self.0.starts_with(b"true")
    }

    pub(in crate::dialect) fn exists(self) -> bool {
        !self.0.is_empty()
    }

    /// Whether the value is anything but missing, null, false, zero or empty.
    pub(in crate::dialect) fn is_filled(self) -> bool {
        match self.0 {
            [] | [b'n' | b'f' | b'0', ..] | [b'"', b'"', ..] => false,
            [b'{' | b'[', rest @ ..] => !matches!(rest.trim_ascii_start(), [] | [b'}' | b']', ..]),
            _ => true,
        }
    }

    /// Whether the value ends before the bytes do.
    pub(in crate::dialect) fn is_whole(self) -> bool {
        self.after().is_some()
    }

    /// The value as it was written, or nothing if it is cut short.
    pub(in crate::dialect) fn written(self) -> &'a [u8] {
        self.after().map_or(&[], |after| &self.0[..self.0.len() - after.len()])
    }

    /// This value if it is filled, or else `other`.
    pub(in crate::dialect) fn or(self, other: Self) -> Self {
        if self.is_filled() { self } else { other }
    }

    #[inline]
    pub(in crate::dialect) fn get(self, key: &str) -> Self {
        if self.is_object() { self.first_member(key) } else { Self::default() }
    }

    #[inline(never)]
    fn first_member(self, key: &str) -> Self {
        self.fields().find(|(name, _)| *name == key.as_bytes()).map_or_else(Self::default, |(_, value)| value)
    }

    /// The members of an object. Any other value has none.
    pub(in crate::dialect) fn fields(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut start = self.0.strip_prefix(b"{");
        let mut last: Option<Self> = None;
        std::iter::from_fn(move || {
            let (key, value) = member(start.take().or_else(|| last.take()?.next_member())?)?;
            last = Some(value);
            Some((key, value))
        })
    }

    /// The elements of an array. Any other value has none.
    pub(in crate::dialect) fn items(self) -> impl Iterator<Item = Self> {
        let mut start = self.0.strip_prefix(b"[").filter(|_| self.is_filled());
        let mut last: Option<Self> = None;
        std::iter::from_fn(move || {
            last = Some(Self::new(start.take().or_else(|| last.take()?.next_member())?));
            last
        })
    }

    /// A string's bytes with their escapes left in. Any other value has none.
    pub(in crate::dialect) fn raw(self) -> &'a [u8] {
        let Some(rest) = self.0.strip_prefix(b"\"") else { return &[] };
        string_len(rest).map_or(rest, |len| &rest[..len])
    }

    /// The first `max` bytes of a string, unescaped. `None` if it is empty or no string.
    pub(in crate::dialect) fn text(self, max: usize) -> Option<String> {
        let raw = self.raw();
        let raw = String::from_utf8_lossy(&raw[..raw.len().min(max)]);
        // A cut can spoil the last escape. The text is still worth reading with its escapes in.
        (!raw.is_empty()).then(|| serde_json::from_str(&format!("\"{raw}\"")).unwrap_or_else(|_| raw.into_owned()))
    }

    /// The text of a number, or of a string that may hold one. A number at the very end may have lost digits.
    pub(in crate::dialect) fn scalar(self) -> Option<&'a str> {
        let bytes = if self.0.starts_with(b"\"") { self.raw() } else { &self.0[..self.0.len() - self.after()?.len()] };
        std::str::from_utf8(bytes).ok()
    }

    /// A count, written as `7`, `7.0` or `"7"`.
    pub(in crate::dialect) fn count(self) -> Option<u64> {
        if !matches!(self.0, [b'0'..=b'9' | b'"', ..]) {
            return None;
        }
        let text = self.scalar()?;
        text.strip_suffix(".0").unwrap_or(text).parse().ok()
    }

    #[inline(never)]
    fn next_member(self) -> Option<&'a [u8]> {
        self.after()?.trim_ascii_start().strip_prefix(b",")
    }

    fn after(self) -> Option<&'a [u8]> {
        match self.0 {
            [b'"', rest @ ..] => rest.get(string_len(rest)? + 1..),
            [b'{', rest @ ..] => after_container(rest, b'{', b'}'),
            [b'[', rest @ ..] => after_container(rest, b'[', b']'),
            bytes => bytes.get(bytes.iter().position(|byte| matches!(byte, b',' | b'}' | b']' | ..=b' '))?..),
        }
    }
}

/// The key and the value that `bytes` start with. One copy serves all readers, and so stays in the processor's cache.
#[inline(never)]
fn member(bytes: &[u8]) -> Option<(&[u8], Json<'_>)> {
    let rest = bytes.trim_ascii_start().strip_prefix(b"\"")?;
    let (key, rest) = rest.split_at(string_len(rest)?);
    Some((key, Json::new(rest.get(1..)?.trim_ascii_start().strip_prefix(b":")?)))
}

/// The distance to the quote that closes a string.
#[inline]
fn string_len(bytes: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        let rest = bytes.get(at..)?;
        at += find_near::<4, 2>(rest, [b'"', b'\\']).or_else(|| memchr2(b'"', b'\\', rest))?;
        if bytes.get(at) == Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

fn after_container(mut rest: &[u8], open: u8, close: u8) -> Option<&[u8]> {
    let mut depth = 1_usize;
    while depth > 0 {
        let at = find_near::<2, 3>(rest, [b'"', open, close]).or_else(|| memchr3(b'"', open, close, rest))?;
        let byte = rest[at];
        rest = &rest[at + 1..];
        match byte {
            b'"' => rest = &rest[string_len(rest)? + 1..],
            _ if byte == open => depth += 1,
            _ => depth -= 1,
        }
    }
    Some(rest)
}
