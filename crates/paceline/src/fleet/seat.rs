//! Something that has joined the fleet, held weakly.

use std::fmt::{self, Debug};
use std::sync::{Arc, Weak};
use std::task::Waker;

use paceline_core::fleet::{Member, Reply, Request};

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
    /// A line without one is a part of something else, and is not reported.
    pub shown_as: Option<String>,
    line: Weak<Shared>,
    member: Member,
}

impl LineSeat {
    pub fn new(name: &str, Line { shared }: &Line, news: Waker) -> Self {
        let member = Member::join(&shared.core, name, super::random_id(), news, &**shared);
        Self { shown_as: Some(name.to_owned()), line: Arc::downgrade(shared), member }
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
        if let Some((name, shared)) = self.shown_as.as_ref().zip(self.line.upgrade()) {
            report.lines.push(super::LineReport::of(name, &Line { shared }));
        }
    }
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
