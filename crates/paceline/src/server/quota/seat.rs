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
    pub(crate) fn seat(&self, name: &str, member: u64) -> impl Seat + use<> {
        self.shared.with_turns(|turns, now| turns.join(name, member, now));
        QuotaSeat(Arc::downgrade(&self.shared))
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
