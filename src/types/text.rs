//! Splitting short text at an ASCII byte. `str`'s own patterns take longer to set up than a path or a header does to read.

pub(crate) fn split_at_first(text: &str, byte: u8) -> Option<(&str, &str)> {
    around(text, text.bytes().position(|each| each == byte)?)
}

pub(crate) fn split_at_last(text: &str, byte: u8) -> Option<(&str, &str)> {
    around(text, text.bytes().rposition(|each| each == byte)?)
}

fn around(text: &str, at: usize) -> Option<(&str, &str)> {
    text.get(..at).zip(text.get(at + 1..))
}
