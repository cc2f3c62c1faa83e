//! Finds the routes that have stopped answering, so that their requests do not crowd out the rest.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::fast::RandomState;

use super::{CALM, INSTANT, LATENCIES, MOST_KEPT, SHORTEST_TIMEOUT};
use crate::limit::concurrency::FEW;
use crate::types::{Moment, family};

/// Fewer requests than this, or than one in [`FEW`] of all, crowd out nobody.
const LEAST_STUCK: u64 = 4;

/// The requests of one route, or of one family of routes.
#[derive(Debug, Default)]
struct Load {
    in_flight: u64,
    unanswered: u64,
    /// Those that have ended in a long wait and no answer, since the last that had one.
    lost: u64,
    last_lost: Moment,
    silent_since: Moment,
    latency: Duration,
    is_stuck: bool,
}

/// The routes that have requests in flight, or have lately lost some.
#[derive(Debug, Default)]
pub(super) struct Routes {
    loads: HashMap<Name, Load, RandomState>,
    stuck: usize,
    next_look: Moment,
    next_look_within: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Name {
    Route(u32),
    Family(u32),
}

fn names(route: u32) -> [Name; 2] {
    [Name::Route(route), Name::Family(family(route))]
}

impl Routes {
    pub fn is_aside(&self, route: u32) -> bool {
        let is_stuck = |name| self.loads.get(name).is_some_and(|load| load.is_stuck);
        self.stuck > 0 && names(route).iter().any(is_stuck)
    }

    /// How many requests are in flight on the routes that are set aside.
    pub fn in_flight_aside(&self) -> u64 {
        let is_aside = |name: &Name| matches!(*name, Name::Route(route) if self.is_aside(route));
        self.loads.iter().filter(|(name, _)| is_aside(name)).map(|(_, load)| load.in_flight).sum()
    }

    pub fn on_admit(&mut self, route: u32, now: Moment) {
        for name in names(route) {
            let load = self.loads.entry(name).or_default();
            if load.unanswered + load.lost == 0 {
                load.silent_since = now;
            }
            load.in_flight += 1;
            load.unanswered += 1;
        }
    }

    /// Returns whether an answer has brought any route back.
    pub fn on_result(
        &mut self,
        route: u32,
        is_answer: bool,
        latency: Duration,
        now: Moment,
    ) -> bool {
        let before = self.stuck;
        for name in names(route) {
            let Some(load) = self.loads.get_mut(&name) else { continue };
            load.unanswered = load.unanswered.saturating_sub(1);
            if is_answer {
                (load.silent_since, load.latency, load.lost) = (now, latency, 0);
                self.stuck -= usize::from(std::mem::take(&mut load.is_stuck));
            } else if latency >= SHORTEST_TIMEOUT {
                (load.lost, load.last_lost) = (load.lost + 1, now);
            }
        }
        self.stuck < before
    }

    /// Returns whether the route had been set aside.
    pub fn on_release(&mut self, route: u32) -> bool {
        let is_aside = self.is_aside(route);
        let has_room = self.loads.len() <= MOST_KEPT;
        for name in names(route) {
            let Entry::Occupied(mut load) = self.loads.entry(name) else { continue };
            load.get_mut().in_flight -= 1;
            if load.get().in_flight == 0 && (load.get().lost == 0 || !has_room) {
                self.stuck -= usize::from(load.remove().is_stuck);
            }
        }
        is_aside
    }

    /// Sets aside the stuck routes, when a request has come for one that is not. Returns whether there
    /// were any. `in_flight` counts the requests that are not yet set aside.
    pub fn set_aside(&mut self, arriving: u32, in_flight: u64, now: Moment) -> bool {
        let is_stuck = |load: &Load| {
            load.unanswered + load.lost >= LEAST_STUCK.max(in_flight / FEW as u64)
                && now - load.silent_since >= (SHORTEST_TIMEOUT * 2).max(load.latency * LATENCIES)
        };
        if now < self.next_look {
            return false;
        }
        let [route, family] = names(arriving);
        let [of_route, of_family] = [route, family].map(|name| self.loads.get(&name));
        if of_route.is_some_and(is_stuck) {
            return false;
        }
        // A stuck family's own requests must not use up the looks that would find it.
        let is_of_stuck_family = of_family.is_some_and(is_stuck);
        if is_of_stuck_family && now < self.next_look_within {
            return false;
        }
        let next =
            if is_of_stuck_family { &mut self.next_look_within } else { &mut self.next_look };
        *next = now + INSTANT;
        // Clients that give up together leave a stuck route empty, so it is remembered for a while.
        self.loads.retain(|_, load| load.in_flight > 0 || now < load.last_lost + CALM * 2);
        let mut is_any_new = false;
        for (_, load) in self.loads.iter_mut().filter(|it| *it.0 != family && is_stuck(it.1)) {
            is_any_new |= !std::mem::replace(&mut load.is_stuck, true);
        }
        self.stuck = self.loads.values().filter(|load| load.is_stuck).count();
        is_any_new
    }
}
