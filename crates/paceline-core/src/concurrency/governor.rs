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
/// This share of timeouts needs no other evidence.
const NEARLY_ALL: f64 = 0.95;
/// Nor do this many rounds in a row of what a client takes for a collapse.
const BAD_ROUNDS: u32 = 3;
/// Timeouts under a new limit are put down to the old backlog for this many times their length.
const DRAIN: f64 = 5.0;
/// A limit is lifted when it has shed nothing for this many seconds.
const CALM: f64 = 5.0;
/// A limit doubles when nothing has ended under it for this many seconds: streams or long polls
/// hold its slots, and would keep it from ever learning.
const SILENCE: f64 = 2.0;
/// Slow upstreams get this many of their latencies for [`CALM`] and [`SILENCE`].
const LATENCIES: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    /// Its place among the admissions.
    pub number: u64,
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
    /// When the round's first timeout came, and its length.
    first_timeout: Option<(Moment, f64)>,
    bad_rounds: u32,
    switched: Moment,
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

    /// Gives the request's level. `in_flight` includes it.
    pub fn on_admit(&mut self, number: u64, in_flight: u64, now: Moment) -> u64 {
        let level = self.awaiting;
        self.awaiting += 1;
        if let Mode::Watching(backlog, refusals) = &mut self.mode {
            refusals.on_admit(number, level);
            if backlog.on_admit(number, level, now) {
                let limit = backlog.first_limit(now).unwrap_or(f64::INFINITY).min(level as f64);
                let streaming = in_flight.saturating_sub(self.awaiting);
                self.switch(Mode::Slow(Search::from_above(limit + streaming as f64)), now);
            }
        }
        level
    }

    fn switch(&mut self, mode: Mode, now: Moment) {
        self.mode = mode;
        (self.switched, self.last_shed, self.last_result) = (now, now, now);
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
        if let Some(timeout) = self.collapse(sample, now) {
            let held = self.awaiting.min(self.limit().unwrap_or(u64::MAX)) as f64;
            // The client's cut, twice over: the upstream must also work off what was abandoned.
            let limit = held * COLLAPSE_CUT.powi(2) + streaming as f64;
            self.switch(Mode::Slow(Search::after_timeouts(limit, timeout)), now);
        } else if let Some(mode) = self.learn(sample, in_flight, streaming, now) {
            self.switch(mode, now);
        }
    }

    fn learn(&mut self, sample: Sample, in_flight: u64, streams: u64, now: Moment) -> Option<Mode> {
        if self.limit().is_some() && self.has_lasted(self.last_shed, CALM, now) {
            return Some(Mode::default());
        }
        match &mut self.mode {
            Mode::Watching(backlog, refusals) => {
                backlog.on_result(sample);
                let is_refusal =
                    sample.ending == Ending::Failed && sample.latency < SHORTEST_TIMEOUT;
                let limit = is_refusal.then(|| refusals.on_failure(sample))??;
                Some(Mode::Refusing(Cap::new(limit + streams)))
            }
            Mode::Slow(search) => (!search.holds_after(sample, in_flight, now)).then(Mode::default),
            Mode::Refusing(cap) => (!cap.holds_after(sample, streams)).then(Mode::default),
        }
    }

    /// The timeout's length, if so much times out that there is no latency to learn from.
    fn collapse(&mut self, sample: Sample, now: Moment) -> Option<f64> {
        if sample.ending != Ending::Answered && sample.latency >= SHORTEST_TIMEOUT {
            self.first_timeout.get_or_insert((now, sample.latency));
            self.round.timeouts += 1;
        }
        let (since, timeout) = self.first_timeout?;
        self.round.results += 1;
        if self.round.results < SMALLEST_ROUND || now.secs_since(since) < COLLAPSE_SPAN {
            return None;
        }
        self.first_timeout = None;
        let round = std::mem::take(&mut self.round);
        self.bad_rounds =
            if round.cut() == Some(COLLAPSE_CUT) { self.bad_rounds.saturating_add(1) } else { 0 };
        let is_total = round.timeouts as f64 > round.results as f64 * NEARLY_ALL
            || self.bad_rounds >= BAD_ROUNDS;
        // One slow route could explain a smaller share, but would not slow the others.
        let has_collapsed = is_total
            || (round.cut().is_some()
                && matches!(&self.mode, Mode::Watching(backlog, _) if backlog.has_slowed(self.awaiting, now)));
        let is_drained = now.secs_since(self.switched) > DRAIN * timeout;
        let is_news = self.limit().is_none() || is_drained;
        (has_collapsed && is_news && self.awaiting > 0).then_some(timeout)
    }

    fn has_lasted(&self, since: Moment, secs: f64, now: Moment) -> bool {
        let usual = if let Mode::Slow(search) = &self.mode { search.latency } else { 0.0 };
        now.secs_since(since) > secs.max(LATENCIES * usual.max(self.last_latency))
    }
}
