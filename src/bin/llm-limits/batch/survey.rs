//! Matches the requests with earlier results before anything is sent. It keeps one byte for each line.

use std::fs::File;
use std::io::{self, Seek};

use super::lines::FileLines;
use super::progress::Tally;
use super::requests::{LineFormat, MAX_LINE_BYTES, Request};
use super::results::{self, Earlier, Id, LineEnding};
use super::{BatchArgs, Fallible, about};

pub(super) struct Survey {
    pub(super) pending: Pending,
    /// Lines of the results file that are torn, or are failures which another result replaces.
    pub(super) superseded: Vec<u64>,
    pub(super) tally: Tally,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LineStep {
    Skip,
    Send,
    /// The same request failed in an earlier run.
    Resend,
}

/// The requests to send, read from the file as they are needed.
pub(super) struct Pending {
    lines: FileLines<File>,
    steps: std::vec::IntoIter<LineStep>,
}

impl Pending {
    pub(super) fn next(&mut self) -> io::Result<Option<(Request, LineStep)>> {
        let changed = || io::Error::other("it has changed during the run");
        for step in &mut self.steps {
            let line = self.lines.next()?.ok_or_else(changed)?;
            if step != LineStep::Skip {
                return Ok(Some((Request::parse(&line).and_then(Result::ok).ok_or_else(changed)?, step)));
            }
        }
        Ok(None)
    }
}

impl Survey {
    pub(super) fn take(args: &BatchArgs, results: Option<&File>, warn: &mut dyn FnMut(String)) -> Fallible<Self> {
        let (earlier, superseded) =
            results.map(results::read).transpose().map_err(about(&args.results))?.unwrap_or_default();
        let served_lines = earlier.iter().filter_map(|result| match (result.id, result.ending) {
            (Id::Line(line), LineEnding::Served) => Some(line),
            _ => None,
        });
        let mut unconfirmed: Vec<u64> = served_lines.rev().collect();
        unconfirmed.dedup();
        let mut matcher =
            Matcher { args, earlier: &earlier, superseded, unconfirmed, tally: Tally::default(), edited: None };
        let pending = matcher.read_requests(warn).map_err(about(&args.requests))?;
        Ok(Self { pending, superseded: matcher.superseded, tally: matcher.tally })
    }
}

struct Matcher<'a> {
    args: &'a BatchArgs,
    earlier: &'a [Earlier],
    superseded: Vec<u64>,
    /// Lines that were served by number and have yet to be found unchanged, the lowest last.
    unconfirmed: Vec<u64>,
    tally: Tally,
    /// The first line whose id was served with another body, and how many there are.
    edited: Option<(u64, u64)>,
}

impl<'a> Matcher<'a> {
    fn read_requests(&mut self, warn: &mut dyn FnMut(String)) -> Fallible<Pending> {
        let mut file = File::open(&self.args.requests)?;
        if !file.metadata()?.is_file() {
            return Err("it must be a regular file, since it is read twice".into());
        }
        let (mut lines, mut steps, mut ids) = (FileLines::new(&file, MAX_LINE_BYTES), Vec::new(), Vec::new());
        while let Some(line) = lines.next()? {
            // Some inner line of such a file might pass for a request.
            if self.tally.lines == 0 && matches!(line.bytes, Some([b'[', ..] | b"{")) {
                return Err(
                    "it is a JSON array or is indented, but must have one object on each line (see jq -c)".into()
                );
            }
            let request = Request::parse(&line);
            self.tally.lines += u64::from(request.is_some());
            steps.push(match request {
                None => LineStep::Skip,
                Some(Err(cause)) => {
                    warn(format!("line {}: {cause}", line.number));
                    self.tally.bad += 1;
                    LineStep::Skip
                }
                Some(Ok(Request { format: LineFormat::Bare, .. })) if self.args.url.is_none() => {
                    let fix = "name its endpoint, as in --url /v1/chat/completions";
                    return Err(format!("line {} is a bare body, so {fix}", line.number).into());
                }
                Some(Ok(request)) => {
                    let id = request.format.custom_id().map(Id::from);
                    ids.extend(id.map(|id| (id, request.line)));
                    self.step(&request, id)
                }
            });
        }
        refuse_repeats(ids)?;
        if let Some(line) = self.unconfirmed.last() {
            return Err(format!("line {line} has changed since it was served; use a new results file").into());
        }
        if let Some((first, count)) = self.edited {
            let fix = "each keeps its result, unless you give it a new custom_id";
            warn(format!("{count} served lines have changed since, the first being line {first}: {fix}"));
        }
        file.rewind()?;
        Ok(Pending { lines: FileLines::new(file, MAX_LINE_BYTES), steps: steps.into_iter() })
    }

    fn results_for(&self, id: Id) -> &'a [Earlier] {
        let from = &self.earlier[self.earlier.partition_point(|result| result.id < id)..];
        &from[..from.iter().take_while(|result| result.id == id).count()]
    }

    fn step(&mut self, request: &Request, custom_id: Option<Id>) -> LineStep {
        // Results that go by line number may be there for a line with an id too, if it was sent as a bare body.
        let by_line = self.results_for(Id::Line(request.line));
        let results = || by_line.iter().chain(custom_id.map_or(&[][..], |id| self.results_for(id)));
        let is_same = |result: &Earlier| result.request_hash.is_none_or(|hash| hash == request.hash);
        let has = |ending: LineEnding| results().any(|result| result.ending == ending && is_same(result));
        let served_by_id =
            custom_id.is_some() && results().skip(by_line.len()).any(|result| result.ending == LineEnding::Served);
        let (served, rejected, failed) = (has(LineEnding::Served), has(LineEnding::Rejected), has(LineEnding::Failed));
        let failures: Vec<u64> =
            results().filter(|result| result.ending != LineEnding::Served).map(|result| result.number).collect();

        let step = if served || served_by_id {
            self.tally.served_before += 1;
            if served {
                self.unconfirmed.pop_if(|line| *line == request.line && custom_id.is_none());
            } else {
                self.edited.get_or_insert((request.line, 0)).1 += 1;
            }
            LineStep::Skip
        } else if rejected && !self.args.retry_failed {
            self.tally.rejected_before += 1;
            return LineStep::Skip;
        } else if rejected || failed {
            LineStep::Resend
        } else {
            LineStep::Send
        };
        self.superseded.extend(failures);
        step
    }
}

fn refuse_repeats(mut ids: Vec<(Id, u64)>) -> Result<(), String> {
    ids.sort_unstable();
    let repeats = ids.windows(2).filter(|pair| pair[0].0 == pair[1].0).map(|pair| (pair[1].1, pair[0].1));
    match repeats.min() {
        Some((again, first)) => Err(format!("lines {first} and {again} have the same custom_id, so nothing was sent")),
        None => Ok(()),
    }
}
