//! A layer's quotas as a part of a fleet.

#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};

use paceline_core::fleet::{Reply, Request};

use super::{QuotaLayer, Shared};
use crate::fleet::{MemberReport, Role, Seat};

#[derive(Debug)]
struct QuotaSeat(Weak<Shared>);

impl QuotaLayer {
    /// One for each of its quotas.
    pub(crate) fn seats(&self, name: &str, member: u64) -> Vec<impl Seat + use<>> {
        let seat = |(index, quota): (usize, &Arc<Shared>)| {
            let name = if index == 0 { name.to_owned() } else { format!("{name} {index}") };
            quota.with_turns(|turns, now| turns.join(&name, member, now));
            QuotaSeat(Arc::downgrade(quota))
        };
        self.quotas.iter().enumerate().map(seat).collect()
    }
}

impl Seat for QuotaSeat {
    fn request(&mut self, is_leaving: bool) -> Option<Request> {
        Some(self.0.upgrade()?.with_turns(|turns, now| turns.request(is_leaving, now)))
    }

    fn settle(&mut self, reply: Option<&Reply>) {
        if let Some(shared) = self.0.upgrade() {
            shared.with_turns(|turns, now| turns.settle(reply, now));
        }
    }

    fn describe(&self, report: &mut MemberReport) {
        report.role = Role::Gateway;
    }
}
