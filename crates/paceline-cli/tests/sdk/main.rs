//! The real `openai` and `anthropic` packages, at their defaults, under the real `paceline run`.
//!
//! `.ci/run` runs these. By hand:
//! `PACELINE_TEST_PYTHON=$(bench/venv)/python cargo test --test sdk -- --ignored --skip node`

mod mock;
mod others;
mod replies;

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::process::Command;

use mock::{Mock, RELEASE_PATH, Reply, Seen};
use replies::{
    anthropic_chat, anthropic_error, anthropic_stream, openai_chat, openai_error, openai_stream,
};

/// Far beyond any of these jobs, even on a loaded machine; it only turns a hang into a failure.
const HANG: Duration = Duration::from_secs(180);

/// Runs `calls.py` against an API that follows `script`. Returns how many calls ended each way,
/// and the requests that the API saw.
async fn run_job(
    kind: &str,
    calls: usize,
    threads: usize,
    script: impl FnMut(&[Seen]) -> Reply + Send + 'static,
) -> (Value, Vec<Seen>) {
    let python = std::env::var("PACELINE_TEST_PYTHON")
        .expect("set PACELINE_TEST_PYTHON to a Python with bench/requirements.txt installed");
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sdk/calls.py");
    let (output, seen) =
        run_program(&[&python, path, kind, &calls.to_string(), &threads.to_string()], script).await;
    (serde_json::from_str(&output).unwrap(), seen)
}

/// Runs a program under `paceline run`. Returns its output, and the requests that the API saw.
async fn run_program(
    command: &[&str],
    script: impl FnMut(&[Seen]) -> Reply + Send + 'static,
) -> (String, Vec<Seen>) {
    let api = Mock::start(script).await;
    let job = Command::new(env!("CARGO_BIN_EXE_paceline"))
        .args(["run", "--"])
        .args(command)
        // Keeps the developer's own keys and proxies out.
        .env_clear()
        .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"))
        .env("OPENAI_BASE_URL", format!("{}/v1", api.origin))
        .env("OPENAI_API_KEY", "dummy")
        .env("ANTHROPIC_BASE_URL", format!("{}/anthropic", api.origin))
        .env("ANTHROPIC_API_KEY", "dummy")
        .env("GOOGLE_GEMINI_BASE_URL", format!("{}/gemini/", api.origin))
        .env("GEMINI_API_KEY", "dummy")
        .env("RELEASE_URL", format!("{}{RELEASE_PATH}", api.origin))
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(HANG, job).await.expect("the job hung").unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "the job ended with {}", output.status);

    let seen = api.seen();
    assert!(seen.iter().all(|request| request.sdk_retries == 0), "the SDK retried: {seen:?}");
    (String::from_utf8(output.stdout).unwrap(), seen)
}

fn count(seen: &[Seen], status: u16) -> usize {
    seen.iter().filter(|request| request.status == status).count()
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn a_bulk_job_against_a_limit_loses_nothing() {
    const INTERVAL: Duration = Duration::from_millis(50);
    const BURST: u32 = 5;
    let mut full_at = Instant::now();
    let (endings, seen) = run_job("openai.chat", 120, 32, move |_| {
        let now = Instant::now();
        if full_at > now + INTERVAL * (BURST - 1) {
            return openai_error(429, "rate_limit_exceeded");
        }
        full_at = full_at.max(now) + INTERVAL;
        openai_chat()
    })
    .await;

    assert_eq!(endings, json!({ "pong": 120 }));
    assert_eq!(count(&seen, 200), 120, "each call runs once");
    assert!((1..120).contains(&count(&seen, 429)), "{} refusals", count(&seen, 429));
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn an_outage_longer_than_the_sdk_would_wait_loses_nothing() {
    // The SDK's own two retries sleep for 1.5 s at most.
    const OUTAGE: Duration = Duration::from_secs(4);
    let mut began = None;
    let (endings, seen) = run_job("openai.chat", 80, 16, move |seen| {
        if seen.len() >= 20 && began.get_or_insert_with(Instant::now).elapsed() < OUTAGE {
            return openai_error(503, "server_error");
        }
        openai_chat()
    })
    .await;

    assert_eq!(endings, json!({ "pong": 80 }));
    assert_eq!(count(&seen, 200), 80, "each call runs once");
    assert!((1..=40).contains(&count(&seen, 503)), "{} into the outage", count(&seen, 503));
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn exhausted_credit_costs_one_request_a_call_and_raises_the_sdks_own_error() {
    let (endings, seen) =
        run_job("openai.chat", 30, 4, |_| openai_error(429, "insufficient_quota")).await;

    assert_eq!(endings, json!({ "RateLimitError: insufficient_quota": 30 }));
    assert_eq!(seen.len(), 30);
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn an_endless_500_is_retried_by_paceline_alone() {
    let (openai, anthropic) = tokio::join!(
        run_job("openai.chat", 1, 1, |_| openai_error(500, "api_error")),
        run_job("anthropic.chat", 1, 1, |_| anthropic_error(500, "api_error")),
    );

    for (endings, seen) in [openai, anthropic] {
        assert_eq!(endings, json!({ "InternalServerError: api_error": 1 }));
        assert_eq!(seen.len(), 5, "paceline's 5 attempts, not those times the SDK's 3");
    }
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn an_openai_stream_is_retried_before_it_starts_and_arrives_as_it_comes() {
    let (endings, seen) = run_job("openai.stream", 1, 1, |seen| match seen {
        [] => openai_error(429, "rate_limit_exceeded"),
        _ => openai_stream("po", "ng"),
    })
    .await;

    assert_eq!(endings, json!({ "po|ng": 1 }));
    assert_eq!(seen.len(), 2);
    assert_eq!(seen[1].path, "/v1/chat/completions");
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn an_anthropic_stream_is_retried_before_it_starts_and_arrives_as_it_comes() {
    let (endings, seen) = run_job("anthropic.stream", 1, 1, |seen| match seen {
        [] => anthropic_error(429, "rate_limit_error"),
        _ => anthropic_stream("po", "ng"),
    })
    .await;

    assert_eq!(endings, json!({ "po|ng": 1 }));
    assert_eq!(seen.len(), 2);
    assert_eq!(seen[1].path, "/anthropic/v1/messages");
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn an_anthropic_overload_is_retried_beyond_the_sdks_three_attempts() {
    let (endings, seen) = run_job("anthropic.chat", 1, 1, |seen| match seen.len() {
        ..3 => anthropic_error(529, "overloaded_error"),
        _ => anthropic_chat(),
    })
    .await;

    assert_eq!(endings, json!({ "pong": 1 }));
    assert_eq!(seen.len(), 4);
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn a_response_that_got_a_500_is_repeated_unless_it_adds_to_a_conversation() {
    for (kind, sends) in [("openai.stored", 1), ("openai.stored_by_default", 5)] {
        let (endings, seen) = run_job(kind, 1, 1, |_| openai_error(500, "server_error")).await;

        assert_eq!(endings, json!({ "InternalServerError: server_error": 1 }), "{kind}");
        assert_eq!(seen.len(), sends, "{kind}");
        assert_eq!(seen[0].path, "/v1/responses");
    }
}

#[tokio::test]
#[ignore = "needs the Python SDKs"]
async fn geminis_sdk_finds_the_proxy_and_its_refusal_is_retried() {
    let (endings, seen) = run_job("gemini.chat", 1, 1, |seen| match seen {
        [] => Reply::Json(429, json!({ "error": { "code": 429, "status": "RESOURCE_EXHAUSTED" } })),
        _ => Reply::Json(
            200,
            json!({ "candidates": [{ "content": { "parts": [{ "text": "pong" }] } }] }),
        ),
    })
    .await;

    assert_eq!(endings, json!({ "pong": 1 }));
    assert_eq!(seen.len(), 2);
    assert_eq!(seen[1].path, "/gemini/v1/models/test:generateContent");
}
