//! A server's limit: none until there is evidence of overload, and none once that has passed.

use super::history::History;
use super::{CALM, Ending, INSTANT, LATENCIES, SHORTEST_TIMEOUT};
use crate::limit::concurrency::tuning::{FIRST_SHARE, SURGE, SUSPECT};
use crate::limit::concurrency::{FEW, Limiter, MANY, Timing};
use crate::types::Moment;

/// More timeouts than this are a collapse. One slow route can explain fewer.
const TIMEOUTS_PER_ANSWER: f64 = 4.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    /// Its place among the admissions.
    pub number: u64,
    pub ending: Ending,
    /// Seconds to the response's head.
    pub latency: f64,
    /// What [`Governor::on_admit`] gave.
    pub level: u64,
}

impl Sample {
    fn is_timeout(&self) -> bool {
        self.ending != Ending::Answered && self.latency >= SHORTEST_TIMEOUT.as_secs_f64()
    }

    pub fn is_refusal(&self) -> bool {
        self.ending == Ending::Failed && !self.is_timeout()
    }
}

/// Why there is a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    /// The upstream queues what it cannot serve, and has since the request with this number.
    Backlog(u64),
    Refusals,
}

#[derive(Debug)]
struct Limit {
    limiter: Limiter,
    cause: Cause,
    /// Until then it only delays.
    is_proven: bool,
    /// Whether a request has been let through over it.
    is_overrun: bool,
}

#[derive(Debug, Default)]
pub(super) struct Governor {
    limit: Option<Limit>,
    history: History,
    /// Requests without a head yet, and those that had one as of the last result.
    awaiting: u64,
    streaming: u64,
    /// Answers since the last refusal.
    answers: f64,
    /// The excess over [`TIMEOUTS_PER_ANSWER`], and since when there has been one.
    timeouts: (f64, Moment),
    /// By how many the latest clients to leave outnumber the answers.
    deserted: f64,
    last_look: Moment,
    last_shed: Moment,
    last_result: Moment,
    /// A mean of the latest results, in seconds.
    latency: f64,
}

impl Governor {
    pub fn limit(&self) -> Option<u64> {
        self.limit.as_ref().map(|it| it.limiter.limit().saturating_add(self.uncounted()))
    }

    /// A stream takes up a place at an upstream that refuses, but is past any queue.
    fn uncounted(&self) -> u64 {
        let is_refusing = self.limit.as_ref().is_some_and(|it| it.cause == Cause::Refusals);
        if is_refusing { 0 } else { self.streaming }
    }

    /// Whether there is a limit that has shown that it helps, and so may shed.
    pub fn insists(&self) -> bool {
        self.limit.as_ref().is_some_and(|limit| limit.is_proven)
    }

    /// Gives the request's level. `in_flight` includes it.
    pub fn on_admit(&mut self, number: u64, in_flight: u64, now: Moment) -> u64 {
        self.awaiting += 1;
        let is_held = self.limit().is_some_and(|limit| in_flight <= limit);
        if let Some(limit) = &mut self.limit {
            limit.is_overrun |= !is_held;
        }
        if self.history.on_admit(number, self.awaiting, is_held, now)
            && !self.insists()
            && self.may_look(now)
            && let Some(backlog) = self.history.backlog(now)
        {
            if self.limit.is_none() {
                let served = SURGE * self.history.served_level(now);
                let level = served.min(self.awaiting as f64 * FIRST_SHARE);
                self.start(level.round() as u64, Cause::Backlog(backlog.since), now);
            }
            self.prove_if(backlog.is_certain);
        }
        in_flight.saturating_sub(self.uncounted())
    }

    /// A small part of a latency brings no news, however many requests arrive in it.
    fn may_look(&mut self, now: Moment) -> bool {
        let is_due = now.secs_since(self.last_look) > self.latency / FEW;
        if is_due {
            self.last_look = now;
        }
        is_due
    }

    pub fn on_shed(&mut self, now: Moment) {
        self.last_shed = now;
    }

    /// A request found no room.
    pub fn on_full(&mut self, in_flight: u64, now: Moment) {
        let is_full = self.limit().is_some_and(|limit| in_flight >= limit);
        let is_silent = self.is_long_since(self.last_result, now);
        if let Some(Limit { limiter, .. }) = self.limit.as_mut().filter(|_| is_full) {
            limiter.on_full();
            if is_silent {
                limiter.on_silence();
                self.last_result = now;
            }
        }
    }

    /// `in_flight` includes the request.
    pub fn on_result(&mut self, sample: Sample, in_flight: u64, now: Moment) {
        self.streaming = in_flight.saturating_sub(self.awaiting);
        self.tally(sample, now);
        let is_followed = self.history.on_result(sample);
        let (timeouts, since) = self.timeouts;
        // One client that closes all its connections does so in an instant.
        let has_collapsed = sample.is_timeout() && timeouts >= MANY && now - since >= INSTANT;
        if self.limit.is_some() {
            self.learn(sample, is_followed, now);
            self.prove_if(self.deserted >= FEW);
        } else if has_collapsed {
            // A whole timeout's arrivals have piled up.
            let level = self.awaiting / MANY as u64;
            self.start(level, Cause::Backlog(sample.number), now);
        } else if is_followed
            && sample.is_refusal()
            && sample.number.is_multiple_of(FEW as u64)
            && self.history.refuses_load()
        {
            self.start((sample.level + self.streaming).saturating_sub(1), Cause::Refusals, now);
        }
        self.prove_if(has_collapsed);
        self.awaiting -= 1;
    }

    fn tally(&mut self, sample: Sample, now: Moment) {
        self.last_result = now;
        if !sample.is_refusal() {
            self.latency += (sample.latency - self.latency) / FEW;
        }
        if sample.ending == Ending::Answered {
            self.answers += 1.0;
            self.timeouts.0 = (self.timeouts.0 - TIMEOUTS_PER_ANSWER).max(0.0);
            self.deserted = (self.deserted - 1.0).max(0.0);
        } else if sample.is_timeout() {
            let (count, since) = self.timeouts;
            self.timeouts = (count + 1.0, if count > 0.0 { since } else { now });
            self.deserted += f64::from(sample.ending == Ending::Abandoned);
        } else if sample.is_refusal() {
            self.answers = 0.0;
        }
    }

    /// Feeds the limiter, and proves or lifts the limit.
    fn learn(&mut self, sample: Sample, is_followed: bool, now: Moment) {
        let is_calm = self.is_long_since(self.last_shed, now);
        let Some(Limit { limiter, cause, is_proven, is_overrun }) = &mut self.limit else { return };
        let (Sample { level, latency, .. }, is_refusing) = (sample, *cause == Cause::Refusals);
        let mut is_useless = false;
        if sample.ending == Ending::Answered {
            let timing = Timing { latency, harmless: 0.0, awaiting: self.awaiting, now };
            limiter.on_answer(level, (!is_refusing).then_some(timing));
        } else if sample.is_timeout() {
            limiter.on_timeout();
        } else if is_refusing && sample.is_refusal() {
            is_useless = !limiter.on_refusal(level);
        }
        match *cause {
            Cause::Backlog(since) if is_followed && !*is_proven => {
                let relief = self.history.relief(since, now);
                // A pile that was caught early is too like the rest to rule anything out.
                (*is_proven, is_useless) = (relief > SUSPECT, *is_overrun && relief < -SUSPECT);
            }
            Cause::Backlog(_) => {}
            Cause::Refusals => *is_proven |= self.answers >= MANY,
        }
        // An unproven backlog keeps its evidence, in case the pile goes on growing.
        if is_useless || (is_calm && *is_proven) {
            self.history = History::default();
        }
        if is_useless || is_calm {
            self.limit = None;
        }
    }

    fn start(&mut self, level: u64, cause: Cause, now: Moment) {
        self.limit =
            Some(Limit { limiter: Limiter::at(level), cause, is_proven: false, is_overrun: false });
        (self.last_shed, self.last_result, self.answers) = (now, now, 0.0);
    }

    fn prove_if(&mut self, is_proof: bool) {
        if let Some(limit) = &mut self.limit {
            limit.is_proven |= is_proof;
        }
    }

    fn is_long_since(&self, since: Moment, now: Moment) -> bool {
        now - since > CALM && now.secs_since(since) > f64::from(LATENCIES) * self.latency
    }
}
