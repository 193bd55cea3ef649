//! The file of results, which is also the record of what is done.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::Fallible;
use super::lines::FileLines;
use super::requests::CustomId;

/// Far above any response, and a bound on what the wrong file can cost.
const MAX_LINE_BYTES: u64 = 1 << 30;

/// What ties a result to its request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Id {
    Line(u64),
    /// A 128-bit hash, so that an id of any length takes the same room.
    Custom([u8; 16]),
}

impl From<&CustomId> for Id {
    fn from(id: &CustomId) -> Self {
        Self::Custom(xxhash_rust::xxh3::xxh3_128(id.text().as_bytes()).to_le_bytes())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LineEnding {
    Served,
    Rejected,
    /// A failure that may pass.
    Failed,
}

/// A result of an earlier run.
pub(super) struct Earlier {
    pub(super) id: Id,
    pub(super) ending: LineEnding,
    /// The results of a provider's own batch API have none.
    pub(super) request_hash: Option<u64>,
    /// Its place in the results file.
    pub(super) number: u64,
}

/// The fields of all three formats that say how a request ended.
#[derive(Deserialize)]
struct Stored<'a> {
    line: Option<u64>,
    ok: Option<bool>,
    custom_id: Option<CustomId>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    error: Option<IgnoredAny>,
    result: Option<StoredAnthropicResult>,
    request_hash: Option<String>,
    #[serde(default)]
    permanent: bool,
}

#[derive(Deserialize)]
struct StoredAnthropicResult {
    r#type: String,
}

#[derive(Deserialize)]
struct StoredOpenAiResponse {
    status_code: u16,
}

impl Stored<'_> {
    fn earlier(&self, number: u64) -> Option<Earlier> {
        let (id, served) = match (&self.custom_id, &self.result, self.error) {
            (None, ..) => (Id::Line(self.line?), self.ok?),
            (Some(id), Some(result), _) => (id.into(), result.r#type == "succeeded"),
            (Some(id), None, Some(_)) => (id.into(), false),
            (Some(id), None, None) => {
                let response: StoredOpenAiResponse = serde_json::from_str(self.response?.get()).ok()?;
                (id.into(), response.status_code / 100 == 2)
            }
        };
        let failed = if self.permanent { LineEnding::Rejected } else { LineEnding::Failed };
        let request_hash = self.request_hash.as_ref().and_then(|hash| u64::from_str_radix(hash, 16).ok());
        Some(Earlier { id, ending: if served { LineEnding::Served } else { failed }, request_hash, number })
    }
}

/// Returns the results in order of id, and the numbers of the lines that an interruption tore.
pub(super) fn read(file: &File) -> Fallible<(Vec<Earlier>, Vec<u64>)> {
    let (mut lines, mut earlier, mut torn) = (FileLines::new(file, MAX_LINE_BYTES), Vec::new(), Vec::new());
    while let Some(line) = lines.next()? {
        let not_a_result = || format!("line {} is not a result, so the file was left as it is", line.number);
        let bytes = line.bytes.ok_or_else(not_a_result)?;
        match serde_json::from_slice::<Stored<'_>>(bytes) {
            Ok(stored) => earlier.push(stored.earlier(line.number).ok_or_else(not_a_result)?),
            Err(_) if bytes.is_empty() => {}
            Err(_) if is_cut_short(bytes) => torn.push(line.number),
            Err(_) => return Err(not_a_result().into()),
        }
    }
    earlier.sort_unstable_by_key(|result| (result.id, result.ending));
    Ok((earlier, torn))
}

/// A cut just after a number's sign, point or exponent is a syntax error until a digit follows.
fn is_cut_short(bytes: &[u8]) -> bool {
    let ends_early = |bytes: &[u8]| serde_json::from_slice::<IgnoredAny>(bytes).is_err_and(|error| error.is_eof());
    bytes.starts_with(b"{") && (ends_early(bytes) || ends_early(&[bytes, b"0"].concat()))
}

/// The file, locked for one run.
pub(super) struct Results {
    file: File,
    path: PathBuf,
}

impl Results {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().create(true).read(true).append(true).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it must be a regular file, since it is read back"));
        }
        if let Err(fs4::TryLockError::WouldBlock) = fs4::FileExt::try_lock(&file) {
            return Err(io::Error::other("another run is writing to it"));
        }
        Ok(Self { file, path: fs::canonicalize(path)? })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Readies the file for appending. A copy takes its place in one step, so no interruption loses a result.
    pub(super) fn without_lines(mut self, mut numbers: Vec<u64>) -> io::Result<Self> {
        if !numbers.is_empty() {
            numbers.sort_unstable();
            let mut name = self.path.clone().into_os_string();
            name.push(".rewriting");
            let copy = Self::open(name.as_ref())?;
            copy.file.set_permissions(self.file.metadata()?.permissions())?;
            // An interruption may have left a part of an earlier copy.
            fs::write(&copy.path, "")?;
            self.copy_except(&numbers, &copy.file)?;
            copy.file.sync_all()?;
            fs::rename(&copy.path, &self.path)?;
            self.file = copy.file;
        }
        if self.ends_mid_line()? {
            self.append(b"\n")?;
        }
        Ok(self)
    }

    fn copy_except(&mut self, numbers: &[u64], copy: &File) -> io::Result<()> {
        self.file.rewind()?;
        let (mut reader, mut writer, mut line) = (BufReader::new(&self.file), BufWriter::new(copy), Vec::new());
        for number in 1.. {
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            if numbers.binary_search(&number).is_err() {
                writer.write_all(&line)?;
            }
        }
        writer.flush()
    }

    fn ends_mid_line(&mut self) -> io::Result<bool> {
        let mut last = *b"\n";
        if self.file.metadata()?.len() > 0 {
            self.file.seek(SeekFrom::End(-1))?;
            self.file.read_exact(&mut last)?;
        }
        Ok(&last != b"\n")
    }

    /// Unbuffered, so that an interruption loses no answer that has arrived.
    pub(super) fn append(&mut self, line: &[u8]) -> io::Result<()> {
        self.file.write_all(line)
    }
}
