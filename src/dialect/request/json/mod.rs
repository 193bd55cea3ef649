//! A borrowed view of a JSON body: where each value lies, with nothing copied or unescaped.

mod index;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::ops::Range;

use index::IndexEntry;
pub(crate) use index::index_bytes;
pub(in crate::dialect) use text::Text;

/// A JSON object whose structure has been checked and indexed.
pub(in crate::dialect) struct Document<'a> {
    body: &'a [u8],
    entries: Vec<IndexEntry>,
}

impl<'a> Document<'a> {
    /// `None` unless `body` is one JSON object.
    pub(in crate::dialect) fn parse(body: &'a [u8]) -> Option<Self> {
        Some(Self { body, entries: index::build(body)? })
    }

    pub(in crate::dialect) fn root(&self) -> Value<'_> {
        Value { body: self.body, entries: &self.entries }
    }
}

/// A value in a [`Document`]. A missing value behaves as `null` does, so lookups can be chained.
#[derive(Clone, Copy)]
pub(in crate::dialect) struct Value<'a> {
    body: &'a [u8],
    /// The value's own entry, then those of everything inside it.
    entries: &'a [IndexEntry],
}

impl<'a> Value<'a> {
    pub(in crate::dialect) const MISSING: Self = Self { body: &[], entries: &[] };

    /// Where the value lies in the body.
    pub(in crate::dialect) fn span(self) -> Range<usize> {
        self.entries.first().map_or(0..0, |entry| entry.start as usize..entry.end as usize)
    }

    pub(in crate::dialect) fn raw(self) -> &'a [u8] {
        self.body.get(self.span()).unwrap_or_default()
    }

    fn first_byte(self) -> u8 {
        self.entries.first().map_or(b'n', |entry| entry.first_byte)
    }

    pub(in crate::dialect) fn is_null(self) -> bool {
        self.first_byte() == b'n'
    }

    pub(in crate::dialect) fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    pub(in crate::dialect) fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    pub(in crate::dialect) fn is_number(self) -> bool {
        matches!(self.first_byte(), b'-' | b'0'..=b'9')
    }

    /// The numbers that this value stands for, since those that follow each other in an array are one item.
    pub(in crate::dialect) fn numbers(self) -> impl Iterator<Item = &'a [u8]> {
        self.is_number().then(|| self.raw().split(|&byte| byte == b',').map(<[u8]>::trim_ascii)).into_iter().flatten()
    }

    /// Not `null`, `false`, `""` or `[]`, which clients write for a field that they do not use.
    pub(in crate::dialect) fn is_set(self) -> bool {
        match self.first_byte() {
            b'n' | b'f' => false,
            b'"' => self.span().len() > 2,
            b'[' => self.entries.len() > 1,
            _ => true,
        }
    }

    pub(in crate::dialect) fn as_bool(self) -> Option<bool> {
        match self.first_byte() {
            b't' => Some(true),
            b'f' => Some(false),
            _ => None,
        }
    }

    /// A number that is not negative, quoted or not. It saturates, so that sums and products of counts fit a `u64`.
    pub(in crate::dialect) fn as_count(self) -> Option<u32> {
        let digits = self.as_text().map_or(Cow::Borrowed(self.raw()), Text::decoded);
        let digits = str::from_utf8(&digits).ok()?;
        digits
            .parse()
            .ok()
            .or_else(|| digits.parse().ok().filter(|number| *number >= 0.0).map(|number: f64| number as u32))
    }

    pub(in crate::dialect) fn as_text(self) -> Option<Text<'a>> {
        let entry = self.entries.first().filter(|entry| entry.first_byte == b'"')?;
        Some(Text::new(self.body.get(entry.start as usize + 1..entry.end as usize - 1)?, entry.escaped))
    }

    /// The bytes of a short string such as a key or a type. Empty for any other kind of value.
    pub(in crate::dialect) fn word(self) -> Cow<'a, [u8]> {
        self.as_text().map(Text::decoded).unwrap_or_default()
    }

    fn children(self, of: u8) -> impl Iterator<Item = Self> {
        let mut rest = self.entries.get(1..).filter(|_| self.first_byte() == of).unwrap_or_default();
        std::iter::from_fn(move || {
            let (entries, after) = rest.split_at_checked(rest.first()?.size as usize)?;
            rest = after;
            Some(Self { entries, ..self })
        })
    }

    pub(in crate::dialect) fn items(self) -> impl Iterator<Item = Self> {
        self.children(b'[')
    }

    /// An object's keys and values.
    pub(in crate::dialect) fn members(self) -> impl Iterator<Item = (Self, Self)> {
        let mut children = self.children(b'{');
        std::iter::from_fn(move || children.next().zip(children.next()))
    }

    /// Every value that an object gives for `key`.
    pub(in crate::dialect) fn all(self, key: &str) -> impl Iterator<Item = Self> {
        self.members().filter(move |(name, _)| *name.word() == *key.as_bytes()).map(|(_, value)| value)
    }

    /// The value of `key`. Of duplicates the last wins, as it does in providers' parsers.
    #[inline]
    pub(in crate::dialect) fn get(self, key: &str) -> Self {
        if self.is_object() { self.last_member(key) } else { Self::MISSING }
    }

    /// Most lookups are in a field that the request lacks. Out of line, this takes no room in their callers.
    #[inline(never)]
    fn last_member(self, key: &str) -> Self {
        self.all(key).last().unwrap_or(Self::MISSING)
    }

    /// This value, or `other` if it is null.
    pub(in crate::dialect) fn or(self, other: Self) -> Self {
        if self.is_null() { other } else { self }
    }

    /// Some key or string inside this value is `word`, written without escapes.
    pub(in crate::dialect) fn has_string(self, word: &str) -> bool {
        let mut same_length = self.entries.iter().filter(|entry| (entry.end - entry.start) as usize == word.len() + 2);
        same_length
            .any(|entry| self.body.get(entry.start as usize + 1..entry.end as usize - 1) == Some(word.as_bytes()))
    }

    /// Every key and value inside this one, itself included, in the order written.
    pub(in crate::dialect) fn descendants(self) -> impl Iterator<Item = Self> {
        let entries = self.entries.iter().enumerate();
        entries.filter_map(move |(at, entry)| {
            Some(Self { entries: self.entries.get(at..at + entry.size as usize)?, ..self })
        })
    }
}
