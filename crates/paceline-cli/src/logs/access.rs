//! The access log: a line for each request, with its route's name and never its path.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use http::{HeaderMap, HeaderValue, Request, Response};

use crate::serve::REASON;

const REQUEST_IDS: [&str; 4] =
    ["x-request-id", "request-id", "x-amzn-requestid", "x-github-request-id"];
const LONGEST_ID: usize = 128;
/// nginx's status for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// What handlers know of a request. It is among the request's extensions if the log is on.
#[derive(Clone)]
pub struct Visit(Arc<Notes>);

struct Notes {
    began: Instant,
    route: OnceLock<(String, Option<String>)>,
    effort: OnceLock<(u32, Duration)>,
}

impl Visit {
    pub fn of<B>(request: &Request<B>) -> Option<&Self> {
        request.extensions().get()
    }

    pub fn note_route(&self, upstream: &str, rule: Option<&str>) {
        let _ = self.0.route.set((upstream.to_owned(), rule.map(str::to_owned)));
    }

    pub fn note_effort(&self, attempts: u32, waited: Duration) {
        let _ = self.0.effort.set((attempts, waited));
    }

    /// The wait is over, and the request is sent its one time.
    pub fn note_sent(&self) {
        self.note_effort(1, self.0.began.elapsed());
    }
}

/// Writes the line when dropped.
pub struct Entry {
    visit: Visit,
    status: u16,
    reason: Option<HeaderValue>,
    id: Option<HeaderValue>,
}

impl Entry {
    pub fn begin<B>(request: &mut Request<B>) -> Self {
        let notes =
            Notes { began: Instant::now(), route: OnceLock::new(), effort: OnceLock::new() };
        let visit = Visit(Arc::new(notes));
        request.extensions_mut().insert(visit.clone());
        let id = request_id(request.headers());
        Self { visit, status: CLIENT_LEFT, reason: None, id }
    }

    pub fn end<B>(mut self, response: &Response<B>) {
        self.status = response.status().as_u16();
        let is_replay = response.headers().contains_key("idempotent-replayed");
        let replayed = is_replay.then(|| HeaderValue::from_static("replayed"));
        self.reason = replayed.or(response.headers().get(REASON).cloned());
        self.id = request_id(response.headers()).or(self.id.take());
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Notes { began, route, effort } = &*self.visit.0;
        let (route, effort, took) = (route.get(), effort.get(), began.elapsed());
        tracing::info!(
            upstream = route.map(|(upstream, _)| upstream.as_str()),
            rule = route.and_then(|(_, rule)| rule.as_deref()),
            status = self.status,
            reason = self.reason.as_ref().and_then(|it| it.to_str().ok()),
            attempts = effort.map(|(attempts, _)| *attempts),
            waited_ms = effort.map(|(_, waited)| waited.as_millis() as u64),
            took_ms = took.as_millis() as u64,
            request_id = self.id.as_ref().and_then(|it| it.to_str().ok()),
            "request"
        );
    }
}

fn request_id(headers: &HeaderMap) -> Option<HeaderValue> {
    REQUEST_IDS
        .iter()
        .find_map(|name| headers.get(*name))
        .filter(|id| id.len() <= LONGEST_ID)
        .cloned()
}
