//! The built-in estimate. It weighs all of a short prompt and a spread of samples from a long one.

use super::weights::{self, UNITS_PER_TOKEN};

/// The text is cut into strides, and each is priced by this many bytes at its start.
const SAMPLE: u64 = 64;
/// A stride is about this fraction of the text before it.
const STRIDES_PER_TEXT: u64 = 32;
/// Up to here that would leave no gaps, so it is all one sample.
const WEIGHED_WHOLE: u64 = SAMPLE * (STRIDES_PER_TEXT + 1);
const LONGEST_STRIDE: u64 = 2048;

/// Estimates the tokens in a series of texts. Where the texts are cut into runs makes no difference.
pub(in crate::dialect) struct Sampler {
    bytes: u64,
    stride_start: u64,
    sample_end: u64,
    stride_end: u64,
    /// The weight of the current stride's sample so far.
    sampled: u64,
    /// The weight of all earlier strides.
    settled: u64,
    last_byte: u8,
}

impl Sampler {
    pub(in crate::dialect) fn new() -> Self {
        let (sample_end, stride_end) = (WEIGHED_WHOLE, WEIGHED_WHOLE);
        Self { bytes: 0, stride_start: 0, sample_end, stride_end, sampled: 0, settled: 0, last_byte: b'\n' }
    }

    pub(in crate::dialect) fn start_text(&mut self) {
        self.last_byte = b'\n';
    }

    /// Takes the next run of UTF-8, which must not split a character.
    #[inline]
    pub(in crate::dialect) fn feed(&mut self, run: &[u8]) {
        let end = self.bytes + run.len() as u64;
        if self.bytes < self.sample_end || end > self.stride_end {
            self.sample(run, end);
        }
        self.bytes = end;
        self.last_byte = run.last().copied().unwrap_or(self.last_byte);
    }

    /// How many of the coming bytes need not be fed. The one just before a sample must be, as its context.
    #[inline]
    pub(in crate::dialect) fn gap(&self) -> usize {
        let sampling = self.bytes < self.sample_end;
        if sampling { 0 } else { (self.stride_end - self.bytes).saturating_sub(1) as usize }
    }

    /// How many of the coming bytes it takes to finish a sample.
    #[inline]
    pub(in crate::dialect) fn wanted(&self) -> usize {
        let end = if self.bytes < self.sample_end { self.sample_end } else { self.stride_end + SAMPLE };
        (end - self.bytes) as usize
    }

    /// Counts bytes of the [`gap`](Self::gap) without seeing them.
    #[inline]
    pub(in crate::dialect) fn pass_over(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
    }

    fn sample(&mut self, run: &[u8], end: u64) {
        loop {
            let offset = |edge: u64| (edge.min(end).saturating_sub(self.bytes)) as usize;
            let (from, to) = (offset(self.stride_start), offset(self.sample_end));
            if from < to {
                let before = from.checked_sub(1).and_then(|at| run.get(at)).copied().unwrap_or(self.last_byte);
                self.sampled += weights::weigh(before, run.get(from..).unwrap_or_default(), to - from);
            }
            if end <= self.stride_end {
                return;
            }
            self.next_stride();
        }
    }

    fn next_stride(&mut self) {
        self.settled += self.stride_weight(self.stride_end);
        self.sampled = 0;
        (self.stride_start, self.sample_end) = (self.stride_end, self.stride_end + SAMPLE);
        let gap = (self.stride_start / STRIDES_PER_TEXT).min(LONGEST_STRIDE).saturating_sub(SAMPLE);
        // Uneven gaps keep the samples from falling on the same column of every record.
        let eighths = 4 + (self.stride_start.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61);
        self.stride_end += SAMPLE + gap * eighths / 8;
    }

    /// The weight of the current stride as far as `end`.
    fn stride_weight(&self, end: u64) -> u64 {
        self.sampled + self.sampled * end.saturating_sub(self.sample_end) / SAMPLE
    }

    pub(in crate::dialect) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(in crate::dialect) fn estimate(&self) -> u64 {
        (self.settled + self.stride_weight(self.bytes)).div_ceil(UNITS_PER_TOKEN)
    }
}
