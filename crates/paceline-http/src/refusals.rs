//! The statuses that a user says are refusals.

use http::StatusCode;

const FIRST: u16 = 400;
const LAST: u16 = 599;

/// Statuses with which one server refuses a request for rate, without running it.
///
/// Only a 4xx or a 5xx can be one. Collecting leaves out any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RefusalStatuses([u64; 4]);

impl RefusalStatuses {
    /// Whether this status is one of them.
    pub fn contains(&self, status: StatusCode) -> bool {
        place(status).is_some_and(|(word, bit)| self.0[word] & bit != 0)
    }
}

impl FromIterator<StatusCode> for RefusalStatuses {
    fn from_iter<I: IntoIterator<Item = StatusCode>>(statuses: I) -> Self {
        let mut set = Self::default();
        statuses.into_iter().filter_map(place).for_each(|(word, bit)| set.0[word] |= bit);
        set
    }
}

fn place(status: StatusCode) -> Option<(usize, u64)> {
    let index = status.as_u16().checked_sub(FIRST).filter(|_| status.as_u16() <= LAST)?;
    Some((usize::from(index / 64), 1 << (index % 64)))
}
