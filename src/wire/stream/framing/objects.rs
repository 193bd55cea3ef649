//! JSON objects one after another, whether on lines or in an array.

use memchr::{memchr2, memchr3};

use super::Frame;
use crate::wire::response::abridge::Abridged;

#[derive(Default)]
pub(in crate::wire::stream) struct Objects {
    object: Abridged,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Objects {
    pub(super) fn is_inside_object(&self) -> bool {
        self.depth > 0
    }

    pub(super) fn feed(&mut self, mut bytes: &[u8], sink: &mut impl FnMut(Frame<'_>)) {
        while let Some((&first, rest)) = bytes.split_first() {
            if self.depth == 0 && first != b'{' {
                match first {
                    b']' => sink(Frame::Close),
                    // The last three make up a byte order mark.
                    b'[' | b',' | b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF => {}
                    _ => sink(Frame::Garbled),
                }
                bytes = rest;
                continue;
            }
            let (own, rest) = bytes.split_at(self.advance(bytes));
            self.object.push(own);
            if self.depth == 0 {
                sink(Frame::Event { name: b"", data: self.object.bytes(), abridged: self.object.is_abridged() });
                self.object.clear();
            }
            bytes = rest;
        }
    }

    /// How many of `bytes` belong to the current object.
    fn advance(&mut self, bytes: &[u8]) -> usize {
        let mut at = 0;
        while at < bytes.len() {
            if std::mem::take(&mut self.escaped) {
                at += 1;
                continue;
            }
            let rest = &bytes[at..];
            let found = if self.in_string { memchr2(b'"', b'\\', rest) } else { memchr3(b'"', b'{', b'}', rest) };
            let Some(found) = found else { break };
            at += found + 1;
            match rest[found] {
                b'"' => self.in_string = !self.in_string,
                b'\\' => self.escaped = true,
                b'{' => self.depth = self.depth.saturating_add(1),
                _ => self.depth -= 1,
            }
            if self.depth == 0 {
                return at;
            }
        }
        bytes.len()
    }
}
