//! Carries the lines' syncs to a ledger and back, as a real driver does, with delays and failures.

use fastrand::Rng;
use paceline_core::Member;
use paceline_core::Moment;
use paceline_core::fleet::{LEAST_SYNC_GAP, Ledger, Reply, Request, SYNC_EVERY};

use crate::agenda::{Agenda, Event};
use crate::record::LedgerWork;
use crate::scenario::Sharing;
use crate::strategy::SimLine;

/// The gap between syncs varies by this share, either way.
const GAP_SPREAD: f64 = 0.1;
/// The ledger's clock is nowhere near the members'.
const LEDGER_EPOCH_MS: u64 = 1_800_000_000_000;

enum Stage {
    /// Until its next sync.
    Resting(f64),
    Asking(Request),
    Answered(Option<Reply>),
    Dead,
}

struct Driver {
    member: Member,
    stage: Stage,
    last_sync: f64,
    has_news: bool,
}

pub(crate) struct Fleet<'a> {
    sharing: &'a Sharing,
    lines: &'a [SimLine],
    drivers: Vec<Driver>,
    ledger: Ledger,
    rng: Rng,
    pub work: LedgerWork,
}

impl<'a> Fleet<'a> {
    pub fn new(sharing: &'a Sharing, lines: &'a [SimLine], agenda: &Agenda, seed: u64) -> Self {
        let join = |(client, line): (usize, &SimLine)| Driver {
            member: Member::join(&line.core, "api", client as u64, agenda.news_waker(client), line),
            stage: Stage::Resting(f64::INFINITY),
            last_sync: f64::NEG_INFINITY,
            has_news: false,
        };
        Self {
            sharing,
            lines,
            drivers: lines.iter().enumerate().map(join).collect(),
            ledger: Ledger::default(),
            rng: Rng::with_seed(seed.rotate_left(24)),
            work: LedgerWork::default(),
        }
    }

    pub fn kill(&mut self, client: usize) {
        self.drivers[client].stage = Stage::Dead;
    }

    pub fn on_news(&mut self, client: usize, now: f64, agenda: &mut Agenda) {
        let driver = &mut self.drivers[client];
        driver.has_news = true;
        let soonest = now.max(driver.last_sync + LEAST_SYNC_GAP.as_secs_f64());
        if matches!(driver.stage, Stage::Resting(until) if soonest < until) {
            driver.stage = Stage::Resting(soonest);
            agenda.book(soonest, Event::Sync(client));
        }
    }

    /// Starts the client's sync, unless news has moved it.
    pub fn start(&mut self, client: usize, now: f64, agenda: &mut Agenda) {
        let (driver, line) = (&mut self.drivers[client], &self.lines[client]);
        if matches!(driver.stage, Stage::Resting(until) if until == now) {
            line.now.set(Moment::ZERO.plus_secs(now));
            driver.stage = Stage::Asking(driver.member.request(&line.core, line));
            (driver.last_sync, driver.has_news) = (now, false);
            agenda.book(now + self.trip(), Event::SyncTrip(client));
        }
    }

    /// The client's request has reached the ledger, or the reply has come back.
    pub fn end_trip(&mut self, client: usize, now: f64, agenda: &mut Agenda) {
        match std::mem::replace(&mut self.drivers[client].stage, Stage::Dead) {
            Stage::Asking(request) => {
                self.drivers[client].stage = Stage::Answered(self.answer(&request, now));
                agenda.book(now + self.trip(), Event::SyncTrip(client));
            }
            Stage::Answered(reply) => {
                let (driver, line) = (&mut self.drivers[client], &self.lines[client]);
                line.now.set(Moment::ZERO.plus_secs(now));
                match reply {
                    Some(reply) => driver.member.apply(&line.core, &reply, line),
                    None => driver.member.lose_contact(&line.core, line),
                }
                let usual =
                    SYNC_EVERY.as_secs_f64() * (1.0 + GAP_SPREAD * (2.0 * self.rng.f64() - 1.0));
                let gap = if driver.has_news { LEAST_SYNC_GAP.as_secs_f64() } else { usual };
                let next = now.max(driver.last_sync + gap);
                driver.stage = Stage::Resting(next);
                agenda.book(next, Event::Sync(client));
            }
            other => self.drivers[client].stage = other,
        }
    }

    fn answer(&mut self, request: &Request, now: f64) -> Option<Reply> {
        if self.sharing.outage.is_some_and(|outage| outage.contains(now)) {
            self.ledger = Ledger::default();
            return None;
        }
        let before = self.ledger.work();
        let reply = self.ledger.sync(request, LEDGER_EPOCH_MS + (now * 1e3) as u64);
        self.work.syncs += 1;
        self.work.steps += self.ledger.work() - before;
        Some(reply)
    }

    /// From none to the whole round trip, as on a busy machine.
    fn trip(&mut self) -> f64 {
        self.sharing.round_trip * self.rng.f64()
    }
}

#[cfg(test)]
mod tests;
