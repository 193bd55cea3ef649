//! Which of the pending lines are in jobs that an earlier run began.

use std::io;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::journal::{Journal, JournaledJob};
use crate::batch::requests::Request;

/// A line's `custom_id` at the provider: its own, if every provider would take that.
pub(super) fn id_in_job(request: &Request) -> String {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    match request.format.custom_id().map(|id| id.text()) {
        Some(id) if (1..=64).contains(&id.len()) && id.bytes().all(is_allowed) => id,
        Some(id) => format!("id-{:032x}", xxh3_128(id.as_bytes())),
        None => format!("line-{}-{:016x}", request.line, request.hash),
    }
}

/// In order of id, and small, since there may be millions. Two ids with one hash only leave a line for the next run.
pub(super) struct Claims(Vec<LineClaim>);

struct LineClaim {
    id: u64,
    request_hash: u32,
    /// The requests file still has the line as it was, and the results file has nothing for it.
    is_wanted: bool,
    /// Its result will go by its line's number, and has not been written.
    must_stay: bool,
}

impl Claims {
    pub(super) fn of(jobs: &[JournaledJob], journal: &Journal) -> io::Result<Self> {
        let mut claims = Vec::new();
        for job in jobs {
            let mut lines = journal.lines(job)?;
            while let Some((request, _)) = lines.next()? {
                let must_stay = request.format.custom_id().is_none() && job.ledger_length.is_none();
                claims.push(LineClaim {
                    id: key(&request),
                    request_hash: request.hash as u32,
                    is_wanted: false,
                    must_stay,
                });
            }
        }
        claims.sort_unstable_by_key(|claim| claim.id);
        Ok(Self(claims))
    }

    fn position(&self, request: &Request) -> Option<usize> {
        let id = (!self.0.is_empty()).then(|| key(request))?;
        self.0.binary_search_by_key(&id, |claim| claim.id).ok()
    }

    /// Notes that the line is pending, and says whether a job has it already.
    pub(super) fn cover(&mut self, request: &Request) -> bool {
        let claim = self.position(request).map(|at| &mut self.0[at]);
        claim.map(|claim| claim.is_wanted = claim.request_hash == request.hash as u32).is_some()
    }

    /// Once every pending line has been covered: whether a bare body is no longer where its job has it.
    pub(super) fn has_moved_line(&self) -> bool {
        self.0.iter().any(|claim| claim.must_stay && !claim.is_wanted)
    }

    /// Whether this run counts a job's line, and would send it again.
    pub(super) fn is_wanted(&self, request: &Request) -> bool {
        self.position(request).is_none_or(|at| self.0[at].is_wanted)
    }
}

fn key(request: &Request) -> u64 {
    xxh3_64(id_in_job(request).as_bytes())
}
