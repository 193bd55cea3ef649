//! The folder beside the results, in which each job is written down before anything is done for it.
//!
//! A job has a copy of its lines, so its results can be collected whatever has become of the requests file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::api::BatchApi;
use super::size::JobSize;
use crate::batch::lines::FileLines;
use crate::batch::requests::{CustomId, LineFormat, MAX_LINE_BYTES, Request};

const VERSION: u32 = 1;

/// What all the lines of a job share.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct JobDestination {
    pub(super) route: Option<String>,
    pub(super) model: String,
    pub(super) api: BatchApi,
    pub(super) endpoint: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct JournaledJob {
    version: u32,
    /// Names its files, its upload, its hold on spend caps and its ledger records.
    pub(super) name: String,
    pub(super) to: JobDestination,
    pub(super) size: JobSize,
    /// How many jobs in a row have served none of these lines.
    pub(super) vain_tries: u32,
    /// The id of its file at the provider.
    pub(super) upload: Option<String>,
    pub(super) creation: Option<Creation>,
    /// The provider's id for it.
    pub(super) id: Option<String>,
    /// Set once its results are being written: how long the ledger was before that.
    pub(super) ledger_length: Option<u64>,
}

/// The intent to create a job. From then on the provider may have it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Creation {
    pub(super) at_ms: u64,
    /// The account's newest job before this one, where the provider lets us put no mark on ours.
    pub(super) after: Option<String>,
}

pub(super) struct Journal(PathBuf);

/// What is kept of a line, before a tab and its body.
#[derive(Serialize, Deserialize)]
struct LineHead<Id> {
    line: u64,
    hash: u64,
    custom_id: Option<Id>,
    /// Only OpenAI's format has one.
    url: Option<String>,
    size: JobSize,
}

pub(super) struct JobWriter {
    pub(super) job: JournaledJob,
    file: BufWriter<File>,
}

pub(super) struct JobLines(FileLines<File>);

impl Journal {
    pub(super) fn beside(results: &Path) -> io::Result<Self> {
        let mut path = fs::canonicalize(results)?.into_os_string();
        path.push(".jobs");
        Ok(Self(path.into()))
    }

    pub(super) fn folder(&self) -> &Path {
        &self.0
    }

    pub(super) fn path(&self, job: &JournaledJob, extension: &str) -> PathBuf {
        self.0.join(format!("{}.{extension}", job.name))
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        if self.0.exists() { fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect() } else { Ok(Vec::new()) }
    }

    /// The jobs that an earlier run left unfinished.
    pub(super) fn jobs(&self) -> io::Result<Vec<JournaledJob>> {
        let read = |path: PathBuf| {
            let job =
                serde_json::from_slice(&fs::read(&path)?).ok().filter(|job: &JournaledJob| job.version == VERSION);
            job.ok_or_else(|| io::Error::other(format!("{} is not a job that this version can read", path.display())))
        };
        self.files()?.into_iter().filter(|path| path.extension().is_some_and(|it| it == "json")).map(read).collect()
    }

    /// Removes the files of jobs that were never begun, and the folder if nothing is left.
    pub(super) fn tidy(&self) -> io::Result<()> {
        let is_ours = |path: &PathBuf| path.extension().is_some_and(|it| it == "lines" || it == "part");
        let mut files = self.files()?.into_iter().filter(is_ours);
        files.try_for_each(|path| if path.with_extension("json").exists() { Ok(()) } else { fs::remove_file(path) })?;
        if self.0.exists() && self.files()?.is_empty() { fs::remove_dir(&self.0) } else { Ok(()) }
    }

    pub(super) fn start(&self, to: JobDestination, vain_tries: u32) -> io::Result<JobWriter> {
        let mut folder = fs::DirBuilder::new();
        // It holds prompts.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
        folder.recursive(true).create(&self.0)?;
        let (name, size) = (format!("llm-limits-{:016x}", fastrand::u64(..)), JobSize::default());
        let job = JournaledJob {
            version: VERSION,
            name,
            to,
            size,
            vain_tries,
            upload: None,
            creation: None,
            id: None,
            ledger_length: None,
        };
        Ok(JobWriter { file: BufWriter::new(File::create_new(self.path(&job, "lines"))?), job })
    }

    /// When this returns, the job outlasts a loss of power.
    pub(super) fn save(&self, job: &JournaledJob) -> io::Result<()> {
        File::options().append(true).open(self.path(job, "lines"))?.sync_all()?;
        let copy = self.0.join("saving.part");
        let mut file = File::create(&copy)?;
        file.write_all(&serde_json::to_vec(job)?)?;
        file.sync_all()?;
        fs::rename(copy, self.path(job, "json"))?;
        #[cfg(unix)]
        for folder in self.0.ancestors().take(2) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    }

    /// Undoes [`Self::save`] for a job of which nothing came.
    pub(super) fn forget(&self, job: &JournaledJob) -> io::Result<()> {
        fs::remove_file(self.path(job, "json"))
    }

    pub(super) fn remove(&self, job: &JournaledJob) -> io::Result<()> {
        let paths = ["json", "lines", "part"].map(|extension| self.path(job, extension));
        paths.into_iter().filter(|path| path.exists()).try_for_each(fs::remove_file)
    }

    pub(super) fn lines(&self, job: &JournaledJob) -> io::Result<JobLines> {
        Ok(JobLines(FileLines::new(File::open(self.path(job, "lines"))?, 2 * MAX_LINE_BYTES)))
    }
}

impl JobWriter {
    pub(super) fn push(&mut self, request: &Request, size: JobSize) -> io::Result<()> {
        let url =
            request.format.path().filter(|_| matches!(request.format, LineFormat::OpenAi { .. })).map(str::to_owned);
        let head =
            LineHead { line: request.line, hash: request.hash, custom_id: request.format.custom_id(), url, size };
        serde_json::to_writer(&mut self.file, &head)?;
        self.job.size = self.job.size + size;
        [b"\t", &request.body[..], b"\n"].iter().try_for_each(|part| self.file.write_all(part))
    }

    pub(super) fn finish(mut self) -> io::Result<JournaledJob> {
        self.file.flush().map(|()| self.job)
    }
}

impl JobLines {
    pub(super) fn next(&mut self) -> io::Result<Option<(Request, JobSize)>> {
        let read = |bytes: &[u8]| {
            let (head, body) = bytes.split_at(memchr::memchr(b'\t', bytes)?);
            let LineHead::<CustomId> { line, hash, custom_id, url, size } = serde_json::from_slice(head).ok()?;
            let format = match (custom_id, url) {
                (Some(custom_id), Some(url)) => LineFormat::OpenAi { custom_id, path: url.parse().ok()? },
                (Some(custom_id), None) => LineFormat::Anthropic { custom_id },
                (None, _) => LineFormat::Bare,
            };
            Some((Request { line, format, hash, body: Bytes::copy_from_slice(&body[1..]) }, size))
        };
        let damaged = || io::Error::other("a job's copy of its lines is damaged");
        self.0.next()?.map(|line| line.bytes.and_then(read).ok_or_else(damaged)).transpose()
    }
}
