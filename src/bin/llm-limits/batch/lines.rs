//! A file's lines, one at a time and each within a bound.

use std::io::{self, BufRead, BufReader, Read};

pub(super) struct FileLines<R> {
    reader: BufReader<R>,
    most_bytes: u64,
    number: u64,
    buffer: Vec<u8>,
}

pub(super) struct FileLine<'a> {
    /// From 1.
    pub(super) number: u64,
    /// Without a byte-order mark or the space around it. `None` if the line is too long.
    pub(super) bytes: Option<&'a [u8]>,
}

impl<R: Read> FileLines<R> {
    pub(super) fn new(source: R, most_bytes: u64) -> Self {
        Self { reader: BufReader::new(source), most_bytes, number: 0, buffer: Vec::new() }
    }

    pub(super) fn next(&mut self) -> io::Result<Option<FileLine<'_>>> {
        self.buffer.clear();
        let length = (&mut self.reader).take(self.most_bytes + 1).read_until(b'\n', &mut self.buffer)?;
        if length == 0 {
            return Ok(None);
        }
        self.number += 1;
        if length as u64 > self.most_bytes && !self.buffer.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
            return Ok(Some(FileLine { number: self.number, bytes: None }));
        }
        let bytes = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
        Ok(Some(FileLine { number: self.number, bytes: Some(bytes.trim_ascii()) }))
    }
}
