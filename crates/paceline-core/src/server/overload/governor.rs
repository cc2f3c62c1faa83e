//! A server's limit: none until there is evidence of overload, and none once that has passed.

use super::Ending;
use super::backlog::Backlog;
use super::baseline::Baseline;
use super::refusals::{Cap, Refusals};
use super::search::Search;
use super::trial::Trial;
use crate::limit::concurrency::{COLLAPSE_CUT, Round, SMALLEST_ROUND};
use crate::types::Moment;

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
/// A surge is recognised at about this many times the concurrency that the upstream can serve.
const SURGE_EXCESS: f64 = 4.0;
/// Any other first limit is this many times under the pile or more, so that a trial can tell.
const PILE_EXCESS: f64 = 3.0;
/// The same after a collapse, in which a whole timeout's arrivals have piled up.
const COLLAPSE_EXCESS: f64 = 20.0;
/// A trial that has proved nothing in this many seconds ends.
const TRIAL: f64 = 4.0;
/// A limit is lifted when it has shed nothing for this many seconds.
const CALM: f64 = 5.0;
/// A limit doubles when nothing has ended under it for this many seconds: streams or long polls
/// hold its slots, and would keep it from ever learning.
const SILENCE: f64 = 2.0;
/// Slow upstreams get this many of their latencies for [`TRIAL`], [`CALM`] and [`SILENCE`].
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

impl Sample {
    pub(super) fn is_timeout(&self) -> bool {
        self.ending != Ending::Answered && self.latency >= SHORTEST_TIMEOUT
    }
}

#[derive(Debug)]
enum Mode {
    Watching(Backlog, Refusals, Baseline),
    /// The upstream queues what it cannot serve.
    Slow(Search),
    /// The upstream refuses what it cannot serve.
    Refusing(Cap),
}

impl Default for Mode {
    fn default() -> Self {
        Self::Watching(Backlog::default(), Refusals::default(), Baseline::default())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Governor {
    mode: Mode,
    /// While a limit for slowness is only a suspicion.
    trial: Option<Box<Trial>>,
    /// The number of the latest admission.
    latest: u64,
    /// Requests without a head yet. The rest of those in flight are streaming.
    awaiting: u64,
    round: Round,
    /// When the round's first timeout came.
    first_timeout: Option<Moment>,
    /// Whether any of the round's timeouts was a client leaving.
    is_deserted: bool,
    bad_rounds: u32,
    last_shed: Moment,
    last_result: Moment,
    last_latency: f64,
}

impl Governor {
    pub fn limit(&self) -> Option<u64> {
        match &self.mode {
            Mode::Watching(..) => None,
            Mode::Slow(search) => Some(search.slots() as u64),
            Mode::Refusing(cap) => Some(cap.limit),
        }
    }

    /// A request can wait no longer. Whether the limit has shown that it helps, and so may shed it.
    pub fn insists(&mut self, now: Moment) -> bool {
        if let Some(trial) = &mut self.trial {
            return trial.proves(now);
        }
        match &self.mode {
            Mode::Watching(..) => false,
            Mode::Slow(_) => true,
            Mode::Refusing(cap) => cap.is_proven,
        }
    }

    /// Gives the request's level. `in_flight` includes it.
    pub fn on_admit(&mut self, number: u64, in_flight: u64, now: Moment) -> u64 {
        let level = self.awaiting;
        self.awaiting += 1;
        self.latest = number;
        if let Mode::Watching(backlog, refusals, baseline) = &mut self.mode {
            refusals.on_admit(number, level);
            let unloaded = baseline.on_admit(level, now);
            let limit = if unloaded.is_some() {
                level as f64 / SURGE_EXCESS
            } else if backlog.on_admit(number, level, now) {
                backlog.first_limit(now).unwrap_or(f64::INFINITY).min(level as f64 / PILE_EXCESS)
            } else {
                return level;
            };
            let streaming = in_flight.saturating_sub(self.awaiting) as f64;
            let trial = Trial::new(std::mem::take(backlog), number, now);
            self.switch(Mode::Slow(Search::new(limit + streaming, unloaded, number)), now);
            self.trial = Some(Box::new(trial));
        } else if let Some(trial) = &mut self.trial {
            trial.on_admit(number, level, now);
        }
        level
    }

    fn switch(&mut self, mode: Mode, now: Moment) {
        self.mode = mode;
        self.trial = None;
        (self.last_shed, self.last_result) = (now, now);
    }

    pub fn on_shed(&mut self, now: Moment) {
        self.last_shed = now;
    }

    /// A request found no room.
    pub fn on_full(&mut self, in_flight: u64, now: Moment) {
        if self.limit().is_none_or(|limit| in_flight < limit) {
            return;
        }
        if let Some(trial) = &self.trial
            && (trial.is_overrun || trial.is_proven)
            && self.has_lasted(trial.began, TRIAL, now)
        {
            if !trial.is_proven {
                return self.switch(Mode::default(), now);
            }
            self.trial = None;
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
        if self.has_collapsed(sample, now) {
            let held = self.awaiting as f64;
            let limit = held / COLLAPSE_EXCESS + streaming as f64;
            self.switch(Mode::Slow(Search::new(limit, None, self.latest)), now);
        } else if let Some(mode) = self.learn(sample, in_flight, streaming, now) {
            self.switch(mode, now);
        }
    }

    fn learn(&mut self, sample: Sample, in_flight: u64, streams: u64, now: Moment) -> Option<Mode> {
        if self.limit().is_some() && self.has_lasted(self.last_shed, CALM, now) {
            return Some(Mode::default());
        }
        if let Some(trial) = &mut self.trial {
            trial.on_result(sample, self.awaiting + 1, now);
            if trial.has_failed() {
                return Some(Mode::default());
            }
        }
        match &mut self.mode {
            Mode::Watching(backlog, refusals, _) => {
                backlog.on_result(sample);
                let is_refusal =
                    sample.ending == Ending::Failed && sample.latency < SHORTEST_TIMEOUT;
                let limit = is_refusal.then(|| refusals.on_failure(sample))??;
                Some(Mode::Refusing(Cap::new(limit + streams)))
            }
            Mode::Slow(search) => {
                search.on_result(sample, in_flight, streams, self.latest, now);
                None
            }
            Mode::Refusing(cap) => (!cap.holds_after(sample, streams)).then(Mode::default),
        }
    }

    /// Whether so much times out that there is no latency to learn from.
    fn has_collapsed(&mut self, sample: Sample, now: Moment) -> bool {
        if sample.is_timeout() {
            self.first_timeout.get_or_insert(now);
            self.round.timeouts += 1;
            self.is_deserted |= sample.ending == Ending::Abandoned;
        }
        let Some(since) = self.first_timeout else { return false };
        self.round.results += 1;
        if self.round.results < SMALLEST_ROUND || now.secs_since(since) < COLLAPSE_SPAN {
            return false;
        }
        self.first_timeout = None;
        let is_deserted = std::mem::take(&mut self.is_deserted);
        let round = std::mem::take(&mut self.round);
        self.bad_rounds =
            if round.cut() == Some(COLLAPSE_CUT) { self.bad_rounds.saturating_add(1) } else { 0 };
        // In one small round, chance alone can bring the slow requests together.
        let is_ample = round.results >= 2 * SMALLEST_ROUND || self.bad_rounds > 1;
        let is_total = (is_ample && round.timeouts as f64 > round.results as f64 * NEARLY_ALL)
            || self.bad_rounds >= BAD_ROUNDS;
        // One slow route could explain a smaller share, but would not slow the others.
        let has_collapsed = is_total
            || (round.cut().is_some()
                && matches!(&self.mode, Mode::Watching(backlog, ..) if backlog.has_slowed(self.awaiting, is_deserted, now)));
        has_collapsed && !matches!(self.mode, Mode::Slow(_)) && self.awaiting > 0
    }

    fn has_lasted(&self, since: Moment, secs: f64, now: Moment) -> bool {
        let usual = if let Mode::Slow(search) = &self.mode { search.latency } else { 0.0 };
        now.secs_since(since) > secs.max(LATENCIES * usual.max(self.last_latency))
    }
}
