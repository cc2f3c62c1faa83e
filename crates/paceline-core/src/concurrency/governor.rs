//! A server's limit: none until there is evidence of overload, and none once that has passed.

use super::backlog::Backlog;
use super::refusals::{Cap, Refusals};
use super::search::Search;
use super::{COLLAPSE_CUT, Round, SMALLEST_ROUND};
use crate::Moment;
use crate::admission::Ending;

/// With one slot, the upstream would idle while each answer travels.
pub(super) const LEAST_LIMIT: f64 = 2.0;
/// A request that is given up, or fails, sooner than this many seconds did not time out.
const SHORTEST_TIMEOUT: f64 = 0.25;
/// Timeouts must last this many seconds, unlike those of one client closing its connections.
const COLLAPSE_SPAN: f64 = 0.1;
/// A limit is lifted when it has shed nothing for this many seconds.
const CALM: f64 = 5.0;
/// A limit doubles when nothing has ended under it for this many seconds: streams or long polls
/// hold its slots, and would keep it from ever learning.
const SILENCE: f64 = 2.0;
/// Slow upstreams get this many of their latencies for [`CALM`] and [`SILENCE`].
const LATENCIES: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub ending: Ending,
    /// Seconds to the response's head.
    pub latency: f64,
    /// How many others awaited their head when it was admitted.
    pub level: u64,
}

#[derive(Debug)]
enum Mode {
    Watching(Backlog, Refusals),
    /// The upstream queues what it cannot serve.
    Slow(Search),
    /// The upstream refuses what it cannot serve.
    Refusing(Cap),
}

impl Default for Mode {
    fn default() -> Self {
        Self::Watching(Backlog::default(), Refusals::default())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Governor {
    mode: Mode,
    /// Requests without a head yet. The rest of those in flight are streaming.
    awaiting: u64,
    round: Round,
    first_timeout: Option<Moment>,
    last_shed: Moment,
    last_result: Moment,
    last_latency: f64,
}

impl Governor {
    pub fn limit(&self) -> Option<u64> {
        match &self.mode {
            Mode::Watching(..) => None,
            Mode::Slow(search) => Some(search.limit.ceil() as u64),
            Mode::Refusing(cap) => Some(cap.limit),
        }
    }

    /// Gives the request's level.
    pub fn on_admit(&mut self) -> u64 {
        let level = self.awaiting;
        self.awaiting += 1;
        if let Mode::Watching(backlog, refusals) = &mut self.mode {
            backlog.on_admit();
            refusals.on_admit(level);
        }
        level
    }

    pub fn on_shed(&mut self, now: Moment) {
        self.last_shed = now;
    }

    /// A request found no room.
    pub fn on_full(&mut self, in_flight: u64, now: Moment) {
        if self.limit().is_none_or(|limit| in_flight < limit) {
            return;
        }
        let is_silent = self.has_lasted(self.last_result, SILENCE, now);
        if is_silent {
            self.last_result = now;
        }
        match &mut self.mode {
            Mode::Slow(search) if is_silent => search.move_to(search.limit * 2.0),
            Mode::Slow(search) => search.is_binding = true,
            Mode::Refusing(_) if is_silent => self.mode = Mode::default(),
            Mode::Refusing(cap) => cap.is_binding = true,
            Mode::Watching(..) => {}
        }
    }

    /// `in_flight` includes the request.
    pub fn on_result(&mut self, sample: Sample, in_flight: u64, now: Moment) {
        self.awaiting -= 1;
        let streaming = in_flight.saturating_sub(self.awaiting + 1);
        self.last_result = now;
        if sample.ending == Ending::Answered {
            self.last_latency = sample.latency;
        }
        let next = if self.has_collapsed(sample, now) {
            // Twice the client's cut: the upstream must also work off what was abandoned.
            let held = self.awaiting.min(self.limit().unwrap_or(u64::MAX)) as f64;
            Some(Mode::Slow(Search::from_below(held * COLLAPSE_CUT.powi(2) + streaming as f64)))
        } else {
            self.learn(sample, in_flight, streaming, now)
        };
        if let Some(mode) = next {
            self.mode = mode;
            self.last_shed = now;
        }
    }

    fn learn(&mut self, sample: Sample, in_flight: u64, streams: u64, now: Moment) -> Option<Mode> {
        if self.limit().is_some() && self.has_lasted(self.last_shed, CALM, now) {
            return Some(Mode::default());
        }
        let is_answered = sample.ending == Ending::Answered;
        match &mut self.mode {
            Mode::Watching(backlog, _) if is_answered => {
                let limit = backlog.on_answer(sample.latency, self.awaiting, now)?;
                Some(Mode::Slow(Search::from_above(limit + streams as f64)))
            }
            Mode::Watching(_, refusals) if sample.ending == Ending::Failed => {
                Some(Mode::Refusing(Cap::new(refusals.on_failure(sample.level)? + streams)))
            }
            Mode::Slow(search) if is_answered => {
                search.on_answer(sample.latency, in_flight, now);
                None
            }
            Mode::Refusing(cap) => (!cap.holds_after(sample, streams)).then(Mode::default),
            Mode::Watching(..) | Mode::Slow(_) => None,
        }
    }

    /// Whether nearly everything times out, so that there is no latency to learn from.
    fn has_collapsed(&mut self, sample: Sample, now: Moment) -> bool {
        if sample.ending != Ending::Answered && sample.latency >= SHORTEST_TIMEOUT {
            self.first_timeout.get_or_insert(now);
            self.round.timeouts += 1;
        }
        let Some(since) = self.first_timeout else { return false };
        self.round.results += 1;
        if self.round.results < SMALLEST_ROUND || now.secs_since(since) < COLLAPSE_SPAN {
            return false;
        }
        self.first_timeout = None;
        let has_collapsed = std::mem::take(&mut self.round).cut() == Some(COLLAPSE_CUT);
        // What is still out from before a cut says nothing of the limit since.
        let is_news = self.limit().is_none_or(|limit| sample.level < limit);
        has_collapsed && is_news && self.awaiting > 0
    }

    fn has_lasted(&self, since: Moment, secs: f64, now: Moment) -> bool {
        let usual = if let Mode::Slow(search) = &self.mode { search.latency } else { 0.0 };
        now.secs_since(since) > secs.max(LATENCIES * usual.max(self.last_latency))
    }
}
