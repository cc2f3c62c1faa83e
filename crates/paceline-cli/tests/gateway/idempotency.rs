//! Idempotency keys in a SQLite file.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use http::{Request, Response};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::gateway;
use crate::operated::{Operated, file, until};
use crate::redis::Redis;
use crate::support::{
    Api, OK, Proxy, Step, UNUSED, header, listen, paceline, problem, read_until, send, soon,
};

async fn keyed(url: &str, folder: &TempDir, rest: &str) -> Operated {
    gateway(url, rest, &["--idempotency", folder.path().join("keys").to_str().unwrap()]).await
}

async fn pay(gateway: &Operated, body: &str) -> Response<String> {
    send(gateway.address, Request::post("/pay").header("idempotency-key", "k"), body).await
}

/// Sends the payment "1" from a client that leaves when the result is dropped.
async fn begin(gateway: &Operated) -> TcpStream {
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let request =
        "POST /pay HTTP/1.1\r\nhost: localhost\r\nidempotency-key: k\r\ncontent-length: 1\r\n\r\n1";
    client.write_all(request.as_bytes()).await.unwrap();
    client
}

async fn arrived(api: &Api) {
    until(async || (!api.seen().is_empty()).then_some(())).await;
}

async fn settled(gateway: &Operated) -> Response<String> {
    until(async || {
        let reply = pay(gateway, "1").await;
        let is_running = reply.status() == 409 && header(&reply, "retry-after").is_some();
        (!is_running).then_some(reply)
    })
    .await
}

#[tokio::test]
async fn a_repeat_is_replayed_and_other_content_refused_from_a_private_file() {
    let api = Api::start(&[Step::Reply(201, &[("location", "/pay/1")], "paid"), OK]).await;
    let folder = tempfile::tempdir().unwrap();
    let gateway = keyed(&api.url(), &folder, "").await;
    let (first, again) = (pay(&gateway, "1").await, pay(&gateway, "1").await);
    for reply in [&first, &again] {
        assert_eq!((reply.status().as_u16(), reply.body().as_str()), (201, "paid"));
        assert_eq!(header(reply, "location"), Some("/pay/1"));
    }
    let marks = [&first, &again].map(|reply| header(reply, "idempotent-replayed"));
    assert_eq!(marks, [None, Some("true")]);
    problem(&pay(&gateway, "2").await, 422);
    assert_eq!(Vec::from_iter(api.seen().into_iter().map(Request::into_body)), ["1"]);
    assert!(folder.path().join("keys").exists());
    for file in folder.path().read_dir().unwrap().map(Result::unwrap) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}

#[tokio::test]
async fn a_call_whose_client_left_finishes_even_through_a_shutdown() {
    let (release, folder) = (Arc::new(Notify::new()), tempfile::tempdir().unwrap());
    let api = Api::start(&[Step::Await(release.clone())]).await;
    let mut gateway = keyed(&api.url(), &folder, "").await;
    let client = begin(&gateway).await;
    arrived(&api).await;
    drop(client);
    let meanwhile = pay(&gateway, "1").await;
    problem(&meanwhile, 409);
    assert!(header(&meanwhile, "retry-after").is_some());

    kill_process(Pid::from_raw(gateway.child.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    gateway.log_until("shutting down").await;
    until(async || {
        gateway.page("/status").await.body().contains("\"connections\": 0").then_some(())
    })
    .await;
    release.notify_one();
    assert!(soon(gateway.child.wait()).await.unwrap().success());
    assert_eq!(pay(&keyed(&api.url(), &folder, "").await, "1").await.body(), "ok");
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test]
async fn after_a_crash_the_outcome_is_unknown_and_the_key_never_runs_again() {
    let (api, folder) = (Api::start(&[Step::Hang, OK]).await, tempfile::tempdir().unwrap());
    let mut crashing = keyed(&api.url(), &folder, "").await;
    let _client = begin(&crashing).await;
    arrived(&api).await;
    crashing.child.kill().await.unwrap();
    let reply = settled(&keyed(&api.url(), &folder, "").await).await;
    assert_eq!(header(&reply, "paceline-reason"), Some("outcome_unknown"), "{reply:?}");
    assert_eq!(header(&reply, "x-should-retry"), Some("false"));
    assert_eq!(api.seen().len(), 1);
}

#[tokio::test]
async fn a_request_that_never_left_does_not_use_up_its_key() {
    let (api, folder) = (Api::start(&[OK]).await, tempfile::tempdir().unwrap());
    problem(&pay(&keyed(UNUSED, &folder, "").await, "1").await, 502);
    assert_eq!(pay(&keyed(&api.url(), &folder, "").await, "1").await.body(), "ok");
}

#[tokio::test]
async fn the_timeout_ends_a_detached_call_whose_reply_never_does() {
    let ((listener, address), folder) = (listen().await, tempfile::tempdir().unwrap());
    let gateway = keyed(&format!("http://{address}"), &folder, "timeout = '1s'").await;
    let client = begin(&gateway).await;
    let mut upstream = soon(listener.accept()).await.unwrap().0;
    read_until(&mut upstream, "\r\n\r\n1").await;
    drop(client);
    upstream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").await.unwrap();
    let reply = settled(&gateway).await;
    assert!(!reply.status().is_success(), "{reply:?}");
    assert_eq!(header(&reply, "x-should-retry"), Some("false"));
    assert_eq!(gateway.status_when("in_flight", 0).await["forwarded"], 1);
}

#[tokio::test]
async fn a_key_runs_again_once_it_has_expired() {
    let api = Api::start(&[OK, Step::Reply(201, &[], "anew")]).await;
    let folder = tempfile::tempdir().unwrap();
    let gateway = keyed(&api.url(), &folder, "key_ttl = '1s'").await;
    until(async || (pay(&gateway, "1").await.body() == "anew").then_some(())).await;
    assert_eq!(api.seen().len(), 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn redis_with_tls_and_a_password_keeps_keys_through_an_outage() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let files = [file(identity.cert.pem()), file(identity.signing_key.serialize_pem())];
    let [cert, key] = files.each_ref().map(|file| file.path().to_str().unwrap());
    let port = listen().await.1.port().to_string();
    let tls = ["--tls-port", &port, "--tls-cert-file", cert, "--tls-key-file", key];
    let access = ["--tls-auth-clients", "no", "--requirepass", "p@ss"];
    let mut redis = Redis::start_with(&[&tls[..], &access].concat());

    let (api, mut command) = (Api::start(&[OK]).await, paceline());
    command.args(["gateway", "--listen", "0", "--upstream", &api.url(), "--idempotency"]);
    command.arg(format!("rediss://:p%40ss@127.0.0.1:{port}/2")).env("SSL_CERT_FILE", cert);
    let gateway = Proxy::spawn(&mut command).await;
    let pay = |key| gateway.send(Request::post("/pay").header("idempotency-key", key), "1");
    assert_eq!(pay("before").await.body(), "ok");

    redis.kill();
    problem(&pay("during").await, 503);
    redis.restart();
    until(async || (pay("during").await.body() == "ok").then_some(())).await;
    assert_eq!(header(&pay("before").await, "idempotent-replayed"), Some("true"));
    assert_eq!(api.seen().len(), 2);
}
