//! A ledger's lines, back into entries.

use std::fmt;
use std::io::{self, BufRead, Read};

use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

use crate::ledger::entry::FORMAT_VERSION;
use crate::ledger::{Entry, Mark};

pub(super) const MAX_LINE_BYTES: usize = 16 << 20;

/// The entries of a ledger, one line at a time.
///
/// It accepts CRLF, byte-order marks and blank lines, and ignores fields that it does not know. A line that is torn,
/// malformed or above 16 MiB yields an error, and reading goes on. An I/O error ends it.
#[derive(Debug)]
pub struct Reader<R> {
    input: Option<R>,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Reader<R> {
    /// Reads from `input`.
    pub fn new(input: R) -> Self {
        Self { input: Some(input), line: Vec::new(), number: 0 }
    }

    fn read_entry(&mut self) -> Result<Option<Entry>, Problem> {
        let Some(input) = &mut self.input else { return Ok(None) };
        loop {
            self.number += 1;
            self.line.clear();
            if input.take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut self.line).map_err(Problem::Io)? == 0 {
                return Ok(None);
            }
            if self.line.len() > MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
                input.skip_until(b'\n').map_err(Problem::Io)?;
                return Err(Problem::Line("it is longer than 16 MiB".into()));
            }
            let text = str::from_utf8(&self.line).map_err(|_| Problem::Line("it is not UTF-8".into()))?;
            let text = text.trim_start_matches('\u{feff}').trim_end();
            if !text.is_empty() {
                return parse(text).map(Some);
            }
        }
    }
}

impl<R: BufRead> Iterator for Reader<R> {
    type Item = Result<Entry, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let read = self.read_entry();
        if matches!(read, Err(Problem::Io(_))) {
            self.input = None;
        }
        read.map_err(|problem| ReadError { line: self.number, problem }).transpose()
    }
}

fn parse(text: &str) -> Result<Entry, Problem> {
    let Header { version, kind } = match serde_json::from_str(text) {
        Err(_) if text.contains('\r') => {
            return Err(Problem::Line("lines must end in LF or CRLF, not CR alone".into()));
        }
        header => header?,
    };
    let problem = match (version, kind.as_deref()) {
        (Some(FORMAT_VERSION), Some("call")) => return Ok(Entry::Call(serde_json::from_str(text)?)),
        (Some(FORMAT_VERSION), Some("mark")) => return Ok(Entry::Mark(serde_json::from_str::<Mark>(text)?)),
        (Some(FORMAT_VERSION), _) => "its `kind` is neither `call` nor `mark`".into(),
        (Some(other), _) => format!("it is in format version {other}, and this release reads {FORMAT_VERSION}"),
        (None, _) => "it has no `version`, so it is not a ledger line".into(),
    };
    Err(Problem::Line(problem))
}

/// What a first pass over a line finds.
#[derive(Default)]
struct Header {
    version: Option<u32>,
    kind: Option<String>,
}

impl<'de> Deserialize<'de> for Header {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            match name.as_str() {
                "version" => self.version = fields.next_value()?,
                "kind" => self.kind = fields.next_value()?,
                // Passing over `Cost` as an unknown field would change the figures without a word.
                _ if name.contains(char::is_uppercase) => {
                    return Err(de::Error::custom(format_args!("the field {name:?} must be in lower case")));
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(self)
    }
}

/// A line of a ledger that could not be read.
#[derive(Debug)]
pub struct ReadError {
    line: u64,
    problem: Problem,
}

#[derive(Debug)]
enum Problem {
    Io(io::Error),
    Line(String),
}

impl From<serde_json::Error> for Problem {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() {
            return Self::Line("it is cut short".into());
        }
        Self::Line(error.to_string().replace(" at line 1 column ", " at column "))
    }
}

impl ReadError {
    /// The line's number, from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Whether the input itself failed, so that nothing after this line was read.
    pub fn is_io(&self) -> bool {
        matches!(self.problem, Problem::Io(_))
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.problem {
            Problem::Io(error) => write!(f, "line {}: {error}", self.line),
            Problem::Line(problem) => write!(f, "line {}: {problem}", self.line),
        }
    }
}

impl std::error::Error for ReadError {}
