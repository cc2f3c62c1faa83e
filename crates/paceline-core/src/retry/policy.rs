//! The retry policy: given a verdict and the line's situation, a delay or a reason to stop.

use std::time::Duration;

use fastrand::Rng;

use super::backoff::{Cursor, Spread, probe_gap};
use crate::types::{Class, DEFAULT_FAILURES, Moment, Profile, Reason, Settings, Verdict, span};

/// A call refused this often while later ones pass is refused for its own sake.
const REFUSALS_TO_SINGLE_OUT: u32 = 3;
/// A call refused this often no longer believes in a turn this near, and backs off.
const REFUSALS_TO_DOUBT_TURNS: u32 = 8;
const NEAR_TURN: Duration = Duration::from_millis(250);
/// When a server that was working goes down, a call sleeps no longer than this plus a share of the
/// outage so far. Its caller is then back at work soon after the server is.
const OUTAGE_SLEEP_SECS: f64 = 2.0;
const OUTAGE_SLEEP_SHARE: f64 = 0.25;
/// The default backoff can first exceed that after this many failures.
const FAILURES_TO_LONG_SLEEP: u32 = 3;
/// Such sleeps stay within this share of their limit, so the call lasts about as long as by backoff.
const OUTAGE_SLEEP_SPREAD: f64 = 0.2;

/// What a failure or a refusal says about the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// The call had not failed before.
    NewCall,
    /// The call had failed before, and nothing has succeeded since.
    SameCall,
    /// The call keeps failing while others succeed, so the fault is its own. With a success, the
    /// call had been refused in that way.
    None,
}

/// What the policy needs to know of the line. Sends are numbered from 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Situation {
    pub now: Moment,
    pub last_sent: u64,
    /// The latest send known to have succeeded.
    pub newest_success: u64,
    /// The same among the sends of the call's scope.
    pub newest_success_in_scope: u64,
    /// Calls have lately failed to their end while others passed.
    pub has_faulty_calls: bool,
    pub is_breaker_open: bool,
    /// The breaker is open, and the line holds calls for now in place of refusing them.
    pub is_riding_out: bool,
    /// The breaker has just closed, and is finding out how much the server takes.
    pub is_ramping_up: bool,
    /// When the scope next sends, if other calls wait for that.
    pub others_go_at: Option<Moment>,
}

/// The failures and refusals of one call.
#[derive(Debug, Default)]
pub(crate) struct Retries {
    failures: u32,
    delays: Cursor,
    /// For the latest failure, unless the delays have run out.
    backoff: Option<Spread>,
    /// The failures that count toward the default limit.
    attempts_spent: u32,
    /// The line's latest send at the first failure, and at the last.
    first_failed_after: u64,
    last_failed_after: u64,
    /// When the call began to fail with nothing else succeeding.
    outage_began: Moment,
    refusals: u32,
    /// The refusals between which a later send succeeded.
    refusals_while_others_pass: u32,
    last_refused: u64,
    /// Whether a later send succeeded between the last two refusals.
    others_pass: bool,
}

impl Retries {
    /// Moves on to the next delay. This may run the user's code, so hold no lock.
    pub fn prepare(&mut self, settings: &Settings, class: Class) {
        if class.is_failure() {
            self.backoff = settings.backoff.next(&mut self.delays);
        }
    }

    /// Records the result of send `number`, and tells whether it speaks of
    /// the server or only of this call.
    pub fn weigh(&mut self, class: Class, number: u64, line: &Situation) -> Evidence {
        if class == Class::RateLimited {
            self.others_pass = line.newest_success_in_scope > self.last_refused;
            self.refusals = self.refusals.saturating_add(1);
            self.refusals_while_others_pass += u32::from(self.others_pass);
            self.last_refused = number;
            if self.is_singled_out() { Evidence::None } else { Evidence::NewCall }
        } else if !class.is_failure() {
            let was_singled_out = self.refusals_while_others_pass > REFUSALS_TO_SINGLE_OUT;
            if was_singled_out { Evidence::None } else { Evidence::NewCall }
        } else if self.failures == 0 {
            Evidence::NewCall
        } else if line.newest_success > self.first_failed_after {
            Evidence::None
        } else {
            Evidence::SameCall
        }
    }

    /// How long the call sleeps before it asks to send again, after `sends` in all.
    pub fn decide(
        &mut self,
        settings: &Settings,
        max_attempts: Option<u32>,
        sends: u32,
        verdict: &Verdict,
        line: &Situation,
        rng: &mut Rng,
    ) -> Result<Duration, Reason> {
        let has_own_stop = max_attempts.is_some() || settings.has_own_stop();
        let sleep = match (verdict.class, verdict.turn()) {
            _ if verdict.is_final => return Err(Reason::NotRepeatable),
            (_, Some(turn)) => self.until_turn(settings, turn, rng),
            (Class::RateLimited, _) => self.after_refusal(settings, line, rng),
            (class, _) => {
                let backoff = self.backoff.ok_or(Reason::Attempts)?;
                let is_default = !has_own_stop && !settings.backoff.is_chosen();
                self.after_failure(settings, class, backoff, is_default, line, rng)
            }
        };
        let is_spent = match max_attempts {
            Some(most) => sends >= most && most != u32::MAX,
            None => !has_own_stop && self.attempts_spent >= DEFAULT_FAILURES,
        };
        if is_spent { Err(Reason::Attempts) } else { Ok(sleep.max(settings.backoff.floor)) }
    }

    pub fn others_pass(&self) -> bool {
        self.others_pass
    }

    fn is_singled_out(&self) -> bool {
        self.others_pass && self.refusals_while_others_pass > REFUSALS_TO_SINGLE_OUT
    }

    /// Turns bypass the pace, so nothing else slows a call whose turns are never honoured.
    fn until_turn(&self, settings: &Settings, turn: Duration, rng: &mut Rng) -> Duration {
        let excess = self.refusals.saturating_sub(REFUSALS_TO_DOUBT_TURNS);
        if excess == 0 || turn > NEAR_TURN {
            return turn;
        }
        turn.max(settings.backoff.after_refusal(excess, rng))
    }

    /// The pace spaces out refused calls, so most need no sleep of their own.
    fn after_refusal(&self, settings: &Settings, line: &Situation, rng: &mut Rng) -> Duration {
        if self.is_singled_out() {
            let retry = self.refusals_while_others_pass - REFUSALS_TO_SINGLE_OUT;
            return settings.backoff.after_refusal(retry, rng);
        }
        // It lets another call go next, or one hopeless call could block them all.
        let others_go_at = line.others_go_at.filter(|_| self.refusals >= 2);
        others_go_at.map_or(Duration::ZERO, |at| at + Duration::from_millis(2) - line.now)
    }

    /// Only the default backoff is fitted to an outage. One that the user chose is kept to.
    fn after_failure(
        &mut self,
        settings: &Settings,
        class: Class,
        backoff: Spread,
        is_default: bool,
        line: &Situation,
        rng: &mut Rng,
    ) -> Duration {
        let is_first = self.failures == 0;
        let others_pass = line.newest_success > self.last_failed_after;
        if is_first {
            self.first_failed_after = line.last_sent;
        }
        if is_first || others_pass {
            self.outage_began = line.now;
        }
        self.last_failed_after = line.last_sent;
        self.failures = self.failures.saturating_add(1);

        let is_bulk = settings.profile == Profile::Bulk;
        let looks_like_outage = matches!(class, Class::Overloaded | Class::Unreachable);
        let is_outage = looks_like_outage && !is_first && !others_pass;
        // Once every caller holds a call that can never pass, it looks just like an outage.
        let is_own_fault = line.newest_success > self.first_failed_after || line.has_faulty_calls;
        let outlasts = is_bulk && is_outage && (line.is_breaker_open || !is_own_fault);
        let outage_secs = line.now.secs_since(self.outage_began);
        let mut sleep = backoff.draw(rng);
        self.delays.last = sleep;
        if outlasts && is_default {
            sleep = sleep.min(span(probe_gap(outage_secs, rng)));
            // Quick tries of a dead server spend no attempts, so they must not be free.
            sleep = sleep.max(span(probe_gap(0.0, rng) / 2.0));
        } else if is_outage
            && is_default
            && line.newest_success > 0
            && self.failures >= FAILURES_TO_LONG_SLEEP
        {
            let longest = OUTAGE_SLEEP_SECS + outage_secs * OUTAGE_SLEEP_SHARE;
            sleep = span(longest * (1.0 - OUTAGE_SLEEP_SPREAD * rng.f64()));
        }
        if is_bulk && is_default && !outlasts && self.failures > DEFAULT_FAILURES {
            // Tries that spent no attempts must not lengthen the delays of those that do.
            sleep = sleep.min(span(2.0 * OUTAGE_SLEEP_SECS));
        }
        self.attempts_spent += u32::from(!outlasts && !line.is_riding_out && !line.is_ramping_up);
        // The breaker holds the call anyway.
        if (is_bulk && line.is_breaker_open) || (line.is_riding_out && is_default) {
            sleep = Duration::ZERO;
        }
        sleep
    }
}
