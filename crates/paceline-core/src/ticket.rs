//! What the line remembers of one attempt, carried by the call itself.

use crate::Moment;

/// The default ticket stands for an attempt that took the healthy path: it is
/// older than every numbered one, and its time is unknown.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ticket {
    /// Its place among the line's sends, from 1.
    pub number: u64,
    /// Its place among its lane's sends, from 1.
    pub lane_number: u64,
    /// The cost that its lane had sent, this attempt included.
    pub lane_cost: u64,
    /// Its lane's attempts in flight when it left, itself included.
    pub lane_in_flight: u64,
    pub sent_at: Option<Moment>,
    /// Whether it is the breaker's probe.
    pub is_probe: bool,
}

impl Ticket {
    /// How long the attempt has been out, or zero if that is unknown.
    pub fn secs_out(&self, now: Moment) -> f64 {
        self.sent_at.map_or(0.0, |sent_at| now.secs_since(sent_at))
    }
}

/// One lane's running totals, against which its tickets are read.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    pub sent: u64,
    /// The cost of the sends that had tickets. It may wrap.
    pub cost: u64,
    pub in_flight: u64,
}

impl Traffic {
    pub fn on_send(&mut self, ticket: &mut Ticket, cost: u64) {
        self.sent += 1;
        self.cost = self.cost.wrapping_add(cost);
        self.in_flight += 1;
        ticket.lane_number = self.sent;
        ticket.lane_cost = self.cost;
        ticket.lane_in_flight = self.in_flight;
    }
}
