//! Runs the examples against loopback servers that throttle and fail.
//!
//! `cargo test` builds the examples. With `--test examples`, run `cargo build --examples` first.

mod mock;

use std::io::Write;
use std::process::Command;

use mock::{Mock, reply};
use serde_json::{Value, json};

const SOON: &[(&str, &str)] = &[("retry-after", "1")];

/// Returns what the example printed, once it has exited as expected.
async fn run(example: &str, args: &[&str], succeeds: bool) -> String {
    let tests = std::env::current_exe().unwrap();
    let mut command =
        Command::new(tests.ancestors().nth(2).unwrap().join("examples").join(example));
    command.args(args).env("NO_PROXY", "*");
    command.envs(["OPENAI_API_KEY", "STRIPE_API_KEY", "GITHUB_TOKEN"].map(|name| (name, "test")));
    let output = tokio::task::spawn_blocking(move || command.output()).await.unwrap();
    let output = output.expect("the examples are built");
    assert_eq!(output.status.success(), succeeds, "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_chat_call_outlasts_throttling_and_a_server_error() {
    let answer = json!({ "choices": [{ "message": { "content": "Hello." } }] });
    let script = [reply(429, SOON, "{}"), reply(500, &[], "{}"), reply(200, &[], answer)];
    let mock = Mock::start(script).await;
    assert_eq!(run("openai_chat", &[&format!("{}/v1", mock.url)], true).await, "Hello.\n");
    let seen = mock.seen();
    assert_eq!(seen.len(), 3);
    assert!(seen.iter().all(|sent| sent.body() == seen[0].body() && !sent.body().is_empty()));
}

#[tokio::test]
async fn paging_repeats_only_the_page_that_failed() {
    let mock = Mock::start([
        reply(200, &[], json!([{ "name": "one" }])),
        reply(403, SOON, json!({ "message": "You have exceeded a secondary rate limit." })),
        reply(502, &[], ""),
        reply(200, &[], json!([{ "name": "two" }])),
        reply(200, &[], "[]"),
    ])
    .await;
    assert_eq!(run("github_pages", &[&mock.url, "acme"], true).await, "one\ntwo\n");
    let pages: String =
        mock.seen().iter().filter_map(|sent| sent.uri().query()?.chars().last()).collect();
    assert_eq!(pages, "12223");
}

#[tokio::test]
async fn every_attempt_of_the_payment_has_the_same_key() {
    let script = [None, reply(429, SOON, "{}"), reply(200, &[], json!({ "id": "pi_1" }))];
    let mock = Mock::start(script).await;
    assert_eq!(run("keyed_payment", &[&mock.url], true).await, "created pi_1\n");
    let keys: Vec<_> =
        mock.seen().iter().map(|sent| sent.headers()["idempotency-key"].clone()).collect();
    assert_eq!(keys, vec![keys[0].clone(); 3]);
}

#[tokio::test]
async fn the_greeting_is_read_once_the_mail_server_is_ready() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for greeting in ["421 busy\r\n", "", "220 ready\r\n"] {
            listener.accept().unwrap().0.write_all(greeting.as_bytes()).unwrap();
        }
    });
    assert_eq!(run("smtp_greeting", &[&address], true).await, "220 ready\n");
}

#[tokio::test]
async fn bulk_indexing_resends_only_the_throttled_documents() {
    let items = |statuses: &[u16]| {
        let item = |status| json!({ "index": { "status": status, "error": { "type": "oops" } } });
        reply(200, &[], json!({ "items": statuses.iter().map(item).collect::<Value>() }))
    };
    let script = [reply(503, &[], ""), items(&[201, 429, 400, 429]), items(&[201, 201])];
    let mock = Mock::start(script).await;
    assert_eq!(
        run("elasticsearch_bulk", &[&mock.url], false).await,
        "Emma: indexed\nUlysses: indexed\nDracula: 400: oops (trying again cannot help)\n\
         Middlemarch: indexed\n"
    );
    let seen = mock.seen();
    let last = serde_json::Deserializer::from_slice(seen[2].body()).into_iter::<Value>();
    let titles: Vec<_> = last.skip(1).step_by(2).map(|doc| doc.unwrap()["title"].take()).collect();
    assert_eq!((seen.len(), titles), (3, vec![json!("Ulysses"), json!("Middlemarch")]));
}

#[tokio::test]
async fn async_openai_outlasts_throttling_and_stops_at_spent_credit() {
    let choice = json!({ "index": 0, "message": { "role": "assistant", "content": "Hello." } });
    let answer = json!({ "id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice] });
    let spent = json!({ "error": { "message": "", "code": "insufficient_quota" } });
    let script = [reply(429, SOON, "{}"), reply(200, &[], answer), reply(429, &[], spent)];
    let mock = Mock::start(script).await;
    assert_eq!(run("async_openai", &[&mock.url], true).await, "Hello.\n");
    run("async_openai", &[&mock.url], false).await;
    assert_eq!(mock.seen().len(), 3);
}

#[tokio::test]
async fn a_tonic_client_obeys_pushback_and_stops_at_a_final_status() {
    let status = |code, pushback| {
        let grpc = ("content-type", "application/grpc");
        reply(200, &[grpc, ("grpc-status", code), ("grpc-retry-pushback-ms", pushback)], "")
    };
    let not_found = reply(200, &[("content-type", "application/grpc"), ("grpc-status", "5")], "");
    let mock =
        Mock::start([status("8", "100"), status("14", "0"), not_found, status("8", "-1")]).await;
    for sent in [3, 4] {
        run("tonic_client", &[&mock.url], false).await;
        assert_eq!(mock.seen().len(), sent);
    }
}
