//! Our own answers, as RFC 9457 problems.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderName, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use http_body_util::Full;
use serde_json::{Value, json};

pub const REASON: HeaderName = HeaderName::from_static("paceline-reason");
/// The OpenAI and Anthropic SDKs obey this over the status.
pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
/// They prefer this to `Retry-After`, which has only whole seconds.
const RETRY_AFTER_MS: HeaderName = HeaderName::from_static("retry-after-ms");

/// Its text must hold nothing from the request: no path, query, credential or body.
#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    reason: &'static str,
    detail: Cow<'static, str>,
    retry_after: Option<Duration>,
    permanent: bool,
    members: Vec<(&'static str, Value)>,
}

impl Problem {
    pub fn new(
        status: StatusCode,
        reason: &'static str,
        detail: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            status,
            reason,
            detail: detail.into(),
            retry_after: None,
            permanent: false,
            members: Vec::new(),
        }
    }

    pub fn bad_request(detail: &'static str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", detail).permanent()
    }

    /// Tells SDKs that sending the request again cannot help.
    pub fn permanent(self) -> Self {
        Self { permanent: true, ..self }
    }

    pub fn retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// Adds an extension member.
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.members.push((name, value.into()));
        self
    }

    pub fn into_response(self) -> Response<Full<Bytes>> {
        let mut body = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": format!("paceline: {}", self.detail),
            "reason": self.reason,
        });
        for (name, value) in self.members {
            body[name] = value;
        }
        let mut response = Response::new(Full::from(body.to_string()));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        headers.insert(REASON, HeaderValue::from_static(self.reason));
        if let Some(wait) = self.retry_after {
            // Rounded up and never zero, so that nobody comes back early or in a hot loop.
            let seconds = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0));
            headers.insert(RETRY_AFTER, seconds.max(1).into());
            let millis = u64::try_from(wait.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
            headers.insert(RETRY_AFTER_MS, millis.max(1).into());
        }
        if self.permanent {
            headers.insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        response
    }
}
