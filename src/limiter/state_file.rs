//! A file that keeps daily and monthly counts across restarts.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fs4::{FileExt, TryLockError};
use serde::{Deserialize, Serialize};

use crate::admit::engine::Saved;
use crate::types::ConfigError;

const VERSION: u64 = 1;
/// The process before this one may still be writing its last counts.
const LOCK_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize)]
struct Contents<'a> {
    version: u64,
    #[serde(flatten)]
    saved: &'a Saved,
}

/// The sole right to one state file. The operating system takes it back however the process ends.
#[derive(Debug)]
pub(crate) struct StateFile {
    path: PathBuf,
    /// A file of its own, since each write replaces the other.
    _lock: File,
}

impl StateFile {
    /// Takes the file and reads it. One that does not exist is made, so that a path which cannot work fails now.
    pub(crate) fn open(path: &Path) -> Result<(Self, Saved), ConfigError> {
        let wrong = |problem: String| ConfigError::new("state", format!("names {}, which {problem}", path.display()));
        let unusable = |error: io::Error| wrong(format!("cannot be used: {error}"));
        // Every name of one file must lead to one lock.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(unusable)?;
        let lock = lock(&beside(&path, ".lock")).map_err(|error| match error {
            TryLockError::WouldBlock => wrong("another limiter is using; to share limits, use Redis".into()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let saved = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Saved::default(),
            text => parse(&text.map_err(unusable)?).map_err(wrong)?,
        };
        let file = Self { path, _lock: lock };
        file.write(&saved).map_err(unusable)?;
        Ok((file, saved))
    }

    /// Replaces the file in one step, so that a crash leaves the old counts or the new.
    pub(crate) fn write(&self, saved: &Saved) -> io::Result<()> {
        let draft = beside(&self.path, ".new");
        // With thousands of names the text takes megabytes, so it is never held whole.
        let mut file = BufWriter::with_capacity(64 << 10, File::create(&draft)?);
        serde_json::to_writer_pretty(&mut file, &Contents { version: VERSION, saved })?;
        file.write_all(b"\n")?;
        file.into_inner()?.sync_data()?;
        fs::rename(draft, &self.path)
    }
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

fn lock(path: &Path) -> Result<File, TryLockError> {
    let file = File::options().create(true).append(true).open(path).map_err(TryLockError::Error)?;
    let started = Instant::now();
    loop {
        match FileExt::try_lock(&file) {
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                std::thread::sleep(LOCK_PATIENCE / 150)
            }
            locked => return locked.map(|()| file),
        }
    }
}

fn parse(text: &str) -> Result<Saved, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }

    let text = text.trim_start_matches('\u{feff}');
    let damaged =
        |cause: &dyn std::fmt::Display| format!("is damaged: {cause}. Mend it, or remove it to count from zero");
    let Versioned { version } = serde_json::from_str(text).map_err(|error| damaged(&error))?;
    if version != VERSION {
        return Err(format!("has version {version}, and this program reads version {VERSION}"));
    }
    let saved: Saved = serde_json::from_str(text).map_err(|error| damaged(&error))?;
    match saved.counts.iter().position(|count| count.used < 0.0 || count.until < 0.0) {
        Some(at) => Err(damaged(&format_args!("counts[{at}] has a negative number"))),
        None => Ok(saved),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version": 1, "counts": [
        {"of": {"scope": "account"}, "limit": "spend_per_month", "used": 12.5, "until": 1798761600.0},
        {"of": {"scope": "pool", "name": "a", "model": "m", "tier": "flex", "credential": "00ff", "share": "chat"},
         "limit": "rpd", "used": 3.0, "until": 1798588800.0}
    ]}"#;

    fn open(text: &str) -> (Result<Saved, String>, String) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("state");
        fs::write(&path, text).unwrap();
        let opened = StateFile::open(&path).map(|(_, counts)| counts).map_err(|error| error.to_string());
        (opened, fs::read_to_string(path).unwrap())
    }

    #[test]
    fn version_one_is_read_and_written_unchanged() {
        let (counts, rewritten) = open(&format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n")));
        assert_eq!(counts.unwrap().counts[0].used, 12.5);
        let json = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&rewritten), json(VERSION_1));
    }

    #[test]
    fn a_damaged_file_is_named_with_its_cause_and_left_alone() {
        for (text, cause) in [
            ("", "EOF"),
            (&VERSION_1[..90], "EOF"),
            (r#"{"version": 2, "other": []}"#, "version 2"),
            (r#"{"version": 1}"#, "`counts`"),
            (&VERSION_1.replace("12.5", "-1"), "counts[0]"),
            (&VERSION_1.replace("rpd", "rpb"), "`rpb`"),
            (&VERSION_1.replace("model", "modem"), "`modem`"),
        ] {
            let (opened, left) = open(text);
            assert!(opened.as_ref().is_err_and(|error| error.contains(cause)), "{opened:?}");
            assert_eq!(left, text);
        }
    }

    #[test]
    fn a_file_has_one_user_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let first = StateFile::open(&folder.path().join("state")).unwrap();
        let other_name = folder.path().join("./state");
        assert!(StateFile::open(&other_name).unwrap_err().to_string().contains("another limiter"));
        drop(first);
        StateFile::open(&other_name).unwrap();
        assert!(StateFile::open(&folder.path().join("absent/state")).is_err());
    }
}
