//! How long callers will wait, so that nothing is sent whose answer would come too late.
//!
//! A caller that leaves during an attempt cannot know that it ran, and sends it again. Where its
//! timeout is declared, a call is turned away in time. Where one is only suspected, the call sits out
//! the time around it: either the caller leaves with nothing sent, or the call goes after all.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request};
use paceline::http::{Blackouts, Outcome};
use paceline_http::Signature;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

/// Node's `fetch` waits this long for a response's head, whatever its SDK declares.
const FETCH_TIMEOUT: Duration = Duration::from_secs(300);
/// Libraries' defaults and the numbers that people choose, in seconds.
const COMMON_TIMEOUTS: [u64; 9] = [5, 10, 15, 20, 30, 60, 120, 300, 600];
/// How late a busy client may be in acting on its timeout.
const LATENESS: Duration = Duration::from_millis(300);
/// One part in this many of a timeout is always kept for the answer, and one for waiting, so that
/// our 429 beats the client's clock and another client's slow call cannot shut it out.
const PARTS: u32 = 10;
/// Each call forgets this share of the slowest answer, which so halves in about 20 calls.
const FADE: u64 = 32;
/// Kinds of client that are told apart. Past it, all are learned anew.
const MOST_CLIENTS: usize = 256;

/// Who is waiting for a call, and since when.
#[derive(Clone, Copy)]
pub struct Caller {
    /// Tells apart kinds of client.
    client: u64,
    declared: Option<Duration>,
    arrived: Instant,
}

impl Caller {
    pub fn of(headers: &HeaderMap) -> Self {
        let (mut agent, mut is_fetch, mut timeouts) = (&[][..], false, [None; 3]);
        // One pass costs less than a lookup of each.
        for (name, value) in headers {
            match name.as_str() {
                "user-agent" => agent = value.as_bytes(),
                "accept-language" => is_fetch |= value == "*",
                "x-stainless-runtime" => is_fetch |= value == "node",
                // From the OpenAI and Anthropic SDKs, the more exact first, and from Google's.
                "x-stainless-read-timeout" => timeouts[0] = seconds(value),
                "x-stainless-timeout" => timeouts[1] = seconds(value),
                "x-server-timeout" => timeouts[2] = seconds(value),
                _ => {}
            }
        }
        is_fetch |= matches!(agent, b"node" | b"undici");
        let declared = timeouts.into_iter().flatten().next();
        let declared = declared.into_iter().chain(is_fetch.then_some(FETCH_TIMEOUT)).min();
        Self { client: xxh3_64(agent), declared, arrived: Instant::now() }
    }
}

/// The SDKs also send `None`, `NOT_GIVEN` and, for less than a second, `0`.
fn seconds(value: &HeaderValue) -> Option<Duration> {
    /// Longer than any call waits, and short enough to add to an instant.
    const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);
    let timeout = Duration::try_from_secs_f64(value.to_str().ok()?.parse().ok()?).ok()?;
    (!timeout.is_zero()).then_some(timeout.min(LONGEST))
}

/// What is known of one upstream's callers.
#[derive(Default)]
pub struct Patience {
    /// How long the slower of the recent calls took to be answered, once sent.
    need_micros: AtomicU64,
    has_departures: AtomicBool,
    clients: Mutex<HashMap<u64, Habits>>,
}

#[derive(Clone, Copy, Default)]
struct Habits {
    /// The longest that a caller has waited for an answer.
    stayed: Duration,
    /// When the latest caller to leave did so. One client may have several timeouts, or have been
    /// killed, so this turns nobody away.
    left_after: Option<Duration>,
}

impl Patience {
    /// How long after its arrival the request may still be sent, and when before that it may not.
    pub fn limits<B>(
        self: &Arc<Self>,
        caller: Caller,
        request: &Request<B>,
        signature: Option<Signature>,
    ) -> (Option<Duration>, Option<Blackouts>) {
        let to_answer = caller.declared.map(|timeout| last_start(timeout, self.need()));
        let to_verify = signature.map(|it| it.life - it.life / PARTS);
        let is_watched = caller.declared.is_some()
            || self.has_departures.load(Relaxed)
            || !request.method().is_safe();
        let blackouts = is_watched.then(|| {
            let patience = self.clone();
            Blackouts(Arc::new(move |is_safe| patience.blackout(caller, is_safe)))
        });
        (to_answer.into_iter().chain(to_verify).min(), blackouts)
    }

    fn blackout(&self, caller: Caller, is_safe: bool) -> Option<Range<Instant>> {
        let Habits { stayed, left_after } = self.habits(caller);
        // The next answer may be slower than any so far.
        let need = self.need() + self.need() / PARTS;
        // A guess may idle the line once, which is worth it only to prevent a repeated effect. And
        // a call that has sat one out must have time to finish before the next.
        let may_guess = !is_safe && caller.declared.is_none();
        let guesses = COMMON_TIMEOUTS.map(Duration::from_secs);
        let guesses = guesses.array_windows().filter_map(|&[timeout, next]| {
            (may_guess && timeout > stayed && timeout + 2 * LATENESS + need < next)
                .then_some(timeout)
        });
        let timeouts = guesses.chain(caller.declared).chain(left_after);
        let timeout = timeouts.filter(|&it| it + LATENESS > caller.arrived.elapsed()).min()?;
        let start = last_start(timeout, need + LATENESS.min(timeout / PARTS));
        Some(caller.arrived + start..caller.arrived + timeout + LATENESS)
    }

    pub fn note_answer(&self, caller: Caller, is_success: bool, outcome: Option<&Outcome>) {
        let elapsed = caller.arrived.elapsed();
        if is_success && outcome.is_none_or(|outcome| outcome.attempts == 1) {
            let needed = elapsed.saturating_sub(outcome.map_or(Duration::ZERO, |it| it.waited));
            let needed = needed.as_micros().try_into().unwrap_or(u64::MAX);
            self.need_micros.update(Relaxed, Relaxed, |peak| needed.max(peak - peak / FADE));
        }
        if elapsed > LATENESS {
            self.change_habits(caller, |it| it.stayed = it.stayed.max(elapsed - LATENESS));
        }
    }

    pub fn note_departure(&self, caller: Caller) {
        let after = caller.arrived.elapsed();
        // Sooner than that, the caller has changed its mind.
        if after < LATENESS {
            return;
        }
        self.has_departures.store(true, Relaxed);
        self.change_habits(caller, |habits| {
            // A caller is sometimes late in leaving, and never early.
            let is_same = |known: &Duration| *known < after && after - *known <= LATENESS;
            habits.left_after = habits.left_after.filter(is_same).or(Some(after));
        });
    }

    fn need(&self) -> Duration {
        Duration::from_micros(self.need_micros.load(Relaxed))
    }

    fn habits(&self, caller: Caller) -> Habits {
        self.clients().get(&caller.client).copied().unwrap_or_default()
    }

    fn change_habits(&self, caller: Caller, change: impl FnOnce(&mut Habits)) {
        let mut clients = self.clients();
        if clients.len() == MOST_CLIENTS && !clients.contains_key(&caller.client) {
            clients.clear();
        }
        change(clients.entry(caller.client).or_default());
    }

    fn clients(&self) -> MutexGuard<'_, HashMap<u64, Habits>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How far into a timeout an attempt may start that needs this long.
fn last_start(timeout: Duration, need: Duration) -> Duration {
    let part = timeout / PARTS;
    timeout - need.clamp(part, timeout - part)
}

#[cfg(test)]
mod tests;
