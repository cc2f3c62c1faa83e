//! A request's way to the gateway and the server, and back.

use paceline_core::quota::Decision;
use paceline_core::{Class, Moment, Verdict};

use super::{Caller, Engine, TICKS_PER_SECOND};
use crate::agenda::Event;
use crate::record::Request;
use crate::server::Answer;
use crate::strategy::Attempts;

/// Each trip over the network varies by this share, either way, so requests can overtake.
const TRIP_SPREAD: f64 = 0.2;

/// A request on its way there and back.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    pub caller: usize,
    client: usize,
    call: u32,
    is_retry: bool,
    pub number: u64,
    sent_at: f64,
    pub verdict: Verdict,
}

impl<A: Attempts, F: Fn(usize) -> A> Engine<'_, A, F> {
    pub(super) fn send(&mut self, caller: usize) {
        self.sent += 1;
        let is_retry = std::mem::replace(&mut self.callers[caller].has_sent, true);
        self.callers[caller].awaiting = Some(self.sent);
        let Caller { client, call, .. } = self.callers[caller];
        let (number, sent_at, verdict) = (self.sent, self.now, Class::Success.into());
        let flight = Flight { caller, client, call, is_retry, number, sent_at, verdict };
        let slot = self.free_flights.pop().unwrap_or_else(|| {
            self.flights.push(flight);
            self.flights.len() - 1
        });
        self.flights[slot] = flight;
        let arrives = self.now + self.trip();
        self.agenda.book(arrives, Event::Arrive(slot));
        if let Some(timeout) = self.scenario.policy.attempt_timeout {
            self.agenda.book(self.now + timeout.as_secs_f64(), Event::Timeout(caller, self.sent));
        }
    }

    /// `None` while a gateway holds the request, which then arrives again.
    fn answer(&mut self, slot: usize) -> Option<Answer> {
        let (Flight { client, call, is_retry, .. }, now) = (self.flights[slot], self.now);
        let Some(gateway) = &mut self.gateway else { return Some(self.server.answer(call, now)) };
        let decision = match self.held.remove(&slot) {
            Some(held) => gateway.resume(held, now),
            None => gateway.arrive(client, call, is_retry, now),
        };
        match decision {
            Decision::Admit(standing) => {
                let mut answer = self.server.answer(call, now);
                answer.at += standing.delay.as_secs_f64();
                answer.verdict.requests = Some(gateway.quota(standing));
                Some(answer)
            }
            Decision::Refuse(standing) => {
                Some(Answer { verdict: gateway.refusal(standing), at: now })
            }
            Decision::Hold(held) => {
                let until = held.until.secs_since(Moment::ZERO);
                let tick = (until * TICKS_PER_SECOND).ceil() / TICKS_PER_SECOND;
                self.agenda.book(tick.max(now), Event::Arrive(slot));
                self.held.insert(slot, held);
                None
            }
        }
    }

    pub(super) fn arrive(&mut self, slot: usize) {
        let Some(answer) = self.answer(slot) else { return };
        let flight = &mut self.flights[slot];
        flight.verdict = answer.verdict;
        self.record.requests.push(Request { at: flight.sent_at, class: answer.verdict.class });
        if answer.verdict.class == Class::Success && self.scenario.api.limit.counts_running() {
            self.agenda.book(answer.at, Event::Finish);
        }
        let returns = answer.at + self.trip();
        self.agenda.book(returns, Event::Reply(slot));
    }

    fn trip(&mut self) -> f64 {
        self.scenario.api.round_trip / 2.0 * (1.0 + TRIP_SPREAD * (2.0 * self.rng.f64() - 1.0))
    }
}
