//! The connections that can take a request, and when they have become too old to.
//!
//! Ages are by the wall clock, which goes on while the machine sleeps.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use super::Connection;
use super::exclusive::Exclusive;
use super::multiplexed::{Multiplexed, Stream};
use crate::forward::connect::Protocols;

/// A connection takes no new request after this long, so that even a busy one follows DNS.
pub const MAX_AGE: Duration = Duration::from_secs(30);
/// Enough for a thousand busy clients not to reconnect. Past it, the longest idle is closed.
pub const MAX_IDLE: usize = 1024;

pub struct Free<B> {
    /// The most recently used is last, and goes first: it is the least likely to have been closed.
    pub http1: VecDeque<(Exclusive<B>, SystemTime)>,
    /// The first with room is used, so that the rest fall idle. Streams that are running on one
    /// that is dropped keep it open until they end.
    http2: Vec<(Multiplexed<B>, SystemTime)>,
}

impl<B> Default for Free<B> {
    fn default() -> Self {
        Self { http1: VecDeque::new(), http2: Vec::new() }
    }
}

/// If the clock was set back, nothing is known of the time that has passed.
fn since(then: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(then).unwrap_or(Duration::MAX)
}

impl<B> Free<B> {
    /// A connection, and how long it has gone unused.
    pub fn take(
        &mut self,
        protocols: Protocols,
        max_idle_time: Duration,
        now: SystemTime,
    ) -> Option<(Connection<B>, Duration)> {
        if matches!(protocols, Protocols::Any) {
            self.sweep_http2(max_idle_time, now);
            if let Some((connection, used)) = self.http2.iter_mut().find(|(it, _)| it.has_room()) {
                let unused = since(std::mem::replace(used, now), now);
                return Some((Connection::Http2(connection.stream()), unused));
            }
        }
        loop {
            let (connection, used) = self.http1.pop_back()?;
            let idle = since(used, now);
            if idle < max_idle_time
                && since(connection.opened, now) < MAX_AGE
                && connection.is_ready()
            {
                return Some((Connection::Http1(connection), idle));
            }
        }
    }

    pub fn put(&mut self, connection: Exclusive<B>) {
        if self.http1.len() == MAX_IDLE {
            self.http1.pop_front();
        }
        self.http1.push_back((connection, SystemTime::now()));
    }

    /// Adds a new connection, and takes its first stream.
    pub fn share(&mut self, connection: Multiplexed<B>) -> Stream<B> {
        let (stream, opened) = (connection.stream(), connection.opened);
        self.http2.push((connection, opened));
        stream
    }

    pub fn sweep(&mut self, max_idle_time: Duration, now: SystemTime) {
        self.http1.retain(|(it, used)| since(*used, now) < max_idle_time && it.is_ready());
        self.sweep_http2(max_idle_time, now);
    }

    fn sweep_http2(&mut self, max_idle_time: Duration, now: SystemTime) {
        self.http2.retain(|(connection, used)| {
            let is_in_use = connection.streams() > 0 || since(*used, now) < max_idle_time;
            is_in_use && since(connection.opened, now) < MAX_AGE && !connection.is_closed()
        });
    }
}
