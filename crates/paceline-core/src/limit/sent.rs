//! The record of one send, against which its reply is read.

use crate::types::Moment;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sent {
    /// Its place among the line's sends, from 1.
    pub number: u64,
    /// Its place among its scope's sends, from 1.
    pub key_number: u64,
    /// The cost that its scope had sent, this attempt included.
    pub key_cost: u64,
    /// Its scope's attempts in flight when it left, itself included.
    pub key_in_flight: u64,
    pub at: Option<Moment>,
    /// Whether it is the breaker's probe.
    pub is_probe: bool,
    /// Whether the retry budget paid for it.
    pub is_funded: bool,
    /// Whether it tests how far a limit reaches.
    pub is_test: bool,
    pub under: Under,
}

/// Which scope let a send go, and so counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Under {
    /// As on a line that has learned nothing.
    Default,
    Key,
    Route,
    /// Its route's, and its key counts it too.
    Both,
    /// As bytes, which keeps a call small.
    Bucket([u8; 4]),
}

impl Sent {
    /// All that is known of a send with no record: it is older than those that have one.
    pub const UNRECORDED: Self = Self {
        number: 0,
        key_number: 0,
        key_cost: 0,
        key_in_flight: 0,
        at: None,
        is_probe: false,
        is_funded: false,
        is_test: false,
        under: Under::Default,
    };

    /// How long the attempt has been out, or zero if that is unknown.
    pub fn secs_out(&self, now: Moment) -> f64 {
        self.at.map_or(0.0, |at| now.secs_since(at))
    }
}

/// One scope's running totals.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    pub sent: u64,
    /// The cost of the sends that were recorded. It may wrap.
    pub cost: u64,
    pub in_flight: u64,
}

impl Traffic {
    pub fn on_send(&mut self, sent: &mut Sent, cost: u64) {
        self.sent += 1;
        self.cost = self.cost.wrapping_add(cost);
        self.in_flight += 1;
        (sent.key_number, sent.key_cost, sent.key_in_flight) =
            (self.sent, self.cost, self.in_flight);
    }

    /// Numbers a send of another scope as if it and all the line's later ones had been of this.
    pub fn adopt(&self, sent: &Sent, last_sent: u64, cost: u64) -> Sent {
        let since = (last_sent - sent.number).min(self.in_flight).min(self.sent);
        Sent {
            key_number: self.sent - since,
            key_cost: self.cost.wrapping_sub(since.wrapping_mul(cost)),
            key_in_flight: self.in_flight + 1,
            ..*sent
        }
    }

    pub fn on_end(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }
}
