//! A server's shares of quotas that hold across a fleet.
//!
//! A share scales a bucket's rate and burst. Spent tokens stay spent when it changes, so what
//! servers let through before they knew of each other is paid back.

use std::time::Duration;

use super::meter::Meter;
use super::table::Map;
use super::{MILLISECOND, Quotas, SECOND};
use crate::fleet::{Claim, Grant, MOST_CLAIMS, Reply, Request, Share, pool_id};
use crate::types::Moment;

/// Clients whose requests are counted, to find the busy ones: about 1 MB.
const MOST_WATCHED: usize = 8_192;
/// Clients whose quota is shared, the busiest first. Claims take turns, and each of this many is
/// renewed well within its lease.
const MOST_SHARED: usize = 256;
/// A new claim waits behind those that were last renewed this long ago.
const RENEW_FIRST: u64 = 750 * MILLISECOND;
/// Use is averaged over this many intervals, and at least a second.
const WINDOW_INTERVALS: u64 = 10;
/// One request alone never makes a client busy.
const LEAST_BUSY: f64 = 1.5;
/// A client whose count has faded below this is forgotten.
const COLD: f64 = 0.25;
/// For this long after its first grant, a share also prices what was taken before it. By then
/// every server that the client uses has made its claim.
const PROBATION: u64 = SECOND;

/// The requests that one server has seen for one quota.
#[derive(Clone, Copy, Debug, Default)]
struct Admissions {
    admitted: u64,
    /// The count and the time from which an overshoot is reckoned.
    baseline: (u64, u64),
}

/// One server's part of one quota.
#[derive(Debug)]
struct Part {
    share: Share,
    whole: Meter,
    /// `whole`, scaled to the part.
    meter: Meter,
    first_granted: Option<u64>,
    renewed: Option<u64>,
}

#[derive(Debug, Default)]
struct Watched {
    /// Its requests, fading over the window.
    heat: f64,
    admissions: Admissions,
    /// Only a busy client has one.
    part: Option<Box<Part>>,
    is_ranked: bool,
}

#[derive(Debug)]
pub(super) struct Sharing {
    upstream: String,
    member: u64,
    /// The servers that share these quotas, this one included.
    pub servers: u64,
    total: Option<Part>,
    total_admissions: Admissions,
    /// Out of touch with the fleet, an even part for each client that has no share.
    even_part: Option<Meter>,
    clients: Map<Watched>,
    /// The heat at which a client needs a claim.
    busy: f64,
    cooled_at: u64,
    /// Whose claims the latest request made, after the overall one.
    asked: Vec<u64>,
}

fn window(meter: &Meter) -> u64 {
    SECOND.max(meter.interval.saturating_mul(WINDOW_INTERVALS))
}

/// Half of what one of `servers` sees of a client that spreads its whole quota evenly.
fn busy_heat(meter: &Meter, servers: u64) -> f64 {
    let quota = window(meter).min(meter.refill()) as f64 / meter.interval as f64;
    LEAST_BUSY.max(quota / (2 * servers) as f64)
}

impl Part {
    /// The whole quota, until the fleet says otherwise.
    fn new(pool: u64, whole: Meter, admissions: Admissions) -> Self {
        let share = Share::new(pool);
        let mut part = Self { share, whole, meter: whole, first_granted: None, renewed: None };
        part.claim(admissions.baseline.0, 0, admissions.baseline.1);
        part
    }

    fn claim(&mut self, admitted: u64, backlog: usize, now: u64) -> Claim {
        // A share averages over a second, so it is given a clock on which that is the window.
        let window = window(&self.whole) as f64;
        let now = Moment::ZERO + Duration::from_secs_f64(now as f64 / window);
        self.share.claim(window / self.whole.interval as f64, admitted as f64, backlog as f64, now)
    }

    /// Takes a grant, or the lack of one, and returns when the bucket is now full.
    fn settle(
        &mut self,
        grant: Option<&Grant>,
        admissions: Admissions,
        full_at: u64,
        now: u64,
    ) -> u64 {
        let fraction = match (grant, self.first_granted) {
            (Some(grant), _) => {
                self.share.grant(grant);
                let even = 1.0 / grant.notice.members.max(1) as f64;
                self.first_granted.get_or_insert(now);
                // Quotas promised from a tiny share would be far too late. Use beyond the lease
                // shows in the next claim, and so comes out of the other servers' shares.
                self.share.fraction().max(even)
            }
            (None, Some(_)) => {
                self.share.lose_contact();
                self.share.fraction()
            }
            (None, None) => return full_at,
        };
        let full_at = self.rescale(self.whole.scaled(fraction), full_at, now);
        if grant.is_none() || self.first_granted.is_some_and(|at| at + PROBATION < now) {
            return full_at;
        }
        let (admitted, since) = admissions.baseline;
        full_at.max(since + self.meter.time_for((admissions.admitted - admitted) as f64))
    }

    fn rescale(&mut self, meter: Meter, full_at: u64, now: u64) -> u64 {
        let old = std::mem::replace(&mut self.meter, meter);
        if full_at <= now || old.interval == meter.interval {
            return full_at;
        }
        now + meter.time_for((full_at - now) as f64 / old.interval as f64)
    }
}

impl Sharing {
    /// The meter of a client whose quota is shared.
    #[inline]
    pub fn meter_of(&self, client: u64) -> Option<&Meter> {
        let part = self.clients.get(&client).and_then(|watched| watched.part.as_ref());
        let granted = part.filter(|part| part.first_granted.is_some());
        granted.map(|part| &part.meter).or(self.even_part.as_ref())
    }

    #[inline]
    pub fn note_admission(&mut self, client: u64) {
        self.total_admissions.admitted += 1;
        if let Some(watched) = self.clients.get_mut(&client) {
            watched.admissions.admitted += 1;
        }
    }

    pub fn note_refund(&mut self, client: u64) {
        let watched = self.clients.get_mut(&client).map(|watched| &mut watched.admissions);
        for admissions in watched.into_iter().chain([&mut self.total_admissions]) {
            admissions.admitted = admissions.admitted.saturating_sub(1).max(admissions.baseline.0);
        }
    }

    /// Fades all counts, ranks the busy clients, and makes room for new ones.
    fn cool(&mut self, whole: &Meter, now: u64) {
        let fade = (-((now - self.cooled_at) as f64) / window(whole) as f64).exp();
        self.cooled_at = now;
        let mut ranking = Vec::with_capacity(self.clients.len());
        for (&client, watched) in &mut self.clients {
            watched.heat *= fade;
            watched.is_ranked = false;
            if watched.part.as_ref().is_none_or(|part| part.first_granted.is_none()) {
                watched.admissions.move_on(now);
            }
            ranking.push((watched.part.is_some(), watched.heat, client));
        }
        let hotter =
            |a: &(bool, f64, u64), b: &(bool, f64, u64)| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1));
        if ranking.len() > MOST_WATCHED / 2 {
            let (_, _, coolest) = ranking.select_nth_unstable_by(MOST_WATCHED / 2, hotter);
            coolest.iter().for_each(|(.., client)| drop(self.clients.remove(client)));
        }
        if ranking.len() > MOST_SHARED {
            ranking.select_nth_unstable_by(MOST_SHARED, hotter);
        }
        for (.., client) in ranking.iter().take(MOST_SHARED) {
            self.clients.entry(*client).and_modify(|watched| watched.is_ranked = true);
        }
    }
}

impl Admissions {
    /// Before a first grant, an overshoot is reckoned over a short time only.
    fn move_on(&mut self, now: u64) {
        if self.baseline.1 + PROBATION < now {
            self.baseline = (self.admitted, now);
        }
    }
}

/// The fleet's side of the quotas. Each [`Quotas::request`] is followed by a [`Quotas::settle`].
impl Quotas {
    /// Shares the quotas with all that give the same `upstream` name. `member` is random.
    /// Joining again changes nothing.
    pub fn join(&mut self, upstream: &str, member: u64, Moment(now): Moment) {
        let admissions = Admissions { admitted: 0, baseline: (0, now) };
        let sharing = Sharing {
            upstream: upstream.to_owned(),
            member,
            servers: 1,
            total: self
                .total
                .map(|whole| Part::new(pool_id(upstream, "total", 0), whole, admissions)),
            total_admissions: admissions,
            even_part: None,
            clients: Map::default(),
            busy: self.per_client.map_or(0.0, |meter| busy_heat(&meter, 1)),
            cooled_at: now,
            asked: Vec::new(),
        };
        self.sharing.get_or_insert(Box::new(sharing));
    }

    /// Counts a request before it is decided. When its client turns out busy, `name` is asked for
    /// a hash of it that is the same on every server.
    #[inline]
    pub fn meet(&mut self, client: u64, Moment(now): Moment, name: impl FnOnce() -> u64) {
        let Some((sharing, whole)) = self.sharing.as_mut().zip(self.per_client.as_ref()) else {
            return;
        };
        if sharing.clients.len() >= MOST_WATCHED && !sharing.clients.contains_key(&client) {
            return;
        }
        let admissions = Admissions { admitted: 0, baseline: (0, now) };
        let watched = sharing.clients.entry(client);
        let watched = watched.or_insert_with(|| Watched { admissions, ..Watched::default() });
        watched.heat += 1.0;
        if watched.part.is_none() && watched.heat >= sharing.busy {
            let pool = pool_id(&sharing.upstream, "client", name());
            watched.part = Some(Box::new(Part::new(pool, *whole, watched.admissions)));
        }
    }

    /// What to tell the ledger now. It is empty before [`Quotas::join`].
    pub fn request(&mut self, is_leaving: bool, Moment(now): Moment) -> Request {
        self.promises.expire(now);
        let Self { sharing: Some(sharing), promises, buckets, .. } = self else {
            return Request::default();
        };
        let (admitted, backlog) = (sharing.total_admissions.admitted, promises.overall.turns.len());
        let mut claims = vec![match &mut sharing.total {
            Some(part) => part.claim(admitted, backlog, now),
            // It only counts the servers.
            None => Claim { pool: pool_id(&sharing.upstream, "total", 0), ..Claim::default() },
        }];
        if sharing.total.as_ref().is_some_and(|part| part.first_granted.is_none()) {
            sharing.total_admissions.move_on(now);
        }
        if let Some(whole) = &self.per_client {
            sharing.cool(whole, now);
        }

        let is_idle = |client| buckets.full_at(client) <= now && promises.book_of(client).is_none();
        let mut due = Vec::new();
        let busy = sharing.busy;
        sharing.clients.retain(|&client, watched| {
            if watched.heat < busy / 2.0 && watched.part.is_some() && is_idle(client) {
                watched.part = None;
            }
            if let Some(part) = watched.part.as_ref().filter(|_| watched.is_ranked) {
                let renewed = part.renewed.unwrap_or(now.saturating_sub(RENEW_FIRST));
                due.push((renewed, std::cmp::Reverse(watched.heat as u64), client));
            }
            watched.part.is_some() || watched.heat >= COLD
        });
        due.sort_unstable();
        sharing.asked = due.into_iter().take(MOST_CLAIMS - 1).map(|(.., client)| client).collect();
        claims.extend(sharing.asked.iter().filter_map(|&client| {
            let watched = sharing.clients.get_mut(&client)?;
            let part = watched.part.as_mut()?;
            part.renewed = Some(now);
            let backlog = promises.book_of(client).map_or(0, |book| book.turns.len());
            Some(part.claim(watched.admissions.admitted, backlog, now))
        }));
        claims.iter_mut().for_each(|claim| claim.is_leaving = is_leaving);
        let upstream = pool_id(&sharing.upstream, "quotas", 0);
        Request { member: sharing.member, upstream, cursor: 0, claims }
    }

    /// Takes the answer to the latest request. Without one, the last shares stand.
    pub fn settle(&mut self, reply: Option<&Reply>, Moment(now): Moment) {
        let Some(sharing) = &mut self.sharing else { return };
        let mut grants = reply.iter().flat_map(|reply| &reply.grants);
        let overall = grants.next();
        sharing.servers = overall.map_or(sharing.servers, |grant| grant.notice.members.max(1));
        if let Some(part) = &mut sharing.total {
            self.total_full_at =
                part.settle(overall, sharing.total_admissions, self.total_full_at, now);
            self.total = Some(part.meter);
        }
        let Some(whole) = &self.per_client else { return };
        sharing.busy = busy_heat(whole, sharing.servers);
        sharing.even_part = reply.is_none().then(|| whole.scaled(1.0 / sharing.servers as f64));
        for client in std::mem::take(&mut sharing.asked) {
            let grant = grants.next();
            let Some(Watched { part: Some(part), admissions, .. }) =
                sharing.clients.get_mut(&client)
            else {
                continue;
            };
            let full_at = part.settle(grant, *admissions, self.buckets.full_at(client), now);
            if full_at > now {
                self.buckets.set(client, full_at, |&other| whole.is_rested(other, now));
            }
        }
    }
}
