//! Keys in Redis: one hash for each, changed only by scripts that are safe to run twice.

use std::sync::LazyLock;

use bytes::Bytes;
use redis::{FromRedisValue, InfoDict, Script, ScriptInvocation};

use super::{Failure, LEASE_MS, Record, StoreError, Ticket};
use crate::redis::{Error, ErrorKind, Link};

const PREFIX: &str = "paceline:idempotency:v2:";
const FORMAT_1_PREFIX: &str = "paceline:idempotency:v1:";

/// With these, a write is on disk before its reply, even while Redis saves in the background.
const SYNC_SETTINGS: [(&str, &str); 2] =
    [("appendfsync", "always"), ("no-appendfsync-on-rewrite", "no")];

/// Leases run on the server's clock, so the gateways' clocks need not agree.
const NOW: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)";

// A gateway that knows only format 1 may share the server during an upgrade. So a claim also
// leaves a mark with no fingerprint where that one would look, which it takes for another's key.
static CLAIM: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "{NOW}
        local owner, fingerprint, lease, ttl = unpack(ARGV)
        local found
        for i, key in ipairs(KEYS) do
            found = redis.call('HMGET', key, 'owner', 'fingerprint', 'lease_until', 'outcome')
            if found[1] and found[1] ~= owner and found[2] ~= '' then
                return {{found[2], i - 1, tonumber(found[3]) > now and 1 or 0, found[4]}}
            end
        end
        redis.call('HSET', KEYS[1],
            'owner', owner, 'fingerprint', fingerprint, 'lease_until', now + lease)
        redis.call('PEXPIRE', KEYS[1], ttl)
        if not found[1] then
            redis.call('HSET', KEYS[2], 'owner', owner, 'fingerprint', '', 'lease_until', 0)
            redis.call('PEXPIRE', KEYS[2], ttl)
        end
        return false"
    ))
});

// In the next two, PEXPIRE comes first: a full server allows it, and lets a script that has
// written go on. So a claim that was made can always be renewed and finished.
static FINISH: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local owner, outcome, ttl = unpack(ARGV)
        if redis.call('HGET', KEYS[1], 'owner') == owner then
            redis.call('PEXPIRE', KEYS[1], ttl)
            redis.call('HSETNX', KEYS[1], 'outcome', outcome)
        end",
    )
});

static RENEW: LazyLock<Script> = LazyLock::new(|| {
    Script::new(&format!(
        "{NOW}
        for i, key in ipairs(KEYS) do
            if redis.call('HGET', key, 'owner') == ARGV[2 * i]
                and redis.call('HEXISTS', key, 'outcome') == 0 then
                redis.call('PEXPIRE', key, ARGV[2 * i + 1])
                redis.call('HSET', key, 'lease_until', now + ARGV[1])
            end
        end"
    ))
});

static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return 0 end
        if redis.call('HGET', KEYS[2], 'owner') == ARGV[1] then redis.call('DEL', KEYS[2]) end
        return redis.call('DEL', KEYS[1])",
    )
});

/// The fields of a [`Record`].
type Found = (Vec<u8>, bool, bool, Option<Vec<u8>>);

#[derive(Debug)]
pub(super) struct Redis(Link);

impl Redis {
    pub fn new(url: &str) -> Result<Self, StoreError> {
        Ok(Self(Link::new(url)?))
    }

    /// The server's own `maxmemory` is the bound.
    pub fn set_max_size(&self, _: u64) {}

    pub async fn claim(
        &self,
        ticket: Ticket,
        fingerprint: [u8; 64],
    ) -> Result<Option<Record>, StoreError> {
        let mut call = CLAIM.key(both_keys(&ticket));
        call.arg(&ticket.owner[..]).arg(&fingerprint[..]);
        call.arg(LEASE_MS).arg(ticket.running_ttl_ms());
        let found: Option<Found> = self.invoke(&call).await?;
        Ok(found.map(|(fingerprint, is_format_1, is_leased, outcome)| Record {
            fingerprint,
            is_format_1,
            is_leased,
            outcome: outcome.map(Bytes::from),
        }))
    }

    pub async fn finish(&self, ticket: Ticket, outcome: Bytes) -> Result<(), StoreError> {
        let mut call = FINISH.key(key(&ticket));
        call.arg(&ticket.owner[..]).arg(&outcome[..]).arg(ticket.ttl_ms);
        self.invoke(&call).await
    }

    pub async fn release(&self, ticket: Ticket) -> Result<bool, StoreError> {
        self.invoke(RELEASE.key(both_keys(&ticket)).arg(&ticket.owner[..])).await
    }

    pub async fn renew(&self, tickets: &[Ticket]) -> Result<(), StoreError> {
        let mut call = RENEW.arg(LEASE_MS);
        for ticket in tickets {
            call.key(key(ticket)).arg(&ticket.owner[..]).arg(ticket.running_ttl_ms());
        }
        self.invoke(&call).await
    }

    pub async fn check(&self) -> Result<Vec<String>, StoreError> {
        self.renew(&[]).await?;
        let link = &self.0;
        let Ok(info) = self.query::<InfoDict>(&["INFO"]).await else {
            return Ok(vec![format!(
                "{link} does not answer INFO; make sure that it has appendonly yes, appendfsync \
                 always and maxmemory-policy noeviction"
            )]);
        };
        let differs = |name, wanted| info.get::<String>(name).is_some_and(|value| value != wanted);
        let unusable = |why| Err(StoreError::refused(format!("{link} {why}")));
        if differs("cluster_enabled", "0") {
            return unusable("is part of a cluster, which is not supported");
        }
        if differs("role", "master") {
            return unusable("is a replica; give the address of its primary");
        }
        let mut warnings = Vec::new();
        let mut warn = |why| warnings.push(format!("{link} {why}"));
        if differs("maxmemory_policy", "noeviction") {
            let why =
                "may evict keys, so a request could run twice; set maxmemory-policy noeviction";
            if differs("maxmemory", "0") {
                return unusable(why);
            }
            warn(why);
        }
        if differs("aof_enabled", "1") {
            warn("forgets keys when it restarts; set appendonly yes and appendfsync always");
        } else {
            for (name, wanted) in SYNC_SETTINGS {
                let why = match self.query::<(String, String)>(&["CONFIG", "GET", name]).await {
                    Ok((_, value)) if value == wanted => continue,
                    Ok(_) => "can lose its newest keys in a crash; set",
                    Err(_) => "does not answer CONFIG; make sure that it has",
                };
                warnings.push(format!("{link} {why} {name} {wanted}"));
            }
        }
        Ok(warnings)
    }

    /// Loads the script again whenever the server has forgotten it.
    async fn invoke<T: FromRedisValue>(
        &self,
        call: &ScriptInvocation<'_>,
    ) -> Result<T, StoreError> {
        let invoke = |mut connection| async move { call.invoke_async(&mut connection).await };
        Ok(self.0.run(invoke).await?)
    }

    async fn query<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, Error> {
        let command = &redis::Cmd::new().arg(words).clone();
        self.0.run(|mut connection| async move { command.query_async(&mut connection).await }).await
    }
}

fn key(ticket: &Ticket) -> String {
    format!("{PREFIX}{:x}", Bytes::copy_from_slice(&ticket.id))
}

fn both_keys(ticket: &Ticket) -> Vec<String> {
    vec![key(ticket), format!("{FORMAT_1_PREFIX}{:x}", Bytes::copy_from_slice(&ticket.format_1_id))]
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::NotApplied => Failure::Refused,
            ErrorKind::OutOfMemory => Failure::Full,
            ErrorKind::InDoubt => Failure::InDoubt,
        };
        Self::new(kind, error.to_string())
    }
}
