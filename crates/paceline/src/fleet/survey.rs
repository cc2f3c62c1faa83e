//! A read-only look at a fleet's members.

use std::collections::HashMap;

use redis::{Cmd, FromRedisValue, cmd};

use super::store::Store;
use super::{FleetError, MemberReport};

/// Over three syncs, yet whoever looks once a second sees a killed member go within two.
const FRESH_MS: u64 = 900;
/// Longer than a survey takes. A report from further ahead is junk.
const MOST_AHEAD_MS: u64 = 60_000;
/// Reports read by one command, so that none keeps Redis busy for long.
const PAGE: usize = 500;
/// Pages read at most: ten times a fleet of 10,000.
const MOST_PAGES: usize = 200;

type Page = (u64, Vec<(Vec<u8>, Vec<u8>)>);

/// Reads what a fleet's members report. It is not itself a member, and writes nothing.
///
/// ```no_run
/// # async fn example() -> Result<(), paceline::fleet::FleetError> {
/// let survey = paceline::fleet::Survey::connect("redis://127.0.0.1:6379", "crawlers")?;
/// let members = survey.members().await?;
/// let backing_off = members.iter().filter(|member| member.backing_off()).count();
/// println!("{backing_off} of {} are backing off", members.len());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Survey {
    store: Store,
}

impl Survey {
    /// It needs no runtime, and connects on first use.
    ///
    /// # Errors
    /// As for [`Fleet::connect`](super::Fleet::connect).
    pub fn connect(url: &str, name: &str) -> Result<Self, FleetError> {
        Store::new(url, name).map(Self::over)
    }

    pub(super) fn over(store: Store) -> Self {
        Self { store }
    }

    /// The reports of the processes heard from in the last 0.9 s, in no order. Any that cannot be
    /// read are skipped. Call it on a tokio runtime with timers.
    ///
    /// # Errors
    /// Redis did not answer, or the fleet has over 100,000 members.
    pub async fn members(&self) -> Result<Vec<MemberReport>, FleetError> {
        let (seconds, micros): (u64, u64) = self.ask(&cmd("TIME")).await?;
        let now = seconds.saturating_mul(1_000).saturating_add(micros / 1_000);
        let key = self.store.key("reports");
        // A scan may return a member twice.
        let mut members = HashMap::new();
        let mut cursor = 0;
        for _ in 0..MOST_PAGES {
            let (next, page): Page =
                self.ask(cmd("HSCAN").arg(&key).arg(cursor).arg("COUNT").arg(PAGE)).await?;
            members
                .extend(page.into_iter().filter_map(|(id, entry)| Some((id, read(&entry, now)?))));
            if next == 0 {
                return Ok(members.into_values().collect());
            }
            cursor = next;
        }
        Err(FleetError(format!("the fleet has over {} members", PAGE * MOST_PAGES)))
    }

    async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, FleetError> {
        let link = &self.store.link;
        Ok(link.run(|mut link| async move { command.query_async(&mut link).await }).await?)
    }
}

/// An entry is Redis's time in milliseconds, a space, and the report.
pub(super) fn read(entry: &[u8], now: u64) -> Option<MemberReport> {
    let (heard, report) = str::from_utf8(entry).ok()?.split_once(' ')?;
    let fresh = now.saturating_sub(FRESH_MS)..now.saturating_add(MOST_AHEAD_MS);
    heard.parse().ok().filter(|heard| fresh.contains(heard))?;
    serde_json::from_str(report).ok()
}
