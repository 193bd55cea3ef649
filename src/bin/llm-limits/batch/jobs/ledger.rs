//! Gives each line of a job one ledger record, however often its results are collected.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use tower_llm_limits::{Entry, JsonLines, Record, Sink};

use super::journal::JournaledJob;

/// Far fewer records than fill the ledger's queue, which drops what does not fit.
const RECORDS_BETWEEN_FLUSHES: usize = 2000;

pub(crate) struct Ledger {
    pub(crate) lines: JsonLines,
    pub(crate) path: PathBuf,
    pub(crate) environment: Option<String>,
}

pub(super) struct JobLedger<'a> {
    ledger: &'a Ledger,
    job: &'a JournaledJob,
    /// The lines that an interrupted collection recorded.
    recorded: HashSet<u64>,
    written: usize,
    dropped_before: u64,
}

impl Ledger {
    pub(super) fn length(&self) -> u64 {
        self.path.metadata().map_or(0, |file| file.len())
    }

    pub(super) fn for_job<'a>(&'a self, job: &'a JournaledJob) -> io::Result<JobLedger<'a>> {
        let (mut recorded, before) = (HashSet::new(), job.ledger_length.unwrap_or(0));
        if self.path.is_file() {
            let mut file = File::open(&self.path)?;
            // A shorter file has been rotated.
            file.seek(SeekFrom::Start(if self.length() < before { 0 } else { before }))?;
            for line in BufReader::new(file).split(b'\n') {
                let record: Record = serde_json::from_slice(&line?).unwrap_or_default();
                recorded.extend(
                    record.request_id.strip_prefix(&job.name).and_then(|it| it.strip_prefix('-')?.parse::<u64>().ok()),
                );
            }
        }
        Ok(JobLedger { ledger: self, job, recorded, written: 0, dropped_before: self.lines.dropped() })
    }
}

impl JobLedger<'_> {
    pub(super) fn write(&mut self, line: u64, mut record: Record) -> io::Result<()> {
        if self.recorded.contains(&line) {
            return Ok(());
        }
        let created_at_ms = self.job.creation.as_ref().map_or(record.started_at_ms, |creation| creation.at_ms);
        (record.total_ms, record.started_at_ms) = (record.started_at_ms.saturating_sub(created_at_ms), created_at_ms);
        record.request_id = format!("{}-{line}", self.job.name).into();
        record.environment = self.ledger.environment.as_deref().map(Into::into);
        record.labels.extend(self.job.id.as_deref().map(|id| ("job".into(), id.into())));
        self.ledger.lines.write(&Entry::Call(record));
        self.written += 1;
        if self.written.is_multiple_of(RECORDS_BETWEEN_FLUSHES) { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&self) -> io::Result<()> {
        self.ledger.lines.flush()?;
        match self.ledger.lines.dropped() == self.dropped_before {
            true => Ok(()),
            false => Err(io::Error::other(format!("{} cannot be written", self.ledger.path.display()))),
        }
    }
}
