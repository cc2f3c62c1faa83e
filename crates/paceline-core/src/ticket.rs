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
