//! Lets a page read our refusals if the app lets it read its own answers.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN, VARY,
};
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::Full;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

use super::forward::Forward;
use crate::serve::REASON;

const EXPOSED: &str = "retry-after, retry-after-ms, ratelimit, ratelimit-policy, paceline-reason, \
                       x-should-retry";
const MOST_ORIGINS: usize = 1024;
/// A host name's 253 bytes, a scheme and a port.
const LONGEST_ORIGIN: usize = 300;
const REMEMBERED: Duration = Duration::from_secs(300);
/// Refused clients can make up origins, and must not reach the app by that.
const BETWEEN_PROBES: Duration = Duration::from_millis(200);
const PROBE_PATIENCE: Duration = Duration::from_secs(1);

/// What the app has said of each origin.
#[derive(Default)]
pub struct Origins {
    known: Mutex<HashMap<HeaderValue, (Instant, Option<Grant>)>>,
    last_probe: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Clone)]
struct Grant {
    origin: HeaderValue,
    has_credentials: bool,
}

/// A request from a page of another origin.
pub struct CrossOrigin {
    origin: HeaderValue,
    host: HeaderValue,
    method: Method,
    uri: Uri,
}

impl CrossOrigin {
    pub fn of<B>(request: &Request<B>) -> Option<Box<Self>> {
        let origin = request.headers().get(ORIGIN).filter(|it| it.len() <= LONGEST_ORIGIN)?;
        let host = request.headers().get(HOST)?;
        let is_own = origin.as_bytes().strip_prefix(b"http://") == Some(host.as_bytes());
        let (method, uri) = (request.method().clone(), request.uri().clone());
        (!is_own).then(|| Box::new(Self { origin: copy(origin), host: host.clone(), method, uri }))
    }

    fn preflight(&self) -> Option<Request<Full<Bytes>>> {
        let request = Request::options(&self.uri).header(HOST, &self.host);
        let request = request.header(ACCESS_CONTROL_REQUEST_METHOD, self.method.as_str());
        request.header(ORIGIN, &self.origin).body(Full::default()).ok()
    }
}

impl Grant {
    fn of(answer: &HeaderMap) -> Option<Self> {
        let origin = copy(answer.get(ACCESS_CONTROL_ALLOW_ORIGIN)?);
        let credentials = answer.get(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        Some(Self { origin, has_credentials: credentials.is_some_and(|it| it == "true") })
    }
}

impl Origins {
    /// Learns from the app's answer, or gives ours what the app's would have had.
    pub async fn settle(
        &self,
        asked: &CrossOrigin,
        answer: &mut HeaderMap,
        app: &Forward<Full<Bytes>>,
    ) {
        if let Some(grant) = Grant::of(answer) {
            return self.learn(asked, Some(grant));
        }
        if !answer.contains_key(REASON) {
            return;
        }
        answer.append(VARY, HeaderValue::from_static("origin"));
        let grant = match self.recall(asked) {
            Some(grant) => grant,
            None => timeout(PROBE_PATIENCE, self.probe(asked, app)).await.ok().flatten(),
        };
        let Some(grant) = grant else { return };
        answer.insert(ACCESS_CONTROL_ALLOW_ORIGIN, grant.origin);
        answer.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
        if grant.has_credentials {
            answer.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }

    /// Asks the app as a browser would.
    async fn probe(&self, asked: &CrossOrigin, app: &Forward<Full<Bytes>>) -> Option<Grant> {
        let mut last = self.last_probe.lock().await;
        if let Some(grant) = self.recall(asked) {
            return grant;
        }
        if last.is_some_and(|at| at.elapsed() < BETWEEN_PROBES) {
            return None;
        }
        *last = Some(Instant::now());
        let Ok(answer) = app.clone().oneshot(asked.preflight()?).await;
        if !answer.status().is_server_error() && self.recall(asked).is_none() {
            self.learn(asked, Grant::of(answer.headers()));
        }
        self.recall(asked)?
    }

    fn recall(&self, asked: &CrossOrigin) -> Option<Option<Grant>> {
        let known = self.known();
        known.get(&asked.origin).filter(|(at, _)| at.elapsed() < REMEMBERED).map(|it| it.1.clone())
    }

    fn learn(&self, asked: &CrossOrigin, grant: Option<Grant>) {
        let mut known = self.known();
        if known.len() >= MOST_ORIGINS {
            known.retain(|_, (_, grant)| grant.is_some());
        }
        if known.len() >= MOST_ORIGINS {
            known.clear();
        }
        known.insert(asked.origin.clone(), (Instant::now(), grant));
    }

    fn known(&self) -> MutexGuard<'_, HashMap<HeaderValue, (Instant, Option<Grant>)>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A clone would keep its connection's whole buffer.
fn copy(value: &HeaderValue) -> HeaderValue {
    HeaderValue::from_bytes(value.as_bytes()).expect("it was a header's value")
}
