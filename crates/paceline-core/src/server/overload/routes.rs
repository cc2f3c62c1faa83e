//! Finds the routes that have stopped answering, so that their requests do not crowd out the rest.

use std::collections::HashMap;
use std::time::Duration;

use foldhash::fast::RandomState;

use crate::types::Moment;

/// A route is stuck once it has answered nothing for this long, or for so many of its usual answers.
const STUCK_AFTER: Duration = Duration::from_millis(500);
const STUCK_AFTER_ANSWERS: u32 = 4;
/// Fewer requests than this, or than one in so many of all, crowd out nobody.
const LEAST_STUCK: u64 = 4;
const LEAST_SHARE: u64 = 8;
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
struct Route {
    in_flight: u64,
    unanswered: u64,
    silent_since: Moment,
    latency: Duration,
    is_aside: bool,
}

/// The routes that have requests in flight, which bounds their number.
#[derive(Debug, Default)]
pub(super) struct Routes {
    routes: HashMap<u32, Route, RandomState>,
    next_look: Moment,
}

impl Routes {
    pub fn is_aside(&self, route: u32) -> bool {
        self.routes.get(&route).is_some_and(|route| route.is_aside)
    }

    pub fn on_admit(&mut self, route: u32, now: Moment) {
        let route = self.routes.entry(route).or_default();
        if route.unanswered == 0 {
            route.silent_since = now;
        }
        route.in_flight += 1;
        route.unanswered += 1;
    }

    /// `answered_after` is how long a real answer took, if there was one.
    pub fn on_result(&mut self, route: u32, answered_after: Option<Duration>, now: Moment) {
        let Some(route) = self.routes.get_mut(&route) else { return };
        route.unanswered = route.unanswered.saturating_sub(1);
        if let Some(latency) = answered_after {
            (route.silent_since, route.latency) = (now, latency);
        }
    }

    /// Returns whether the route had been set aside. That ends with its last request.
    pub fn on_release(&mut self, id: u32) -> bool {
        let Some(route) = self.routes.get_mut(&id) else { return false };
        route.in_flight -= 1;
        let is_aside = route.is_aside;
        if route.in_flight == 0 {
            self.routes.remove(&id);
        }
        is_aside
    }

    /// Sets aside the stuck routes, other than the one that a request has just come for. Returns how
    /// many requests they hold, of `in_flight`.
    pub fn set_aside(&mut self, arriving: u32, in_flight: u64, now: Moment) -> u64 {
        let is_alone = self.routes.len() == 1 && self.routes.contains_key(&arriving);
        if now < self.next_look || in_flight < LEAST_STUCK || is_alone {
            return 0;
        }
        self.next_look = now + LOOK_EVERY;
        let stuck = self.routes.iter_mut().filter(|(id, route)| {
            **id != arriving
                && !route.is_aside
                && route.unanswered >= LEAST_STUCK.max(in_flight / LEAST_SHARE)
                && now - route.silent_since >= STUCK_AFTER.max(route.latency * STUCK_AFTER_ANSWERS)
        });
        stuck
            .map(|(_, route)| {
                route.is_aside = true;
                route.in_flight
            })
            .sum()
    }
}
