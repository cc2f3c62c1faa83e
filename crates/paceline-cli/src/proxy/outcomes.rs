//! Counts how calls ended, by cause.

use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::Request;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use xxhash_rust::xxh3::Xxh3Default;

use super::Failure;
use super::options::RETRY_COUNT;
use crate::forward::Upload;

/// Requests that are remembered, and failures among them. Past either, all are forgotten.
const MOST_REMEMBERED: usize = 16_384;
/// A caller's next request can reach us this long before the news that it left.
const REORDERING: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Outcomes {
    requests: AtomicU64,
    /// Whether to notice that the program sent a failed request again, which means hashing each.
    follows_repeats: bool,
    ledger: Mutex<Ledger>,
}

/// How many requests ended in one way.
#[derive(Clone, Copy)]
pub struct Count {
    pub failure: Failure,
    pub lost: u64,
    /// Those that the program sent again, which are not lost yet.
    pub repeated: u64,
}

/// What shows a request to be the same as an earlier one.
pub struct Identity {
    head: u64,
    body: Upload,
    /// Its SDK says so.
    is_retry: bool,
    arrived: Instant,
}

#[derive(Default)]
struct Ledger {
    counts: Vec<Count>,
    histories: HashMap<u64, History>,
    open_failures: usize,
}

/// What became of the requests that look alike.
struct History {
    /// They are several calls: two overlapped, or one succeeded.
    is_shared: bool,
    last_end: Instant,
    failures: VecDeque<(Failure, Instant)>,
}

impl Outcomes {
    pub fn following_repeats() -> Self {
        Self { follows_repeats: true, ..Self::default() }
    }

    pub(super) fn begin(&self, request: &Request<Upload>) -> Option<Identity> {
        self.requests.fetch_add(1, Relaxed);
        self.follows_repeats.then(|| Identity::of(request))
    }

    pub(super) fn end(&self, identity: Option<Identity>, failure: Option<Failure>) {
        if let Some(failure) = failure {
            self.ledger().count(failure).lost += 1;
        }
        if let Some(Identity { head, body, is_retry, arrived }) = identity {
            self.ledger().follow(head ^ body.digest(), is_retry, arrived..Instant::now(), failure);
        }
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub fn failures(&self) -> Vec<Count> {
        self.ledger().counts.clone()
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Identity {
    fn of(request: &Request<Upload>) -> Self {
        let (headers, mut head) = (request.headers(), Xxh3Default::new());
        let target = request.uri().path_and_query().map(|target| target.as_str());
        (request.method(), target, headers.get(CONTENT_LENGTH)).hash(&mut head);
        // A form has a new boundary each time.
        if headers.get(CONTENT_TYPE).is_none_or(|it| !it.as_bytes().starts_with(b"multipart/")) {
            request.body().start_hashing();
        }
        Self {
            head: head.finish(),
            body: request.body().clone(),
            is_retry: headers.get(RETRY_COUNT).is_some_and(|count| count != "0"),
            arrived: Instant::now(),
        }
    }
}

impl Ledger {
    fn count(&mut self, failure: Failure) -> &mut Count {
        let index = self.counts.iter().position(|count| count.failure == failure);
        let index = index.unwrap_or_else(|| {
            self.counts.push(Count { failure, lost: 0, repeated: 0 });
            self.counts.len() - 1
        });
        &mut self.counts[index]
    }

    fn follow(
        &mut self,
        request: u64,
        is_retry: bool,
        time: std::ops::Range<Instant>,
        failure: Option<Failure>,
    ) {
        if self.open_failures == MOST_REMEMBERED {
            (self.histories, self.open_failures) = Default::default();
        } else if self.histories.len() == 2 * MOST_REMEMBERED {
            self.histories.retain(|_, history| !history.failures.is_empty());
        }
        let new = || History { is_shared: false, last_end: time.start, failures: VecDeque::new() };
        let history = self.histories.entry(request).or_insert_with(new);
        let came_before = |end: Instant| end <= time.start + REORDERING;
        history.is_shared |= !came_before(history.last_end);
        let repeated = (history.failures)
            .pop_front_if(|(_, end)| came_before(*end) && (is_retry || !history.is_shared));
        history.last_end = time.end;
        history.is_shared |= failure.is_none();
        if let Some(failure) = failure.filter(|failure| failure.may_pass()) {
            history.failures.push_back((failure, time.end));
            self.open_failures += 1;
        }
        if let Some((failure, _)) = repeated {
            self.open_failures -= 1;
            let count = self.count(failure);
            (count.lost, count.repeated) = (count.lost - 1, count.repeated + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEFT: Option<Failure> = Some(Failure::LeftWaiting);

    /// Each is a request, whether it says that it is a retry, its seconds, and its end.
    fn lost(requests: &[(u64, bool, std::ops::Range<u64>, Option<Failure>)]) -> u64 {
        let (mut ledger, start) = (Ledger::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (request, is_retry, time, failure) in requests.iter().cloned() {
            failure.into_iter().for_each(|failure| ledger.count(failure).lost += 1);
            ledger.follow(request, is_retry, at(time.start)..at(time.end), failure);
        }
        ledger.counts.iter().map(|count| count.lost).sum()
    }

    #[test]
    fn a_request_that_is_sent_again_is_lost_only_if_its_last_try_fails() {
        let twice = [(1, false, 0..5, LEFT), (1, false, 6..11, LEFT)];
        assert_eq!(lost(&twice), 1);
        assert_eq!(lost(&[&twice[..], &[(1, false, 12..13, None)]].concat()), 0);
        assert_eq!(lost(&[(1, false, 0..5, LEFT), (2, false, 6..7, None)]), 1);
    }

    #[test]
    fn calls_that_look_alike_hide_no_failure_unless_their_sdk_counts_its_retries() {
        for (is_retry, expected) in [(false, 2), (true, 1)] {
            let calls = [(1, false, 0..5, LEFT), (1, false, 0..5, LEFT), (1, is_retry, 6..7, None)];
            assert_eq!(lost(&calls), expected);
        }
        let after_a_success =
            [(1, false, 0..1, None), (1, false, 2..7, LEFT), (1, false, 8..9, None)];
        assert_eq!(lost(&after_a_success), 1);
    }
}
