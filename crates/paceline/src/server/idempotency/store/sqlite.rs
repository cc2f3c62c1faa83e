//! Keys in SQLite. One thread makes all changes, and syncs once for all that have queued up.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, TransactionBehavior};
use tokio::sync::oneshot;

use super::{Failure, LEASE_MS, Record, StoreError, Ticket, sqlite_file};

const DEFAULT_MAX_SIZE: u64 = 4 << 30;
/// More than the calls that one layer runs at once, each of which has one change queued at most.
const QUEUE_LIMIT: usize = 16_384;
/// Bounds how long one transaction keeps other processes out.
const BATCH_LIMIT: usize = 512;
/// Longer than the wait for another process's lock, so that only a stalled disk leaves doubt.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// More than a batch can add, so that sweeping keeps up.
const SWEEP_STEP: usize = 1_000;
/// A row with its index entries, rounded up.
const CLAIM_SIZE: u64 = 256;
/// An outcome without a reply is this small at most, and fits in the room of its claim.
const MARK_SIZE: u64 = 3;

#[derive(Debug)]
pub(super) struct Sqlite {
    jobs: SyncSender<Job>,
    max_size: Arc<AtomicU64>,
}

struct Job {
    change: Change,
    done: oneshot::Sender<Result<Effect, StoreError>>,
}

enum Change {
    Claim(Ticket, [u8; 64]),
    Finish(Ticket, Bytes),
    Release(Ticket),
    Renew(Vec<Ticket>),
}

enum Effect {
    Changed(usize),
    Found(Record),
    NoRoom,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        let cannot_open = |error: &dyn std::error::Error| {
            StoreError::refused(format!("cannot use {} as a key store: {error}", path.display()))
        };
        let connection = sqlite_file::open(path).map_err(|error| cannot_open(&*error))?;
        let (jobs, queue) = sync_channel(QUEUE_LIMIT);
        let max_size = Arc::new(AtomicU64::new(DEFAULT_MAX_SIZE));
        let writer = Writer { connection, max_size: max_size.clone(), sweep_at: Instant::now() };
        let named = thread::Builder::new().name("paceline-sqlite".into());
        named.spawn(move || writer.serve(&queue)).map_err(|error| cannot_open(&error))?;
        Ok(Self { jobs, max_size })
    }

    pub fn set_max_size(&self, bytes: u64) {
        self.max_size.store(bytes, Relaxed);
    }

    pub async fn check(&self) -> Result<Vec<String>, StoreError> {
        self.renew(&[]).await.map(|()| Vec::new())
    }

    pub async fn claim(
        &self,
        ticket: Ticket,
        fingerprint: [u8; 64],
    ) -> Result<Option<Record>, StoreError> {
        Ok(match self.submit(Change::Claim(ticket, fingerprint)).await? {
            Effect::Found(record) => Some(record),
            _ => None,
        })
    }

    pub async fn finish(&self, ticket: Ticket, outcome: Bytes) -> Result<(), StoreError> {
        self.submit(Change::Finish(ticket, outcome)).await.map(drop)
    }

    pub async fn release(&self, ticket: Ticket) -> Result<bool, StoreError> {
        Ok(matches!(self.submit(Change::Release(ticket)).await?, Effect::Changed(1)))
    }

    pub async fn renew(&self, tickets: &[Ticket]) -> Result<(), StoreError> {
        self.submit(Change::Renew(tickets.to_vec())).await.map(drop)
    }

    async fn submit(&self, change: Change) -> Result<Effect, StoreError> {
        let (done, result) = oneshot::channel();
        (self.jobs.try_send(Job { change, done }))
            .map_err(|_| StoreError::refused("too many writes are waiting for SQLite"))?;
        match tokio::time::timeout(REPLY_TIMEOUT, result).await {
            Ok(Ok(Ok(Effect::NoRoom))) => {
                Err(StoreError::new(Failure::Full, "the SQLite file has reached its size limit"))
            }
            Ok(Ok(result)) => result,
            _ => Err(StoreError::new(Failure::InDoubt, "SQLite did not finish a write in time")),
        }
    }
}

struct Writer {
    connection: Connection,
    max_size: Arc<AtomicU64>,
    sweep_at: Instant,
}

impl Writer {
    fn serve(mut self, queue: &Receiver<Job>) {
        let mut jobs = Vec::new();
        loop {
            match queue.recv_timeout(self.sweep_at.saturating_duration_since(Instant::now())) {
                Ok(job) => jobs.push(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            jobs.extend(queue.try_iter().take(BATCH_LIMIT - jobs.len()));
            // Whoever timed out either tries again or does not want the change any more.
            jobs.retain(|job| !job.done.is_closed());
            match self.commit(&jobs) {
                Ok(effects) => (jobs.drain(..).zip(effects))
                    .for_each(|(job, effect)| drop(job.done.send(Ok(effect)))),
                Err(error) => {
                    let error = describe(&error);
                    jobs.drain(..).for_each(|job| drop(job.done.send(Err(error.clone()))));
                }
            }
        }
    }

    fn commit(&mut self, jobs: &[Job]) -> rusqlite::Result<Vec<Effect>> {
        let started = Instant::now();
        let is_sweep_due = started >= self.sweep_at;
        if is_sweep_due {
            self.sweep_at = started + SWEEP_EVERY;
        }
        let transaction =
            self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut batch = Batch {
            connection: &transaction,
            now: since_epoch.as_millis() as i64,
            size: 0,
            max_size: self.max_size.load(Relaxed),
        };
        if is_sweep_due && batch.sweep()? == SWEEP_STEP {
            self.sweep_at = started;
        }
        batch.measure()?;
        let effects = jobs.iter().map(|job| batch.apply(&job.change)).collect::<Result<_, _>>()?;
        transaction.commit()?;
        Ok(effects)
    }
}

fn describe(error: &rusqlite::Error) -> StoreError {
    let kind = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Failure::Full,
        _ if sqlite_file::is_busy(error) => Failure::Refused,
        _ => Failure::InDoubt,
    };
    StoreError::new(kind, format!("SQLite: {error}"))
}

struct Batch<'a> {
    connection: &'a Connection,
    /// Milliseconds since the Unix epoch.
    now: i64,
    size: u64,
    max_size: u64,
}

impl Batch<'_> {
    fn apply(&mut self, change: &Change) -> rusqlite::Result<Effect> {
        match change {
            Change::Claim(ticket, fingerprint) => self.claim(ticket, fingerprint),
            Change::Finish(ticket, outcome) => self.finish(ticket, outcome),
            Change::Release(ticket) => {
                let delete = "DELETE FROM keys WHERE id = ? AND owner = ?";
                self.execute(delete, (ticket.id, ticket.owner)).map(Effect::Changed)
            }
            Change::Renew(tickets) => {
                let renewed = tickets.iter().map(|ticket| self.renew(ticket));
                renewed.sum::<Result<_, _>>().map(Effect::Changed)
            }
        }
    }

    fn claim(&mut self, ticket: &Ticket, fingerprint: &[u8; 64]) -> rusqlite::Result<Effect> {
        let select = "SELECT fingerprint, id != ?1, lease_until > ?3, outcome FROM keys
            WHERE id IN (?1, ?2) AND expires_at > ?3";
        let ids = (ticket.id, ticket.format_1_id, self.now);
        let found = self.connection.prepare_cached(select)?.query_row(ids, |row| {
            let (fingerprint, is_format_1, is_leased) = (row.get(0)?, row.get(1)?, row.get(2)?);
            let outcome = row.get::<_, Option<Vec<u8>>>(3)?.map(Bytes::from);
            Ok(Record { fingerprint, is_format_1, is_leased, outcome })
        });
        if let Some(record) = found.optional()? {
            return Ok(Effect::Found(record));
        }
        if self.size + CLAIM_SIZE > self.max_size - self.max_size / 8 {
            return Ok(Effect::NoRoom);
        }
        self.size += CLAIM_SIZE;
        let insert = "INSERT OR REPLACE INTO keys VALUES (?, ?, ?, ?, ?, NULL)";
        let (lease_until, expires_at) = (self.now + LEASE_MS, self.now + ticket.running_ttl_ms());
        self.execute(insert, (ticket.id, fingerprint, ticket.owner, lease_until, expires_at))
            .map(Effect::Changed)
    }

    fn finish(&mut self, ticket: &Ticket, outcome: &[u8]) -> rusqlite::Result<Effect> {
        let size = outcome.len() as u64;
        if size > MARK_SIZE && self.size + size > self.max_size {
            return Ok(Effect::NoRoom);
        }
        self.size += size;
        let update = "UPDATE keys SET outcome = ?, expires_at = ?
            WHERE id = ? AND owner = ? AND outcome IS NULL";
        self.execute(update, (outcome, self.now + ticket.ttl_ms, ticket.id, ticket.owner))
            .map(Effect::Changed)
    }

    fn renew(&self, ticket: &Ticket) -> rusqlite::Result<usize> {
        let update = "UPDATE keys SET lease_until = ?, expires_at = ?
            WHERE id = ? AND owner = ? AND outcome IS NULL";
        let (lease_until, expires_at) = (self.now + LEASE_MS, self.now + ticket.running_ttl_ms());
        self.execute(update, (lease_until, expires_at, ticket.id, ticket.owner))
    }

    fn sweep(&self) -> rusqlite::Result<usize> {
        let delete = "DELETE FROM keys
            WHERE rowid IN (SELECT rowid FROM keys WHERE expires_at <= ? LIMIT ?)";
        self.execute(delete, (self.now, SWEEP_STEP as i64))
    }

    /// Free pages do not count, since they are used again before the file grows.
    fn measure(&mut self) -> rusqlite::Result<()> {
        let read = |pragma| {
            self.connection.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u32>(0))
        };
        let pages = read("PRAGMA page_count")?.saturating_sub(read("PRAGMA freelist_count")?);
        self.size = u64::from(pages) * u64::from(read("PRAGMA page_size")?);
        Ok(())
    }

    fn execute(&self, statement: &str, values: impl Params) -> rusqlite::Result<usize> {
        self.connection.prepare_cached(statement)?.execute(values)
    }
}
