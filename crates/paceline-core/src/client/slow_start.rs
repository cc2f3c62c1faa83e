//! Many members may start at once, so a key's first overlapping sends are spaced out.
//! Refusals then come back before every caller on every machine has sent.

use std::time::Duration;

use crate::limit::Traffic;
use crate::types::Moment;

/// Together they delay a cold start by under a quarter of a second.
const GAP: Duration = Duration::from_millis(10);
const FIRST_SENDS: u64 = 24;
/// Enough to tell a stray refusal from a spent quota.
const SENDS_AFTER_A_REFUSAL: u64 = 3;

#[derive(Debug, Default)]
pub(crate) struct SlowStart {
    next: Option<Moment>,
    lasts_until_send: u64,
}

impl SlowStart {
    pub fn is_over(&self) -> bool {
        self.next.is_none()
    }

    pub fn ready_at(&self, traffic: &Traffic) -> Moment {
        self.next.filter(|_| traffic.in_flight > 0).unwrap_or_default()
    }

    pub fn on_send(&mut self, traffic: &Traffic, now: Moment) {
        self.next = (traffic.sent < self.lasts_until_send.max(FIRST_SENDS)).then(|| now + GAP);
    }

    pub fn on_lone_refusal(&mut self, traffic: &Traffic) {
        self.lasts_until_send = traffic.sent + SENDS_AFTER_A_REFUSAL;
    }
}
