//! Says when and why a line stops and resumes, so that a held job never looks hung.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::Hosts;
use super::report::{HOW_TO_CONNECT, connect_trouble, rounded};
use crate::usage::say;

const POLL: Duration = Duration::from_millis(100);
/// Shorter stops are ordinary pacing.
const WORTH_SAYING: Duration = Duration::from_millis(1200);
/// A line that moves for less than this has only sent a probe.
const SURELY_MOVING: Duration = Duration::from_millis(500);
const REMINDER: Duration = Duration::from_secs(30);
/// Long enough for most programs to start up and make a first call.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(30);

/// Returns once the sender of `ended` is dropped.
pub fn watch(hosts: &Hosts, ended: Receiver<Infallible>) {
    let start = Instant::now();
    let mut notifiers: Vec<Notifier> = Vec::new();
    let mut silence_checked = false;
    loop {
        let running = ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout);
        let now = start.elapsed();
        let routes = hosts.routes();
        notifiers.resize_with(routes.len(), Notifier::default);
        for (route, notifier) in routes.iter().zip(&mut notifiers) {
            let line = route.line.snapshot();
            let waiting = line.queued + line.sleeping;
            // A wait that holds no call back is no news.
            let is_felt = waiting > 0 || line.breaker != paceline::BreakerState::Closed;
            let notice = match line.stall.filter(|_| is_felt) {
                Some(stall) => {
                    let cause = connect_trouble(route)
                        .unwrap_or_else(|| format!("{}{}", stall.cause, stall.scope.suffix()));
                    notifier.stopped(now, cause, stall.remaining, waiting)
                }
                // Nothing waits any more, but nothing has resumed either.
                None if line.stall.is_some() || connect_trouble(route).is_some() => None,
                None => notifier.moving(now, !running),
            };
            if let Some(notice) = notice {
                say(format_args!("{}: {notice}", route.to.upstream));
            }
        }
        if !running {
            return;
        }
        if !silence_checked && now >= SUSPICIOUS_SILENCE {
            silence_checked = true;
            if routes.iter().all(|route| route.outcomes.requests() == 0) {
                say(format_args!("no request has come through yet; {HOW_TO_CONNECT}"));
            }
        }
    }
}

/// Turns samples of one line's state into a few notices.
#[derive(Default)]
struct Notifier {
    stop: Option<Stop>,
}

struct Stop {
    began: Duration,
    last_seen: Duration,
    last_said: Option<Duration>,
}

impl Notifier {
    fn stopped(
        &mut self,
        now: Duration,
        cause: impl Display,
        remaining: Option<Duration>,
        queued: usize,
    ) -> Option<String> {
        let stop = self.stop.get_or_insert(Stop { began: now, last_seen: now, last_said: None });
        stop.last_seen = now;
        let lasted = now - stop.began;
        let mut notice = match stop.last_said {
            None if lasted >= WORTH_SAYING => format!("paused ({cause})"),
            Some(said) if now - said >= REMINDER => {
                format!("still paused after {} ({cause})", rounded(lasted))
            }
            _ => return None,
        };
        stop.last_said = Some(now);
        if queued > 0 {
            notice += &format!(", {queued} waiting");
        }
        if let Some(remaining) = remaining {
            notice += &format!(", next try in {}", rounded(remaining));
        }
        Some(notice)
    }

    fn moving(&mut self, now: Duration, last_sample: bool) -> Option<String> {
        let stop = self.stop.take_if(|stop| {
            stop.last_said.is_none() || last_sample || now - stop.last_seen >= SURELY_MOVING
        })?;
        stop.last_said.map(|_| format!("resumed after {}", rounded(stop.last_seen - stop.began)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The notices in two minutes, for a line that is stopped at the ticks that `stopped` picks.
    fn notices(stopped: impl Fn(u32) -> bool) -> Vec<String> {
        let mut notifier = Notifier::default();
        let sample = |tick| match stopped(tick) {
            true => notifier.stopped(POLL * tick, "open breaker", None, 3),
            false => notifier.moving(POLL * tick, false),
        };
        (0..1200).filter_map(sample).collect()
    }

    #[test]
    fn short_stops_are_not_mentioned() {
        assert_eq!(notices(|tick| tick % 11 != 0), [""; 0]);
    }

    #[test]
    fn a_long_stop_is_told_once_with_reminders_despite_its_probes() {
        let expected = [
            "paused (open breaker), 3 waiting",
            "still paused after 31s (open breaker), 3 waiting",
            "resumed after 45s",
        ];
        assert_eq!(notices(|tick| tick <= 450 && tick % 100 != 99), expected);
    }
}
