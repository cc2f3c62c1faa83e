//! The background task: one sync after another, until the member leaves.

use std::sync::Arc;
use std::time::Duration;

use paceline_core::fleet::{LEAST_SYNC_GAP, Request, SYNC_EVERY};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::hub::Hub;
use super::seat::Seat;
use super::{FleetError, MemberReport, Role, random_id};

/// Syncs come up to this many milliseconds early, which keeps members out of step.
const JITTER_MS: u64 = 40;

pub(super) async fn run(hub: Arc<Hub>) {
    let mut task = Task { hub: &hub, process: random_id(), seats: Vec::new() };
    while hub.take_arrivals(&mut task.seats) {
        let started = Instant::now();
        hub.note_sync(task.sync().await);
        sleep_until(started + LEAST_SYNC_GAP).await;
        let due = started + SYNC_EVERY - Duration::from_millis(random_id() % JITTER_MS);
        let _ = timeout_at(due, hub.news.0.notified()).await;
    }
    task.leave().await;
    hub.note_left();
}

struct Task<'a> {
    hub: &'a Hub,
    process: u64,
    seats: Vec<Box<dyn Seat>>,
}

impl Task<'_> {
    async fn sync(&mut self) -> Result<(), FleetError> {
        let requests = self.requests(false);
        let mut report = MemberReport::default();
        self.seats.iter().for_each(|seat| seat.describe(&mut report));
        if !report.lines.is_empty() {
            // A server that also calls APIs can back off like any client.
            report.role = Role::Client;
        }
        self.seats.iter_mut().for_each(|seat| seat.amend(&mut report));
        let report = serde_json::to_string(&report).expect("a report is plain data");
        let replies = self.hub.store.sync(self.process, Some(&report), &requests).await;
        for (index, seat) in self.seats.iter_mut().enumerate() {
            seat.settle(replies.as_ref().ok().and_then(|replies| replies.get(index)));
        }
        replies.map(drop)
    }

    async fn leave(mut self) {
        let farewells = self.requests(true);
        // If this fails, the leases expire.
        let _ = self.hub.store.sync(self.process, None, &farewells).await;
        self.seats.iter_mut().for_each(|seat| seat.settle(None));
    }

    /// One for each seat that is still taken.
    fn requests(&mut self, is_leaving: bool) -> Vec<Request> {
        let mut requests = Vec::new();
        self.seats
            .retain_mut(|seat| seat.request(is_leaving).map(|it| requests.push(it)).is_some());
        requests
    }
}
