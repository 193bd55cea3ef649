//! Keeps the state file up to date from a thread of its own, so that no call waits for the disk.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::shared::Shared;
use super::state_file::StateFile;
use crate::admit::engine::Saved;
use crate::types::{ConfigError, lock, log_safely};

/// With the time that a write takes, a crash loses less than a second.
const INTERVAL: Duration = Duration::from_millis(500);

/// It belongs to the limiter's handles, so that the file is written and free once the last is gone.
pub(super) struct Saver {
    shared: Arc<Shared>,
    file: StateFile,
    /// What the file should hold.
    saved: Saved,
}

impl Saver {
    pub(super) fn start(shared: &Arc<Shared>, path: &Path) -> Result<Arc<Mutex<Self>>, ConfigError> {
        let (file, saved) = StateFile::open(path)?;
        shared.with(|engine, now| engine.restore(now, saved.clone()));
        let saver = Arc::new(Mutex::new(Self { shared: shared.clone(), file, saved }));
        let unless_dropped = Arc::downgrade(&saver);
        let saving = move || {
            thread::sleep(INTERVAL);
            while unless_dropped.upgrade().map(|saver| lock(&saver).save()).is_some() {
                thread::sleep(INTERVAL);
            }
        };
        let started = thread::Builder::new().name("llm-state".into()).spawn(saving);
        started.map(|_| saver).map_err(|error| ConfigError::new("state", format!("cannot be written: {error}")))
    }

    pub(super) fn save(&mut self) {
        let changed = self.shared.changed_counts().map(|mut saved| {
            saved.counts.sort_unstable_by(|a, b| (&a.of, a.limit).cmp(&(&b.of, b.limit)));
            saved.holds.sort_unstable_by(|a, b| a.key.cmp(&b.key));
            saved
        });
        let is_behind = lock(&self.shared.state_error).is_some();
        match changed.filter(|saved| *saved != self.saved) {
            Some(saved) => self.saved = saved,
            None if is_behind => {}
            None => return,
        }
        let written = self.file.write(&self.saved);
        *lock(&self.shared.state_error) = written.as_ref().err().map(|cause| cause.to_string().into());
        match (is_behind, written) {
            (false, Err(cause)) => log_safely(|| tracing::error!(%cause, "the state file cannot be written")),
            (true, Ok(())) => log_safely(|| tracing::info!("the state file is up to date again")),
            _ => {}
        }
    }
}

impl Drop for Saver {
    fn drop(&mut self) {
        self.save();
    }
}
