//! A call's way to its next turn: sleeping, queueing, and running out of patience.

use std::task::Waker;

use super::{Phase, Progress, Step};
use crate::gave_up::Refusal;
use crate::queue::{Filing, Place, Waiter};
use crate::settings::DEFAULT_FAILURES;
use crate::state::State;
use crate::ticket::Ticket;
use crate::{GaveUp, Line, Moment, Profile, Reason, Settings};

impl Progress {
    pub(super) fn poll(&mut self, line: &Line, now: Moment, waker: &Waker) -> Step {
        line.locked(&now, |state| match self.advance(line, state, waker) {
            Ok(step) => step,
            Err(refusal) => Step::Stop(self.give_up(state, refusal)),
        })
    }

    pub(super) fn sleep_until(
        &mut self,
        line: &Line,
        now: Moment,
        until: Moment,
    ) -> Result<(), GaveUp> {
        line.update(&now, |state| {
            let (rank, needs_funds) = match self.phase {
                Phase::New => {
                    state.totals.calls += 1;
                    (self.rank(state), false)
                }
                Phase::Sleeping { until: planned, .. } if planned >= until => return Ok(()),
                Phase::Sleeping { rank, until, needs_funds } => {
                    state.end_sleep(rank, until);
                    (rank, needs_funds)
                }
                Phase::Queued(place) => {
                    let charged_from = self.charged_from(line.settings(), state);
                    if let Some(Ok(ticket)) = state.queue.leave(place, &mut state.lanes, state.now)
                    {
                        state.abandon(self.options.key, &ticket);
                        state.handed_back += 1;
                    }
                    self.end_wait(state, charged_from);
                    (self.rank(state), false)
                }
                _ => panic!("the call is not due a turn"),
            };
            let (give_up_at, reason) = self.limit(line.settings(), now);
            if until > give_up_at {
                return Err(self.give_up(state, Refusal { reason, retry_after: Some(until - now) }));
            }
            self.phase = Phase::Sleeping { rank, until, needs_funds };
            (self.history.since, self.history.free_until) = (now, now);
            state.totals.sleeping += 1;
            Ok(())
        })
    }

    fn advance(&mut self, line: &Line, state: &mut State, waker: &Waker) -> Result<Step, Refusal> {
        let needs_funds = match self.phase {
            Phase::New => {
                state.totals.calls += 1;
                false
            }
            Phase::Sleeping { rank, until, .. } if until > state.now && !state.is_closed => {
                state.sleepers.insert((until, rank.arrival), waker.clone());
                return Ok(Step::Wait { resume_at: until, give_up_at: Moment::NEVER });
            }
            Phase::Sleeping { rank, until, needs_funds } => {
                state.end_sleep(rank, until);
                let free_until = self.history.free_until;
                self.end_wait(state, free_until);
                needs_funds && !self.is_lone_marathon(line.settings(), state)
            }
            Phase::Queued(place) => return self.stay(line, state, place, waker),
            Phase::Passed | Phase::Sent(_) | Phase::Over => panic!("the call is not due a turn"),
        };
        self.join(line, state, needs_funds, waker)
    }

    /// The budget is there to stop a crowd. One call alone, which has paid for as many retries as
    /// a call gets by default, may go on to the end that the user set.
    fn is_lone_marathon(&self, settings: &Settings, state: &State) -> bool {
        settings.has_own_stop()
            && self.attempts >= DEFAULT_FAILURES
            && state.queue.is_empty()
            && state.totals.in_flight == 0
            && state.totals.sleeping == 0
    }

    /// The last moment at which an attempt may start.
    fn send_by(&self) -> Moment {
        self.options.max_elapsed.map_or(Moment::NEVER, |within| self.started + within)
    }

    fn join(
        &mut self,
        line: &Line,
        state: &mut State,
        needs_funds: bool,
        waker: &Waker,
    ) -> Result<Step, Refusal> {
        let (settings, now) = (line.settings(), state.now);
        let (key, cost) = (self.options.key, self.options.cost);
        self.check_admissible(settings, state)?;
        let funded = if needs_funds { state.fund_retry() } else { Ok(()) };
        if let (Err(ready), Profile::Standard) = (funded, settings.profile) {
            return Err(Refusal { reason: Reason::Budget, retry_after: Some(ready - now) });
        }
        self.history.since = now;
        let rank = self.rank(state);

        if funded.is_ok()
            && state.queue.is_empty()
            && state.lanes.get(key).ready_at(cost) <= now
            && let Ok(ticket) = state.try_send(key, cost, &line.ceiling)
        {
            return Ok(self.send(state, ticket));
        }
        let waiter = Waiter { key, cost, waker: waker.clone() };
        let place = match funded {
            Ok(()) => state.queue.join(rank, waiter, &mut state.lanes, now),
            Err(_) => state.queue.join_unfunded(rank, waiter),
        };
        state.queue.appoint(place);
        self.phase = Phase::Queued(place);
        self.stay(line, state, place, waker)
    }

    fn check_admissible(&self, settings: &Settings, state: &mut State) -> Result<(), Refusal> {
        let (key, cost) = (self.options.key, self.options.cost);
        if let Some(refusal) = state.blanket_refusal() {
            return Err(refusal);
        }
        if state.now >= self.deadline() {
            return Err(Reason::Deadline.into());
        }
        if self.attempts > 0 && state.now > self.send_by() {
            return Err(Reason::MaxElapsed.into());
        }
        if !state.lanes.make_room(key, settings.max_keys as usize, state.now) {
            return Err(Reason::TooManyKeys.into());
        }
        state.fleet_on_call(key);
        let fits = state.cost_ceiling.is_none_or(|ceiling| cost as f64 <= ceiling.size)
            && state.lanes.get(key).pacing.can_ever_afford(cost);
        if self.options.cost_is_declared && !fits { Err(Reason::TooLarge.into()) } else { Ok(()) }
    }

    /// Collects the queue's answer, or decides whether to go on waiting for one.
    fn stay(
        &mut self,
        line: &Line,
        state: &mut State,
        place: Place,
        waker: &Waker,
    ) -> Result<Step, Refusal> {
        let (settings, now) = (line.settings(), state.now);
        state.dispatch(&line.ceiling, Some(place));
        if state.queue.len() > settings.max_queue as usize
            && let Some(last) = state.queue.least_urgent()
        {
            state.queue.answer(last, Err(Reason::QueueFull.into()), &mut state.lanes, now);
            state.dispatch(&line.ceiling, Some(place));
        }
        let charged_from = self.charged_from(settings, state);
        if let Some(answer) = state.queue.collect(place, &mut state.lanes, now) {
            self.end_wait(state, charged_from);
            let ticket = answer?;
            let is_late = now > self.send_by() && now > self.history.since;
            if now < self.deadline() && !is_late {
                return Ok(self.send(state, ticket));
            }
            // An attempt with no time to run could still take effect.
            state.abandon(self.options.key, &ticket);
            state.dispatch(&line.ceiling, None);
            return Err(
                if now < self.deadline() { Reason::MaxElapsed } else { Reason::Deadline }.into()
            );
        }

        let (give_up_at, reason) = self.limit(settings, charged_from);
        let affordable = state.cost_ceiling.map(|bucket| bucket.ready_at(self.options.cost as f64));
        let under_ceilings = line.ceiling.ready_at().max(affordable.unwrap_or_default());
        let lane = state.lanes.get(self.options.key);
        let held_until = lane.held_until(now);
        let ready = held_until.unwrap_or(lane.due_at(self.options.cost));
        // Only the reply to some other attempt could bring a pace or a quota forward.
        let is_certain = held_until.is_some()
            || (lane.traffic.in_flight == 0 && state.queue.first_in(lane) == Some(place));
        let is_hopeless = (is_certain && ready > give_up_at)
            || (state.totals.in_flight == 0 && under_ceilings > give_up_at);
        if now >= give_up_at || is_hopeless {
            let ready =
                ready.max(under_ceilings).max(state.breaker.next_probe().unwrap_or_default());
            state.queue.leave(place, &mut state.lanes, now);
            state.dispatch(&line.ceiling, None);
            self.end_wait(state, charged_from);
            return Err(Refusal {
                reason,
                retry_after: (ready > now).then(|| now.until(ready)).flatten(),
            });
        }
        lane.first_give_up = lane.first_give_up.min(give_up_at);
        let resume_at = state.queue.keep_waiting(place, waker).unwrap_or(Moment::NEVER);
        Ok(Step::Wait { resume_at, give_up_at })
    }

    /// When the present stay began to count against `max_wait`. In bulk work, time in a
    /// queue that is moving does not.
    fn charged_from(&self, settings: &Settings, state: &mut State) -> Moment {
        let since = self.history.since;
        if settings.profile == Profile::Standard {
            return since;
        }
        let lane = state.lanes.get(self.options.key);
        let waits_on_own_lane = matches!(lane.filing, Filing::Until(_));
        let lane_moved = if waits_on_own_lane { lane.stalled_since } else { Moment::NEVER };
        since.max(lane_moved.min(state.last_progress))
    }

    /// The last moment until which the call can wait, and the limit that sets it.
    pub(super) fn limit(&self, settings: &Settings, charged_from: Moment) -> (Moment, Reason) {
        let patience =
            self.options.max_wait.unwrap_or_else(|| settings.patience(self.options.deadline));
        let limits = [
            (self.deadline(), Reason::Deadline),
            (self.send_by(), Reason::MaxElapsed),
            (charged_from + patience.saturating_sub(self.history.charged.get()), Reason::MaxWait),
        ];
        limits
            .into_iter()
            .fold(limits[0], |first, next| if next.0 < first.0 { next } else { first })
    }

    fn end_wait(&mut self, state: &mut State, charged_from: Moment) {
        let history = &mut self.history;
        let waited = state.now - history.since;
        history.waited.add(waited);
        history.charged.add(state.now - charged_from);
    }

    fn send(&mut self, state: &mut State, ticket: Ticket) -> Step {
        state.totals.retries += u64::from(self.attempts > 0);
        self.attempts = self.attempts.saturating_add(1);
        self.phase = Phase::Sent(ticket);
        Step::Send { timeout: self.timeout(state.now) }
    }
}
