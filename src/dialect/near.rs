//! Searching a word at a time. Most marks in JSON are a few bytes apart, too near for a vector search to pay off.

/// The position of the first byte that is one of the ASCII bytes `wanted`, if that is among the first `8 * WORDS`.
#[inline(always)]
pub(super) fn find_near<const WORDS: usize, const N: usize>(bytes: &[u8], wanted: [u8; N]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    for at in (0..WORDS).map(|word| 8 * word) {
        let word = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        // A byte that matches becomes zero, and the lowest zero byte is the lowest that borrows.
        let zeros = |byte: &u8| (word ^ (ONES * u64::from(*byte))).wrapping_sub(ONES) & !word;
        let found = wanted.iter().map(zeros).fold(0, |all, one| all | one) & (ONES << 7);
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_near_search_agrees_with_a_plain_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: [u8; 16] = std::array::from_fn(|_| rng.u8(..));
            let plain = bytes.iter().position(|byte| b"\"[]".contains(byte));
            assert_eq!(find_near::<2, 3>(&bytes, *b"\"[]"), plain, "{bytes:?}");
        }
    }
}
