//! A fleet's keys in Redis, and the script that keeps them.

#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use paceline_core::fleet::{
    Grant, LEASE_MS, LONGEST_WAIT_MS, MOST_CLAIMS, MOST_EXPIRED, MOST_LISTED, NOTE_LIFE_MS, Note,
    Notice, RECOVERY_MS, RELIST_MS, Reply, Request, WHOLE,
};
use redis::{FromRedisValue, Script, ScriptInvocation, Value};

use super::FleetError;
use crate::redis::Link;

/// Changes with the meaning of any key, so that two versions never misread each other.
const PREFIX: &str = "paceline:fleet:1";
const LONGEST_NAME: usize = 64;

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(&source()));

fn source() -> String {
    let script = include_str!("sync.lua");
    format!(
        "local WHOLE, LEASE_MS, RECOVERY_MS = {WHOLE}, {LEASE_MS}, {RECOVERY_MS} \
         local NOTE_LIFE_MS, RELIST_MS = {NOTE_LIFE_MS}, {RELIST_MS} \
         local LONGEST_WAIT_MS, MOST_CLAIMS = {LONGEST_WAIT_MS}, {MOST_CLAIMS} \
         local MOST_EXPIRED, MOST_LISTED = {MOST_EXPIRED}, {MOST_LISTED} {script}"
    )
}

#[derive(Clone, Debug)]
pub(super) struct Store {
    pub name: Arc<str>,
    pub link: Arc<Link>,
    script: &'static Script,
}

impl Store {
    pub fn new(url: &str, name: &str) -> Result<Self, FleetError> {
        let is_fit = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
        if name.is_empty() || name.len() > LONGEST_NAME || !name.chars().all(is_fit) {
            return Err(FleetError(format!(
                "a fleet's name has 1 to {LONGEST_NAME} letters, digits, dashes, dots and underscores"
            )));
        }
        Ok(Self { name: name.into(), link: Arc::new(Link::new(url)?), script: &SYNC })
    }

    pub fn key(&self, part: &str) -> String {
        format!("{PREFIX}:{{{}}}:{part}", self.name)
    }

    /// One reply for each request. A process without a report is leaving.
    pub async fn sync(
        &self,
        process: u64,
        report: Option<&str>,
        requests: &[Request],
    ) -> Result<Vec<Reply>, FleetError> {
        let mut call = self.script.prepare_invoke();
        call.key(self.key("")).arg(sortable(process)).arg(report.unwrap_or_default());
        requests.iter().for_each(|request| write(&mut call, request));
        let call = &call;
        let values: Vec<Value> =
            self.link.run(|mut link| async move { call.invoke_async(&mut link).await }).await?;
        let replies = Reader(values.into_iter()).replies(requests);
        replies.ok_or_else(|| FleetError(format!("{}: the reply is malformed", self.link)))
    }
}

/// Text that Redis orders as the numbers are ordered.
fn sortable(id: u64) -> String {
    format!("{id:016x}")
}

fn write(call: &mut ScriptInvocation, request: &Request) {
    let claims = request.claims.iter().take(MOST_CLAIMS);
    call.arg(sortable(request.member)).arg(request.upstream).arg(request.cursor).arg(claims.len());
    for claim in claims {
        call.arg(claim.pool).arg(claim.demand).arg(claim.held).arg(&claim.counters[..]);
        call.arg(claim.wait_ms).arg(claim.is_leaving);
        match &claim.note {
            Some(note) => call.arg(note.version).arg(&note.bytes[..]),
            None => call.arg("").arg(""),
        };
    }
}

/// The script's flat answer.
pub(super) struct Reader(pub std::vec::IntoIter<Value>);

impl Reader {
    fn next<T: FromRedisValue>(&mut self) -> Option<T> {
        T::from_redis_value(self.0.next()?).ok()
    }

    pub fn replies(mut self, requests: &[Request]) -> Option<Vec<Reply>> {
        let now_ms = self.next()?;
        requests.iter().map(|request| self.reply(request, now_ms)).collect()
    }

    fn reply(&mut self, request: &Request, now_ms: u64) -> Option<Reply> {
        let claims = request.claims.iter().take(MOST_CLAIMS);
        let grants = claims.map(|_| self.grant()).collect::<Option<_>>()?;
        let (cursor, count): (u64, usize) = (self.next()?, self.next()?);
        let notices = (0..count).map(|_| self.notice()).collect::<Option<_>>()?;
        Some(Reply { now_ms, grants, notices, cursor })
    }

    fn grant(&mut self) -> Option<Grant> {
        Some(Grant {
            share: self.next()?,
            hungry: self.next()?,
            totals: [self.next()?, self.next()?, self.next()?],
            notice: self.notice()?,
        })
    }

    fn notice(&mut self) -> Option<Notice> {
        Some(Notice {
            pool: self.next()?,
            members: self.next()?,
            wait_ms: self.next()?,
            note: Note { version: self.next()?, bytes: self.next()? },
        })
    }
}
