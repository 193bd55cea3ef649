//! Every number that the meter relies on, with its reason.

use crate::types::units::Secs;

// The log.

/// Events this close share an entry. They may reach the provider in any order anyway.
pub(super) const GRAIN: Secs = 0.1;
/// A burst can take this long to arrive, in any order, since it needs new connections.
pub(super) const BURST_ARRIVES: Secs = 3.0;
/// The calls in flight can rise by this many in that time by chance alone.
pub(super) const BURST_CALLS: f64 = 10.0;
/// At any rate of calls this covers two and a half minutes, which shows a minute's edge twice.
pub(super) const MOST_ENTRIES: usize = 1536;
/// A slow pool needs this long to meet its limit a few times. Whatever is older is forgotten.
pub(super) const MEMORY: Secs = 1800.0;
/// The cap that some providers put on a request with none.
pub(super) const DEFAULT_CAP: f64 = 4096.0;
/// What an output token is tried at, where no weight is documented. Bedrock's is 5.
pub(super) const OUTPUT_WEIGHT: f64 = 5.0;
/// Tokens a second that a call is taken to produce, until one has ended.
pub(super) const FIRST_SPEED: f64 = 50.0;
/// That speed, and the error in estimates of prompts, are averaged over about this many calls.
pub(super) const RECENT_CALLS: f64 = 30.0;
/// A provider's tokenizer can count this much more than an estimate that no usage has corrected yet.
pub(super) const FIRST_UNDERESTIMATE: f64 = 0.2;

// Candidates. A score is a sum of penalties, so the lowest leads.

/// The windows that are tried, and how unusual each is.
pub(super) const WINDOWS: [(Secs, f64); 6] =
    [(60.0, 0.0), (10.0, 0.0), (1.0, 0.0), (30.0, 1.0), (15.0, 1.0), (5.0, 1.0)];
/// Phases are a twentieth of a window apart, within these bounds. A finer step would be lost in network jitter.
pub(super) const PHASE_STEP: (Secs, Secs) = (0.1, 1.0);
/// What documents, or a header's name, are worth. Two clear contradictions outweigh them.
pub(super) const DOCUMENTED: f64 = 1.5;
/// Candidates this close to the best are tied with it.
pub(super) const TIED: f64 = 0.6;
/// Candidates this close to the best are kept.
pub(super) const PLAUSIBLE: f64 = 4.0;
/// Evidence loses half of its weight in this time, so that a meter may change.
pub(super) const HALF_LIFE: Secs = 300.0;
/// The most candidates that follow the log between searches, in all and of one shape and window.
pub(super) const MOST_FOLLOWED: (usize, usize) = (64, 24);
/// The least and the most time between two searches. It doubles while they find nothing new.
pub(super) const SEARCH_GAP: (Secs, Secs) = (0.1, 30.0);
/// A search takes longer as the log grows, so each entry adds this to the least time.
pub(super) const SEARCH_GAP_PER_ENTRY: Secs = 0.0005;

// Limits that headers show.

/// More limits than this in one pool are not followed.
pub(super) const MOST_SHOWN: usize = 8;
/// Past this many readings of a limit, every second one of the older half goes.
pub(super) const MOST_READINGS: usize = 192;
/// The handicap of any window but the one that the headers name. Readings come by the dozen, and soon outweigh it.
pub(super) const UNNAMED_WINDOW: f64 = 6.0;
/// A miss by this part of a prompt is what counts as small. Estimates are about that far off.
pub(super) const SMALL_MISS: f64 = 0.2;
/// Other processes' sends are logged late, so in a fleet a miss counts only this much. Resets and hints count in full.
pub(super) const MISS_IN_FLEET: f64 = 0.25;
/// Another consumer can explain more use than we expected, but never less, so less counts this much more.
pub(super) const UNEXPLAINED_ROOM: f64 = 2.0;
/// Another consumer's rate, and the size of our errors, are averaged over these times.
pub(super) const DRAIN_FADES: Secs = 10.0;
pub(super) const ERROR_FADES: Secs = 60.0;
/// Another consumer is taken to leave this part of the refill, or we would never take another reading.
pub(super) const LEAST_REFILL: f64 = 0.1;
/// The margin, in standard deviations of the level's error, and as a part of the limit at most.
pub(super) const MARGIN: (f64, f64) = (2.0, 0.1);
/// Output comes unevenly, so this much of the refill, and of what calls in flight produce, is left unused.
pub(super) const UNEVEN_OUTPUT: (Secs, Secs) = (0.5, 0.1);
/// Another consumer has bursts of its own, so calls that can wait leave this much of its rate unused.
pub(super) const OTHERS_BURST: Secs = 8.0;
/// Calls that cannot wait longer than the first leave only the second, or they would fail while the other took their room.
pub(super) const HURRY: (Secs, Secs) = (120.0, 2.0);
/// Nor do they wait for the other to take more than this part of the refill, since it may take whatever they leave.
pub(super) const FAIR_PART: f64 = 0.5;
/// A refusal widens the margin by this many calls like its own, and that fades over the second number of calls.
pub(super) const REFUSAL_MARGIN: (f64, f64) = (1.0, 400.0);
/// A rival to the best candidate is tried if it would save a call this long, or this part of a window.
pub(super) const WORTH_A_TRY: (Secs, f64) = (3.0, 0.4);
/// A bucket that holds more than this part of its limit is taken to hold it all.
pub(super) const SHALLOW: f64 = 0.6;
/// A limit that falls to this part of itself, or a level that drops by the rest, needs a second answer to bear it out.
pub(super) const ODD: f64 = 0.5;
/// A wait above this, on an odd answer alone, would use up most calls' patience. One call tests it after the second time.
pub(super) const ODD_WAIT: (Secs, Secs) = (15.0, 2.0);
/// No reading is relied on for longer than this without one call to test it.
pub(super) const READING_LASTS: Secs = 300.0;

// Limits that only refusals show.

/// The most refusals that are kept, in all and of calls that were in flight together.
pub(super) const MOST_REFUSALS: (usize, usize) = (48, 3);
/// What a refusal costs the view that there is no limit, and what any limit starts with. One refusal is too few.
pub(super) const NO_LIMIT: (f64, f64) = (3.0, 4.0);
/// The part of an inferred limit that is left unused. Half of it is the error that a refusal is allowed, so a
/// candidate that lets a refused call through is always marked down.
pub(super) const INFERRED_MARGIN: f64 = 0.01;
/// A refusal this far below the limit lowers it only when another bears it out.
pub(super) const FAR_BELOW: f64 = 0.15;
/// A bucket is taken to hold no more than this much of its rate. A slow, deep one could explain anything.
pub(super) const DEEPEST_BUCKET: Secs = 65.0;
/// The refusals that may be spent on trying out tied candidates: at first, and for each call that is sent.
pub(super) const TRIALS: (f64, f64) = (16.0, 0.01);
/// A test of a true limit lets through no more calls than this, since estimates and timing are that uncertain.
pub(super) const STRAY_CALLS: f64 = 3.0;
/// Some hosts shut every call out for a while after a refusal. One that our calls renew can last this long.
pub(super) const LONGEST_BLOCK: Secs = 30.0;
/// What it costs a candidate to suppose such a block, until it has explained this many. Only then is it acted on.
pub(super) const BLOCK_PRICE: f64 = 1.0;
pub(super) const BLOCKS_TO_PROVE: u32 = 3;
/// Where there is one, each test that bears the limit out adds this many blocks to its term, up to the second number.
pub(super) const TERM_IN_BLOCKS: f64 = 4.0;
pub(super) const MOST_TERM_IN_BLOCKS: f64 = 40.0;
/// A bucket is then also tried at rates that are each this part of the last, and at no more than this many.
pub(super) const SLOWER_RATES: (f64, i32) = (0.85, 16);
/// Hints are rounded to a second.
pub(super) const HINT_ERROR: Secs = 1.2;
/// How long an inferred limit may hold calls back before one tests it: at first, and at most.
pub(super) const TERM: (Secs, Secs) = (2.0, 600.0);
/// A test that bears the limit out costs a refusal, and makes the next term this many times as long.
pub(super) const TERM_GROWS: f64 = 3.0;
/// A test starts at the term's own pace, with calls at most this far apart, and each is sooner by the factor. A burst
/// would be refused by a shallow bucket at any rate, and so seem to confirm a rate that is far too low.
pub(super) const TEST_GAP: (Secs, f64) = (0.5, 1.15);
/// A timer cannot keep calls any closer together, so a test with a shorter gap holds none back.
pub(super) const TIMER_TICK: Secs = 0.001;
/// A term need be no longer than this many calls take. A test then costs well under 1% of them.
pub(super) const TERM_CALLS: f64 = 500.0;
/// Reported usage corrects the log, so a sliding window is counted again this often.
pub(super) const RECOUNT_AFTER: Secs = 2.0;
/// The first term of a limit that documents describe.
pub(super) const DOCUMENTED_TERM: Secs = 60.0;

// Calls that may not fit.

/// The calls that go at once into a pool of which nothing is known.
pub(super) const FIRST_CALLS: f64 = 4.0;
/// The same for each process of a fleet, since several often start together.
pub(super) const FIRST_CALLS_IN_FLEET: f64 = 2.0;
/// A call that has not been refused after this long was accepted. The pace grows e-fold in the same time.
pub(super) const SILENCE: Secs = 0.5;
/// Once refusals have been timed, silence is this many times as long as they take, within these bounds.
pub(super) const SILENCE_IN_REFUSALS: (f64, Secs, Secs) = (4.0, 0.1, 4.0);
/// What was accepted this long ago says little of the room now.
pub(super) const RUN_FADES: Secs = 10.0;
/// After a refusal that no candidate foresaw, all calls are in doubt until there has been none for this long.
pub(super) const DISTRUST_LASTS: Secs = 10.0;
/// The pause after a refusal doubles, up to the first while they come in a row, and otherwise to the second.
pub(super) const LONGEST_PROBE_GAP: (Secs, Secs) = (3.0, 1.0);
/// Once they have come in a row for long, the pause may be this part of that time, up to the second. Each call may be renewing a block.
pub(super) const LATE_PROBE_GAP: (f64, Secs) = (0.25, 15.0);
/// After this many bare 503s in a row it is an outage, unless a limit has been seen to lift.
pub(super) const OUTAGE_AFTER: u32 = 4;

// After an acceleration limit.

/// Calls start again at this part of the last minute's rate. The least rate keeps a stray refusal from costing much.
pub(super) const RAMP_START: (f64, f64) = (0.8, 1.0);
/// The rate doubles in this time, and after the next it is no longer held.
pub(super) const RAMP_DOUBLES: Secs = 120.0;
pub(super) const RAMP_LASTS: Secs = 600.0;

// Evening out a window.

/// A stall of this part of a call's patience is about to cost calls, and a queue of that length cannot be helped.
pub(super) const SPREAD_PATIENCE: f64 = 0.9;
/// It goes on, or stays off, for two windows after the last sign that it should.
pub(super) const SPREAD_LASTS: Secs = 120.0;
/// The even pace is this much above the limit, so that the limit is still met, and seen to rise.
pub(super) const SPREAD_PACE: f64 = 1.03;
/// The part of the limit that may still go at once. It is also the stall that remains.
pub(super) const SPREAD_BURST: Secs = 6.0;

// Hints and spent allowances.

/// No per-minute limit needs a longer pause.
pub(super) const LONGEST_PAUSE: Secs = 60.0;
/// A hint above the first may concern only its own request, and pauses others for the second.
pub(super) const HUGE_HINT: (Secs, Secs) = (120.0, 10.0);
/// A shorter hint costs little, so it is obeyed even if it never changes.
pub(super) const CHEAP_HINT: Secs = 5.0;
/// A longer one that never changes is tested once the pool has paused this long for it.
pub(super) const SAME_HINT_OBEYED: Secs = 15.0;
/// After a probe of a spent day that ended in some other error, the next may go this soon.
pub(super) const NO_VERDICT: Secs = 1.0;
/// A pool whose day is spent is probed after the first time, doubling to the second.
pub(super) const PARKED: (Secs, Secs) = (60.0, 900.0);
