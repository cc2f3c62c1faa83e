//! The fleet's store, in memory. A real store must answer as this does.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::protocol::*;

/// Leases, waits and notes. The work of a sync depends on its claims alone.
///
/// A real store may drop a pool once its leases, its wait and its note have all run out.
#[derive(Debug, Default)]
pub struct Ledger {
    pools: HashMap<u64, Pool>,
    lists: HashMap<u64, List>,
    work: u64,
}

#[derive(Debug, Default)]
struct Pool {
    leases: HashMap<u64, Lease>,
    /// Each lease's end and member.
    expiries: BTreeSet<(u64, u64)>,
    leased: u64,
    /// The summed demand of members that are not hungry.
    modest: u64,
    hungry: u64,
    totals: Counters,
    recovers_until: u64,
    wait_until: u64,
    note: Note,
    note_until: u64,
    relist_at: u64,
}

#[derive(Clone, Copy, Debug)]
struct Lease {
    until: u64,
    share: u64,
    /// Zero for a hungry member.
    modest: u64,
    /// One or zero.
    hungry: u64,
    counters: Counters,
}

/// A sorted set of pools, scored by when they were listed.
#[derive(Debug, Default)]
struct List {
    by_score: BTreeMap<u64, u64>,
    scores: HashMap<u64, u64>,
}

impl Ledger {
    /// Carries out one request, atomically, at the store's time.
    pub fn sync(&mut self, request: &Request, now_ms: u64) -> Reply {
        let list = self.lists.entry(request.upstream).or_default();
        let mut reply = Reply { now_ms, cursor: request.cursor, ..Reply::default() };
        for claim in request.claims.iter().take(MOST_CLAIMS) {
            let pool = self.pools.entry(claim.pool).or_default();
            self.work += 1 + pool.expire(now_ms);
            let share = pool.lease(request.member, claim, now_ms);
            if pool.record(claim, now_ms) {
                list.add(claim.pool, now_ms);
            }
            let notice = pool.notice(claim.pool, now_ms);
            reply.grants.push(Grant { share, hungry: pool.hungry, totals: pool.totals, notice });
        }
        for (&score, &id) in list.by_score.range(request.cursor + 1..).take(MOST_CLAIMS) {
            self.work += 1;
            reply.cursor = score;
            let notice = self.pools.get(&id).map(|pool| pool.notice(id, now_ms));
            reply.notices.extend(notice.filter(|it| it.wait_ms > 0 || it.note.version > 0));
        }
        reply
    }

    /// The claims, lapsed leases and list entries handled so far.
    pub fn work(&self) -> u64 {
        self.work
    }
}

impl Pool {
    fn expire(&mut self, now: u64) -> u64 {
        let lapsed = self.expiries.range(..=(now, u64::MAX)).take(MOST_EXPIRED);
        let lapsed: Vec<u64> = lapsed.map(|&(_, member)| member).collect();
        for &member in &lapsed {
            self.release(member);
        }
        lapsed.len() as u64
    }

    fn release(&mut self, member: u64) -> Option<Lease> {
        let lease = self.leases.remove(&member)?;
        self.expiries.remove(&(lease.until, member));
        self.leased -= lease.share;
        self.modest -= lease.modest;
        self.hungry -= lease.hungry;
        Some(lease)
    }

    /// Each claim moves the pool a step toward max-min fairness, from running sums alone.
    fn lease(&mut self, member: u64, claim: &Claim, now: u64) -> u64 {
        if self.leases.is_empty() && claim.held > 0 {
            self.recovers_until = now + RECOVERY_MS;
        }
        let mut counters = claim.counters;
        if let Some(old) = self.release(member) {
            for (index, total) in self.totals.iter_mut().enumerate() {
                counters[index] = counters[index].max(old.counters[index]);
                *total += counters[index] - old.counters[index];
            }
        }
        if claim.is_leaving {
            return 0;
        }
        let members = self.leases.len() as u64 + 1;
        let left = WHOLE.saturating_sub(self.modest);
        let level = (left / (self.hungry + 1)).max(WHOLE / members);
        let (modest, hungry, fair) = if claim.demand >= level {
            (0, 1, level)
        } else if self.hungry > 0 {
            (claim.demand, 0, claim.demand)
        } else {
            // What nobody asks for is spread evenly, to be at hand when demand rises.
            (claim.demand, 0, claim.demand + left.saturating_sub(claim.demand) / members)
        };
        let mut share = fair.min(WHOLE - self.leased);
        if now < self.recovers_until {
            share = share.min(claim.held);
        }
        let until = now + LEASE_MS;
        self.leases.insert(member, Lease { until, share, modest, hungry, counters });
        self.expiries.insert((until, member));
        self.leased += share;
        self.modest += modest;
        self.hungry += hungry;
        share
    }

    /// Takes the claim's wait and note, and says whether to list the pool anew.
    fn record(&mut self, claim: &Claim, now: u64) -> bool {
        let mut is_news = false;
        let wait_until = now + claim.wait_ms.min(LONGEST_WAIT_MS);
        if claim.wait_ms > 0 && wait_until > self.wait_until {
            self.wait_until = wait_until;
            is_news = true;
        }
        if now >= self.note_until {
            self.note = Note::default();
        }
        if let Some(note) = claim.note.as_ref().filter(|note| note.version == self.note.version) {
            is_news |= note.version == 0 || now >= self.relist_at;
            self.note = Note { version: note.version + 1, bytes: note.bytes.clone() };
            self.note_until = now + NOTE_LIFE_MS;
        }
        if is_news {
            self.relist_at = now + RELIST_MS;
        }
        is_news
    }

    fn notice(&self, pool: u64, now: u64) -> Notice {
        Notice {
            pool,
            members: self.leases.len() as u64,
            wait_ms: self.wait_until.saturating_sub(now),
            note: if now < self.note_until { self.note.clone() } else { Note::default() },
        }
    }
}

impl List {
    /// Scores follow the clock, so that cursors stay good when a store restarts empty.
    fn add(&mut self, pool: u64, now: u64) {
        let score = now.max(self.by_score.last_key_value().map_or(0, |(&last, _)| last) + 1);
        if let Some(old) = self.scores.insert(pool, score) {
            self.by_score.remove(&old);
        }
        self.by_score.insert(score, pool);
        if self.by_score.len() > MOST_LISTED
            && let Some((_, oldest)) = self.by_score.pop_first()
        {
            self.scores.remove(&oldest);
        }
    }
}
