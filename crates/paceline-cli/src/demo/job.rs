//! The demo's job: callers that draw chat calls from one pile, under a progress bar.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::task::JoinSet;

use super::api::Api;

/// As many as the live benchmark's 4 processes of 16 threads.
pub const CALLERS: u32 = 64;
/// Two more than the OpenAI and Anthropic SDKs make. More would outlast a short demo.
pub const BACKOFF_ATTEMPTS: u32 = 5;
/// Those SDKs' first delay. It doubles with each retry.
pub const BACKOFF_BASE: Duration = Duration::from_millis(500);

const CHAT: &str = r#"{"model":"demo","messages":[{"role":"user","content":"ping"}]}"#;

/// What a caller does itself about a refusal.
#[derive(Clone, Copy)]
pub enum Retries {
    /// Exponential backoff with full jitter, each call on its own.
    Backoff,
    None,
}

struct Job {
    client: Client<HttpConnector, Full<Bytes>>,
    url: Uri,
    attempts: u32,
    calls: u32,
    drawn: AtomicU32,
    lost: AtomicU32,
    api: Api,
    bar: ProgressBar,
}

/// Makes `calls` calls to `base_url`, which leads to `api`, and returns how many were lost.
pub async fn run(
    label: &'static str,
    base_url: &str,
    calls: u32,
    retries: Retries,
    api: &Api,
) -> anyhow::Result<u32> {
    let (attempts, colour) = match retries {
        Retries::Backoff => (BACKOFF_ATTEMPTS, "yellow"),
        Retries::None => (1, "green"),
    };
    let template =
        format!("  {{prefix:13.bold}} {{bar:26.{colour}/dim}} {{pos:>3}}/{{len}} {{msg}}");
    let style = ProgressStyle::with_template(&template)?.progress_chars("━╸─");
    let job = Arc::new(Job {
        client: Client::builder(TokioExecutor::new()).build_http(),
        url: format!("{}/chat/completions", base_url.trim_end_matches('/')).parse()?,
        attempts,
        calls,
        drawn: AtomicU32::new(0),
        lost: AtomicU32::new(0),
        api: api.clone(),
        bar: ProgressBar::new(calls.into()).with_style(style).with_prefix(label),
    });

    let mut callers: JoinSet<_> = (0..CALLERS).map(|_| job.clone().work()).collect();
    while let Some(caller) = callers.join_next().await {
        caller?.with_context(|| format!("the demo's {label} run failed"))?;
    }
    // Unlike `finish`, this leaves the bar short by the calls that were lost.
    job.bar.abandon();
    if !job.bar.is_hidden() {
        console::Term::stderr().write_line("")?;
    }
    Ok(job.lost.load(Relaxed))
}

impl Job {
    async fn work(self: Arc<Self>) -> anyhow::Result<()> {
        while self.drawn.fetch_add(1, Relaxed) < self.calls {
            if self.call().await? {
                self.bar.inc(1);
            } else {
                self.lost.fetch_add(1, Relaxed);
            }
            let (refused, lost) = (self.api.counts().refused, self.lost.load(Relaxed));
            self.bar.set_message(format!("{refused:>4} refused {lost:>3} lost"));
        }
        Ok(())
    }

    async fn call(&self) -> anyhow::Result<bool> {
        for retry in 0..self.attempts - 1 {
            if self.attempt().await? {
                return Ok(true);
            }
            tokio::time::sleep((BACKOFF_BASE * (1 << retry)).mul_f64(fastrand::f64())).await;
        }
        self.attempt().await
    }

    async fn attempt(&self) -> anyhow::Result<bool> {
        let request = Request::post(&self.url)
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(CHAT))?;
        let (head, body) = self.client.request(request).await?.into_parts();
        body.collect().await?;
        Ok(head.status.is_success())
    }
}
