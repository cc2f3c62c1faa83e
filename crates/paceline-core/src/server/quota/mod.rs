//! A server's quotas, which give each refused request its own turn.
//!
//! Every admission takes a token from real buckets, so no promise can exceed a quota. Promises
//! only decide who gets the next token.

mod booking;
mod meter;
mod promises;
mod sharing;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use fastrand::Rng;

use self::meter::{Book, Meter, Turn};
use self::promises::{Claim, Promises};
use self::sharing::Sharing;
use self::table::Buckets;
use crate::types::{Moment, Rate, SettingError};

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;
/// The furthest turn, unless one interval is longer. The OpenAI SDK ignores a longer wait.
const HORIZON: u64 = 60 * SECOND;
/// How long a request whose turn has come may be held for its token. Clients that read the wait
/// in whole seconds return a second's worth at a time.
const MOST_HOLD: u64 = 1_500 * MILLISECOND;
/// Buckets checked for having refilled when counters are read.
const SNAPSHOT_SWEEP: usize = 1_024;

/// What a request says about its own history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// Nothing.
    Unknown,
    /// Its SDK has not sent it before, though a loop around the SDK may have.
    First,
    /// Its SDK has sent it before.
    Retry,
    /// It has a key of its own, so whatever looks the same is the same.
    Keyed,
}

/// A request that could not pass at once.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// A seeded hash of who sent it.
    pub client: u64,
    /// A seeded hash of the client and the request, the same on each attempt.
    pub request: u64,
    /// What it says about its history.
    pub attempt: Attempt,
}

/// Which quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuotaKind {
    /// The one that each client has.
    Client,
    /// The one that all share.
    Total,
}

/// The tighter quota, as a client may be told it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// Which quota that is.
    pub kind: QuotaKind,
    /// Requests that may follow at once.
    pub remaining: u64,
    /// The time until the bucket is full, or for a refusal, until the request should return.
    pub reset: Duration,
    /// How long an admitted request is kept before it is served, as it took one of the last tokens.
    pub delay: Duration,
}

/// What to do with a request.
#[derive(Debug)]
pub enum Decision {
    /// Serve it.
    Admit(Standing),
    /// Keep it until [`Held::until`], then call [`Quotas::resume`]. It may be dropped instead.
    Hold(Held),
    /// Tell it to come back after [`Standing::reset`].
    Refuse(Standing),
}

/// A request whose token is nearly there.
#[derive(Debug)]
pub struct Held {
    /// When to ask again.
    pub until: Moment,
    arrival: Arrival,
    turn: Turn,
    deadline: u64,
    was_refused: bool,
}

/// The counters of a server's quotas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QuotaSnapshot {
    /// Requests let through.
    pub admitted: u64,
    /// Requests refused.
    pub refused: u64,
    /// Refused requests that came back and were let through in their turn.
    pub turns_kept: u64,
    /// Quotas that nobody came for.
    pub turns_lapsed: u64,
    /// Quotas promised and still open.
    pub reservations: u64,
    /// Clients with a bucket of their own. Full buckets are dropped gradually.
    pub clients: u64,
}

impl QuotaSnapshot {
    /// The counters of two quotas that a request must both pass.
    #[doc(hidden)]
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            admitted: self.admitted.max(other.admitted),
            refused: self.refused + other.refused,
            turns_kept: self.turns_kept + other.turns_kept,
            turns_lapsed: self.turns_lapsed + other.turns_lapsed,
            reservations: self.reservations + other.reservations,
            clients: self.clients.max(other.clients),
        }
    }
}

/// One quota as it stands for one client.
#[derive(Clone, Copy)]
struct View<'a> {
    kind: QuotaKind,
    meter: &'a Meter,
    full_at: u64,
    book: Option<&'a Book>,
}

/// A quota for each client, one for all, or both. Time must not go backwards.
#[derive(Debug)]
pub struct Quotas {
    per_client: Option<Meter>,
    /// In a fleet, this server's share of it.
    total: Option<Meter>,
    sharing: Option<Box<Sharing>>,
    buckets: Buckets,
    total_full_at: u64,
    promises: Promises,
    horizon: u64,
    counts: QuotaSnapshot,
    rng: Rng,
}

impl Quotas {
    /// Each quota is a rate and a burst.
    ///
    /// # Errors
    /// There is no quota, or one is out of range.
    pub fn new(
        per_client: Option<(Rate, u32)>,
        total: Option<(Rate, u32)>,
        seed: u64,
    ) -> Result<Self, SettingError> {
        let meter = |quota: Option<_>| quota.map(|(rate, burst)| Meter::new(rate, burst));
        let (per_client, total) = (meter(per_client).transpose()?, meter(total).transpose()?);
        let longest = per_client.iter().chain(&total).map(|meter| meter.interval).max();
        let longest = longest.ok_or_else(|| {
            SettingError::new("rate", "is missing; set a quota for each client, for all, or both")
        })?;
        Ok(Self {
            per_client,
            total,
            sharing: None,
            buckets: Buckets::default(),
            total_full_at: 0,
            promises: Promises::default(),
            // The second leaves room for the margin.
            horizon: if longest < HORIZON { HORIZON } else { longest + SECOND },
            counts: QuotaSnapshot::default(),
            rng: Rng::with_seed(seed),
        })
    }

    /// Admits a request if that needs no look at it. Otherwise call [`Quotas::arrive`].
    pub fn try_admit(&mut self, client: u64, Moment(now): Moment) -> Option<Standing> {
        self.promises.expire(now);
        let passes = self.promises.book_of(client).is_none() && self.has_spare(client, now);
        passes.then(|| self.admit(client, now))
    }

    /// Decides on any request.
    pub fn arrive(&mut self, arrival: Arrival, Moment(now): Moment) -> Decision {
        self.promises.expire(now);
        let held = |turn, was_refused| {
            let (until, deadline) = (Moment(now), now + MOST_HOLD);
            Held { until, arrival, turn, deadline, was_refused }
        };
        let client = arrival.client;
        let mut claim = self.promises.claim(&arrival, now);
        if matches!(claim, Claim::None) && self.sharing.as_ref().is_some_and(|it| it.servers > 1) {
            claim = self.promises.claim_abandoned(&arrival, now);
        }
        match claim {
            Claim::Due(turn) => self.resume(held(turn, true), Moment(now)),
            Claim::Early(at) => self.refuse(client, at, now),
            Claim::None if self.has_spare(client, now) => Decision::Admit(self.admit(client, now)),
            Claim::None => match self.excuse_jitter(&arrival, now) {
                Some(turn) => self.resume(held(turn, false), Moment(now)),
                None => self.promise(&arrival, now),
            },
        }
    }

    /// Decides on a request that was held.
    pub fn resume(&mut self, held: Held, Moment(now): Moment) -> Decision {
        let client = held.arrival.client;
        let ready = self.ready_at(client, now);
        if now < ready && ready <= held.deadline {
            return Decision::Hold(Held { until: Moment(ready), ..held });
        }
        self.promises.keep(held.turn);
        if now < ready {
            return self.promise(&held.arrival, now);
        }
        self.counts.turns_kept += u64::from(held.was_refused);
        Decision::Admit(self.admit(client, now))
    }

    /// Gives back what an admitted request took, as another quota has refused it.
    pub fn refund(&mut self, client: u64) {
        if let Some(interval) = self.meter_of(client).map(|meter| meter.interval) {
            let full_at = self.buckets.full_at(client).saturating_sub(interval);
            self.buckets.set(client, full_at, |_| false);
        }
        let interval = self.total.map_or(0, |meter| meter.interval);
        self.total_full_at = self.total_full_at.saturating_sub(interval);
        if let Some(sharing) = &mut self.sharing {
            sharing.note_refund(client);
        }
        self.counts.admitted -= 1;
    }

    /// The counters.
    pub fn snapshot(&mut self, Moment(now): Moment) -> QuotaSnapshot {
        self.promises.expire(now);
        if let Some(meter) = self.per_client {
            self.buckets.own.sweep(SNAPSHOT_SWEEP, |&full_at| meter.is_rested(full_at, now));
        }
        QuotaSnapshot {
            turns_lapsed: self.promises.lapsed,
            reservations: self.promises.len() as u64,
            clients: self.buckets.own.len() as u64,
            ..self.counts
        }
    }

    #[inline]
    fn meter_of(&self, client: u64) -> Option<&Meter> {
        let whole = self.per_client.as_ref()?;
        self.sharing.as_ref().and_then(|sharing| sharing.meter_of(client)).or(Some(whole))
    }

    #[inline]
    fn views(&self, client: u64) -> impl Iterator<Item = View<'_>> {
        let own = self.meter_of(client).map(|meter| {
            let (full_at, book) = (self.buckets.full_at(client), self.promises.book_of(client));
            View { kind: QuotaKind::Client, meter, full_at, book }
        });
        let total = self.total.as_ref().map(|meter| {
            let book = Some(&self.promises.overall).filter(|book| !book.turns.is_empty());
            View { kind: QuotaKind::Total, meter, full_at: self.total_full_at, book }
        });
        own.into_iter().chain(total)
    }

    fn has_spare(&self, client: u64, now: u64) -> bool {
        self.views(client).all(|view| view.meter.spare(view.full_at, view.book, now) > 0)
    }

    fn ready_at(&self, client: u64, now: u64) -> u64 {
        self.views(client).map(|view| view.meter.ready_at(view.full_at, 0, now)).fold(0, u64::max)
    }

    fn standing(&self, client: u64, now: u64) -> Standing {
        let standings = self.views(client).map(|View { kind, meter, full_at, book }| Standing {
            kind,
            remaining: meter.spare(full_at, book, now),
            reset: Duration::from_nanos(full_at.saturating_sub(now)),
            delay: Duration::ZERO,
        });
        let tightest = standings.min_by_key(|it| (it.remaining, std::cmp::Reverse(it.reset)));
        tightest.expect("`new` requires a quota")
    }

    fn admit(&mut self, client: u64, now: u64) -> Standing {
        let mut leaves_at = now;
        if let Some(sharing) = &mut self.sharing {
            sharing.note_admission(client);
        }
        if let Some(meter) = &self.meter_of(client).copied() {
            let full_at = self.buckets.full_at(client);
            leaves_at = leaves_at.max(meter.leaves_at(full_at));
            if let Some(waiter) = self.promises.waiters.get_mut(&client) {
                waiter.book.note_overflow(meter, full_at, now);
            }
            self.buckets
                .set(client, meter.take(full_at, now), |&other| meter.is_rested(other, now));
        }
        if let Some(meter) = &self.total {
            leaves_at = leaves_at.max(meter.leaves_at(self.total_full_at));
            self.promises.overall.note_overflow(meter, self.total_full_at, now);
            self.total_full_at = meter.take(self.total_full_at, now);
        }
        self.counts.admitted += 1;
        Standing { delay: Duration::from_nanos(leaves_at - now), ..self.standing(client, now) }
    }

    fn refuse(&mut self, client: u64, until: u64, now: u64) -> Decision {
        self.counts.refused += 1;
        let reset = Duration::from_nanos(until.saturating_sub(now));
        Decision::Refuse(Standing { remaining: 0, reset, ..self.standing(client, now) })
    }
}
