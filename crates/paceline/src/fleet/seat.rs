//! Something that has joined the fleet, held weakly.

use std::fmt::{self, Debug};
use std::sync::{Arc, Weak};
use std::task::Waker;

use paceline_core::Member;
use paceline_core::fleet::{Reply, Request};

use super::MemberReport;
use crate::Line;
use crate::line::Shared;

/// Each [`Seat::request`] is followed by a [`Seat::settle`].
pub(crate) trait Seat: Debug + Send {
    /// `None` once what joined has been dropped.
    fn request(&mut self, is_leaving: bool) -> Option<Request>;

    /// Takes the reply, or the lack of one.
    fn settle(&mut self, reply: Option<&Reply>);

    fn describe(&self, report: &mut MemberReport);

    /// Follows every seat's description.
    fn amend(&mut self, _: &mut MemberReport) {}
}

#[derive(Debug)]
pub(super) struct LineSeat {
    name: String,
    line: Weak<Shared>,
    member: Member,
}

impl LineSeat {
    pub fn new(name: &str, Line { shared }: &Line, news: Waker) -> Self {
        let member = Member::join(&shared.core, name, super::random_id(), news, &**shared);
        Self { name: name.to_owned(), line: Arc::downgrade(shared), member }
    }
}

impl Seat for LineSeat {
    fn request(&mut self, is_leaving: bool) -> Option<Request> {
        let line = self.line.upgrade()?;
        Some(if is_leaving {
            self.member.farewell(&line.core, &*line)
        } else {
            self.member.request(&line.core, &*line)
        })
    }

    fn settle(&mut self, reply: Option<&Reply>) {
        let Some(line) = self.line.upgrade() else { return };
        match reply {
            Some(reply) => self.member.apply(&line.core, reply, &*line),
            None => self.member.lose_contact(&line.core, &*line),
        }
    }

    fn describe(&self, report: &mut MemberReport) {
        if let Some(shared) = self.line.upgrade() {
            report.lines.push(super::LineReport::of(&self.name, &Line { shared }));
        }
    }
}

#[cfg(feature = "tower")]
#[derive(Debug)]
pub(super) struct ThrottleSeat {
    id: u64,
    throttle: Weak<paceline_core::Throttle>,
    clock: Arc<crate::clock::LineClock>,
}

#[cfg(feature = "tower")]
impl ThrottleSeat {
    pub fn new(name: &str, crate::http::Throttle { core, clock }: &crate::http::Throttle) -> Self {
        core.join(name, clock.now());
        Self { id: super::random_id(), throttle: Arc::downgrade(core), clock: Arc::clone(clock) }
    }
}

#[cfg(feature = "tower")]
impl Seat for ThrottleSeat {
    fn request(&mut self, is_leaving: bool) -> Option<Request> {
        Some(self.throttle.upgrade()?.request(self.id, is_leaving, self.clock.now()))
    }

    fn settle(&mut self, reply: Option<&Reply>) {
        if let Some(throttle) = self.throttle.upgrade() {
            throttle.settle(reply, self.clock.now());
        }
    }

    fn describe(&self, _: &mut MemberReport) {}
}

/// Shares nothing, and only changes the report.
pub(super) struct Amendment(pub Box<dyn FnMut(&mut MemberReport) + Send>);

impl Debug for Amendment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Amendment")
    }
}

impl Seat for Amendment {
    fn request(&mut self, _: bool) -> Option<Request> {
        Some(Request::default())
    }

    fn settle(&mut self, _: Option<&Reply>) {}

    fn describe(&self, _: &mut MemberReport) {}

    fn amend(&mut self, report: &mut MemberReport) {
        (self.0)(report);
    }
}
