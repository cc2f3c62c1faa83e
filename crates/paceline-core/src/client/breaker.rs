//! The circuit breaker: stops sending in an outage, probes, and lets the backlog out gradually.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use crate::limit::Sent;
use crate::retry::{Evidence, PROBE_SHARE_OF_OUTAGE, probe_gap};
use crate::types::{BreakerRule, BreakerState, Class, Moment, Profile, Reason, Refusal, Settings};

/// How long the standard profile holds a call in an outage, or for the retry budget. Most blips,
/// such as a deploy or a failover, are shorter, and plain backoff would take about as long.
pub(super) const RIDE_OUT: Duration = Duration::from_secs(10);
/// A probe goes at the end of that, and calls wait this long for its answer.
const LAST_PROBE_WAIT: Duration = Duration::from_secs(1);
/// A breaker whose probe has been due this long guards a server that nobody calls any more.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// With one attempt in ten failing at random, a run this long never happens.
const FAILURES_TO_OPEN: u64 = 16;
/// A few bad requests and their retries are not an outage.
const CALLS_TO_OPEN: u64 = 4;
/// Failures that make up this share of a run of consecutive sends are not scattered.
const UNBROKEN_SHARE: f64 = 0.8;
/// Once a probe has failed, the rest stay under a twentieth of the load of a line of 20 a second.
const SHORTEST_REPROBE_GAP_SECS: f64 = 1.1;
/// A probe that takes longer stops standing in the way of the next.
const PROBE_LEASE_SECS: f64 = 10.0;
/// After recovery, the attempts allowed in flight double with each round of
/// successes, or this often if the server answers slowly.
const RAMP_DOUBLING_SECS: f64 = 0.25;
/// By now the ramp allows 65,536 attempts in flight.
const RAMP_SECS: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default)]
struct Failures {
    failures: u64,
    calls: u64,
    /// The calls whose failed send had a number, and the least and greatest of those numbers.
    numbered: u64,
    span: Option<(u64, u64)>,
}

impl Failures {
    fn add(&mut self, evidence: Evidence, number: u64) {
        self.failures += u64::from(evidence != Evidence::None);
        self.calls += u64::from(evidence == Evidence::NewCall);
        if evidence == Evidence::NewCall && number > 0 {
            let (first, last) = self.span.unwrap_or((number, number));
            self.span = Some((first.min(number), last.max(number)));
            self.numbered += 1;
        }
    }

    /// Failures often return sooner than successes, so the failing calls must also
    /// outnumber the unanswered, or have been sent one after another.
    fn shows_outage(self, unanswered: u64) -> bool {
        let sends = self.span.map_or(0, |(first, last)| last - first + 1);
        let is_unbroken = self.numbered >= FAILURES_TO_OPEN
            && self.numbered as f64 >= sends as f64 * UNBROKEN_SHARE;
        is_unbroken
            || (self.failures >= FAILURES_TO_OPEN && self.calls >= CALLS_TO_OPEN.max(unanswered))
    }
}

/// Failures that no later send has contradicted.
#[derive(Debug, Default)]
struct Streak {
    began: Moment,
    /// The last send before it began. Slow successes from before say nothing about now.
    after: u64,
    since_any_success: Failures,
    among_later_sends: Failures,
    later_unanswered: u64,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Healthy,
    Suspect(Streak),
    Open {
        down_since: Moment,
        next_probe: Moment,
        /// Results of sends up to this one are from before it opened.
        after: u64,
        probe: Option<u64>,
    },
}

#[derive(Debug)]
struct Ramp {
    began: Moment,
    successes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Breaker {
    rule: BreakerRule,
    ramps_up: bool,
    /// Whether calls are refused while it is open, after any time in which they are held.
    fails_fast: bool,
    /// The latest failures, under a rule with a window; no more than the rule counts.
    recent: VecDeque<Moment>,
    phase: Phase,
    ramp: Option<Ramp>,
    last_sent: u64,
    /// The last send before the latest recovery.
    recovered_after: u64,
    /// Whether every attempt without a number left before that recovery.
    unnumbered_are_late: bool,
}

impl Breaker {
    /// A closed breaker under the same rule.
    pub fn fresh(&self) -> Self {
        let &Self { rule, ramps_up, fails_fast, last_sent, .. } = self;
        Self { rule, ramps_up, fails_fast, last_sent, ..Self::default() }
    }

    pub fn forget_failures(&mut self) {
        if self.is_suspect() {
            self.phase = Phase::Healthy;
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        if settings.breaker != self.rule {
            *self = Self { rule: settings.breaker, last_sent: self.last_sent, ..Self::default() };
        }
        self.ramps_up = !settings.is_breaker_alone;
        self.fails_fast = settings.profile == Profile::Standard;
    }

    /// Why a call is turned away now, if it is.
    pub fn refusal(&self, now: Moment) -> Option<Refusal> {
        let probe = self.next_probe().filter(|&probe| self.fails_fast && probe > now)?;
        let refusal = Refusal { reason: Reason::BreakerOpen, retry_after: now.until(probe) };
        self.rides_out_until(now).is_none().then_some(refusal)
    }

    /// Until when calls are held that will then be refused, if that is later than `now`.
    pub fn rides_out_until(&self, now: Moment) -> Option<Moment> {
        let Phase::Open { down_since, next_probe, probe, .. } = self.phase else { return None };
        let end = self.ride_out_end(down_since).filter(|_| next_probe != Moment::NEVER)?;
        Some(if probe.is_some() { end + LAST_PROBE_WAIT } else { end }).filter(|&end| end > now)
    }

    fn ride_out_end(&self, down_since: Moment) -> Option<Moment> {
        let rides_out = self.fails_fast && self.ramps_up && self.rule == BreakerRule::Default;
        rides_out.then(|| down_since + RIDE_OUT)
    }

    /// Whether it is open, and its server may still be called.
    pub fn guards(&self, now: Moment) -> bool {
        self.next_probe().is_some_and(|probe| probe + ABANDONED_AFTER >= now)
    }

    /// Opens with no probe to come, and deaf to every result.
    pub fn force_open(&mut self) {
        self.phase = Phase::Open {
            down_since: Moment::ZERO,
            next_probe: Moment::NEVER,
            after: u64::MAX,
            probe: None,
        };
        self.ramp = None;
    }

    /// Starts afresh; results of earlier sends are late.
    pub fn close(&mut self, now: Moment) {
        if self.ramps_up && self.next_probe().is_some() {
            self.ramp = Some(Ramp { began: now, successes: 0 });
        }
        self.phase = Phase::Healthy;
        self.recent.clear();
        (self.recovered_after, self.unnumbered_are_late) = (self.last_sent, true);
    }

    pub fn state(&self) -> BreakerState {
        match self.phase {
            Phase::Open { probe: Some(_), .. } => BreakerState::HalfOpen,
            Phase::Open { .. } => BreakerState::Open,
            _ => BreakerState::Closed,
        }
    }

    pub fn is_healthy(&self) -> bool {
        matches!(self.phase, Phase::Healthy) && self.ramp.is_none()
    }

    pub fn is_suspect(&self) -> bool {
        matches!(self.phase, Phase::Suspect(_))
    }

    /// When the next probe may go, if the breaker is open.
    pub fn next_probe(&self) -> Option<Moment> {
        match self.phase {
            Phase::Open { next_probe, .. } => Some(next_probe),
            _ => None,
        }
    }

    /// Whether the breaker, and not the budget, is what rations retries.
    pub fn is_rationing(&self) -> bool {
        self.next_probe().is_some() || self.ramp.is_some()
    }

    pub fn is_ramping_up(&self, now: Moment) -> bool {
        self.ramp.as_ref().is_some_and(|ramp| now.secs_since(ramp.began) <= RAMP_SECS)
    }

    /// When the ramp after a recovery has room for one more.
    pub fn ramp_ready_at(&self, in_flight: u64) -> Moment {
        let Some(ramp) = &self.ramp else { return Moment::ZERO };
        let beyond_successes = in_flight.saturating_sub(ramp.successes).max(1) as f64;
        ramp.began.plus_secs((beyond_successes.log2() * RAMP_DOUBLING_SECS).min(RAMP_SECS))
    }

    /// Whether the attempt left before an outage that has since ended.
    pub fn is_late(&self, sent: &Sent) -> bool {
        match sent.number {
            0 => self.unnumbered_are_late,
            number => number <= self.recovered_after,
        }
    }

    /// Calls have taken the healthy path.
    pub fn on_unnumbered_sends(&mut self) {
        self.unnumbered_are_late = false;
    }

    #[inline]
    pub fn on_send(&mut self, sent: &mut Sent, now: Moment) {
        self.last_sent = sent.number;
        match &mut self.phase {
            Phase::Healthy => {}
            Phase::Suspect(streak) => streak.later_unanswered += 1,
            Phase::Open { next_probe, probe, .. } => {
                sent.is_probe = true;
                *probe = Some(sent.number);
                let open_for = self.rule.open_time().unwrap_or_default();
                *next_probe = now.plus_secs(PROBE_LEASE_SECS).max(now + open_for);
            }
        }
    }

    pub fn on_success(&mut self, sent: &Sent, now: Moment) {
        if let Some(ramp) = &mut self.ramp {
            ramp.successes += 1;
        }
        self.ramp.take_if(|ramp| now.secs_since(ramp.began) > RAMP_SECS);
        match &mut self.phase {
            Phase::Suspect(streak) if sent.number <= streak.after => {
                streak.since_any_success = Failures::default();
            }
            Phase::Open { after, .. } if sent.number <= *after => {}
            Phase::Open { .. } => self.close(now),
            _ => self.phase = Phase::Healthy,
        }
    }

    /// An attempt ended in a way that counts neither for nor against the server.
    pub fn on_neutral(&mut self, sent: &Sent, now: Moment) {
        match &mut self.phase {
            Phase::Suspect(streak) if sent.number > streak.after => streak.later_unanswered -= 1,
            Phase::Open { next_probe, probe, .. } if *probe == Some(sent.number) => {
                (*probe, *next_probe) = (None, now);
            }
            _ => {}
        }
    }

    pub fn on_failure(
        &mut self,
        sent: &Sent,
        class: Class,
        evidence: Evidence,
        in_flight: u64,
        now: Moment,
        rng: &mut Rng,
    ) {
        if self.is_late(sent) {
            return;
        }
        // The classic rules count every failure, whichever call it comes from.
        let evidence = if self.rule == BreakerRule::Default { evidence } else { Evidence::NewCall };
        if matches!(self.phase, Phase::Healthy) {
            self.phase =
                Phase::Suspect(Streak { began: now, after: self.last_sent, ..Streak::default() });
        }
        let down_since = match &mut self.phase {
            Phase::Suspect(streak) => {
                streak.since_any_success.add(evidence, sent.number);
                if sent.number > streak.after {
                    streak.among_later_sends.add(evidence, sent.number);
                    streak.later_unanswered -= 1;
                }
                // A timeout is never quicker than a success.
                let unanswered = if class == Class::TimedOut { 0 } else { in_flight };
                let opens = match self.rule {
                    BreakerRule::Default => {
                        streak.since_any_success.shows_outage(unanswered)
                            || streak.among_later_sends.shows_outage(streak.later_unanswered)
                    }
                    BreakerRule::Off => false,
                    BreakerRule::InARow { failures, .. } => {
                        streak.since_any_success.failures >= failures.into()
                    }
                    BreakerRule::InWindow { failures, window, .. } => {
                        while self.recent.pop_front_if(|failed| now - *failed > window).is_some() {}
                        self.recent.push_back(now);
                        self.recent.len() >= failures as usize
                    }
                };
                if !opens {
                    return;
                }
                // A quiet line may have begun its streak long ago; it still probes soon.
                streak.began.max(Moment(now.0.saturating_sub(1_000_000_000)))
            }
            Phase::Open { down_since, probe, .. } if *probe == Some(sent.number) => *down_since,
            _ => return,
        };
        let after = match self.phase {
            Phase::Open { after, .. } => after,
            _ => self.last_sent,
        };
        let next_probe = match self.rule.open_time() {
            Some(open_for) => now + open_for,
            None if sent.is_probe => {
                let outage = now.secs_since(down_since);
                let least = SHORTEST_REPROBE_GAP_SECS / PROBE_SHARE_OF_OUTAGE;
                now.plus_secs(probe_gap(outage.max(least), rng))
            }
            None => now.plus_secs(probe_gap(now.secs_since(down_since), rng)),
        };
        let last_chance = self.ride_out_end(down_since).filter(|&end| end > now);
        let next_probe = next_probe.min(last_chance.unwrap_or(Moment::NEVER));
        self.phase = Phase::Open { down_since, next_probe, after, probe: None };
        self.ramp = None;
    }
}
