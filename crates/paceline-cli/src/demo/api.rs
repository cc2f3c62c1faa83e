//! The demo's API: a token bucket on loopback that refuses with a bare 429 and counts what it sees.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

// The same quota and latency as the live benchmark, so that the two can be compared.
pub const RATE_PER_SECOND: u32 = 40;
pub const BURST: u32 = 20;
pub const LATENCY: Duration = Duration::from_millis(100);

const ANSWER: &str = r#"{"choices":[{"message":{"role":"assistant","content":"pong"}}]}"#;
const REFUSAL: &str = r#"{"error":{"message":"Too many requests.","code":"rate_limit_exceeded"}}"#;

/// The time that a client would take if it knew the quota.
pub fn ideal_time(calls: u32) -> Duration {
    Duration::from_secs(calls.saturating_sub(BURST).into()) / RATE_PER_SECOND + LATENCY
}

/// What the API has seen.
#[derive(Clone, Default)]
pub struct RequestCounts {
    pub sent: u32,
    pub refused: u32,
    /// From the first request to the last answer.
    pub time: Duration,
}

#[derive(Default)]
struct State {
    counts: RequestCounts,
    started: Option<Instant>,
    /// When the bucket will be full again, counted from `started`.
    full_at: Duration,
}

impl State {
    fn clock(&mut self) -> Duration {
        self.started.get_or_insert_with(Instant::now).elapsed()
    }

    fn admit(&mut self, now: Duration) -> bool {
        let interval = Duration::from_secs(1) / RATE_PER_SECOND;
        let full_at = self.full_at.max(now) + interval;
        let admitted = full_at - now <= interval * BURST;
        self.counts.sent += 1;
        if admitted {
            self.full_at = full_at;
        } else {
            self.counts.refused += 1;
        }
        admitted
    }
}

/// A running API. It serves until its runtime ends.
#[derive(Clone)]
pub struct Api {
    base_url: Arc<str>,
    state: Arc<Mutex<State>>,
}

impl Api {
    pub async fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .context("cannot listen on loopback for the demo's API")?;
        let base_url = format!("http://{}/v1", listener.local_addr()?).into();
        let api = Self { base_url, state: Arc::default() };
        tokio::spawn(api.clone().serve(listener));
        Ok(api)
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    pub fn counts(&self) -> RequestCounts {
        self.state().counts.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn serve(self, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let api = self.clone();
            let service = service_fn(move |request| api.clone().answer(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn answer(self, request: Request<Incoming>) -> hyper::Result<Response<Full<Bytes>>> {
        request.into_body().collect().await?;
        let admitted = {
            let mut state = self.state();
            let now = state.clock();
            state.admit(now)
        };
        let (status, body) = if admitted {
            tokio::time::sleep(LATENCY).await;
            (StatusCode::OK, ANSWER)
        } else {
            (StatusCode::TOO_MANY_REQUESTS, REFUSAL)
        };
        let mut state = self.state();
        state.counts.time = state.clock();

        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_never_pauses_finishes_in_the_ideal_time() {
        let mut state = State::default();
        let mut now = Duration::ZERO;
        for _ in 0..600 {
            while !state.admit(now) {
                now += Duration::from_millis(1);
            }
        }
        assert_eq!(now + LATENCY, Duration::from_millis(14_600));
        assert_eq!(now + LATENCY, ideal_time(600));
        assert_eq!(state.counts.sent - state.counts.refused, 600);
    }
}
