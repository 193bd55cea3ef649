//! What each character adds to a token count.

pub(super) const UNITS_PER_TOKEN: u64 = 100;

/// The weight of the characters that start in the first `length` bytes of `text`, which follows the byte `before`.
pub(super) fn weigh(_before: u8, text: &[u8], length: usize) -> u64 {
    let weight = |&byte: &u8| match byte {
        0x80..0xc0 => 0,
        0xe0.. => 80,
        _ => 24,
    };
    text.iter().take(length).map(weight).sum()
}
