//! `paceline status --admin`.

use std::time::Duration;

use http::Request;
use serde_json::{Value, json};

use crate::operated::{Operated, until};
use crate::support::{Api, OK, Proxy, UNAVAILABLE, UNUSED, finish, header, paceline, soon};
use crate::{Watch, held_proxy, json_when, row, status};

#[tokio::test]
async fn a_held_line_with_nothing_queued_is_in_backoff_and_says_until_when() {
    let proxy = held_proxy(&[]).await;
    let flags = ["--admin", &proxy.admin.to_string()];
    let it = json_when(&flags, |_| true).await;
    assert_eq!(json!([it["clients"], it["backing_off"], it["queued"]]), json!([1, 1, 0]));
    let waiting = &it["upstreams"][0]["figures"]["waiting"][0];
    assert_eq!(waiting["code"], "server_wait");
    assert!((2900.0..3400.0).contains(&waiting["resumes_in_seconds"].as_f64().unwrap()), "{it}");

    let said = status(&flags).await;
    assert!(said.contains("\nWARNING: 100% of clients are in backoff (1 of 1)"), "{said}");
    assert!(said.contains("api: the server asked for a wait, on one route; resumes at "), "{said}");
    assert_eq!(row(&said, "api")[..3], ["api", "1", "1 (100%)"]);
    assert!(!format!("{it}{said}").contains("hunter2"));
}

#[tokio::test]
async fn steady_pacing_is_not_backoff() {
    let api = Api::start(&[OK]).await;
    let proxy = Operated::start(&api, "rate = '1/min'\nmax_wait = '1h'", &[]).await;
    let _calls = [(); 3].map(|()| proxy.begin(Request::get("/")));
    let flags = ["--admin", &proxy.admin.to_string()];
    let it = json_when(&flags, |it| it["queued"] == 2).await;
    assert_eq!(json!([it["backing_off"], it["paced"], it["warning"]]), json!([0, 1, false]));
    let said = status(&flags).await;
    assert_eq!(row(&said, "api")[5..], ["0.0167", "2", "0 open"]);
    assert!(said.contains("paced to the configured rate") && !said.contains("WARNING"), "{said}");
}

#[tokio::test]
async fn an_outage_shows_as_an_open_breaker() {
    let api = Api::start(&[UNAVAILABLE]).await;
    let proxy = Operated::start(&api, "max_attempts = 1", &[]).await;
    for _ in 0..40 {
        proxy.send(Request::get("/")).await;
    }
    let said = status(&["--admin", &proxy.admin.to_string()]).await;
    assert_eq!(row(&said, "api")[7], "1 open");
    assert!(said.contains("WARNING") && said.contains("circuit breaker is open"), "{said}");
}

#[tokio::test]
async fn a_gateway_is_no_client() {
    let api = Api::start(&[OK]).await;
    let config = format!("[gateway.api]\nurl = '{}'", api.url());
    let gateway = Operated::launch("gateway", &config, &[]).await;
    let flags = ["--admin", &gateway.admin.to_string()];
    let it: Value = until(async || {
        gateway.send(Request::get("/")).await;
        let it: Value = serde_json::from_str(gateway.page("/status").await.body()).unwrap();
        (it["sends_per_second"].as_f64() > Some(0.0)).then_some(it)
    })
    .await;
    assert_eq!(json!([it["clients"], it["gateways"], it["backoff_share"]]), json!([0, 1, null]));
    assert_eq!(row(&status(&flags).await, "api")[..3], ["api", "1 gateway", "-"]);
}

#[tokio::test]
async fn a_watch_outlives_its_target_and_ends_with_its_reader() {
    let mut proxy = held_proxy(&[]).await;
    let admin = proxy.admin.to_string();
    let (mut text, mut lines) =
        (Watch::start(&["--admin", &admin]), Watch::start(&["--admin", &admin, "--json"]));
    text.line_with("1 in backoff").await;
    let tick: Value = serde_json::from_str(&lines.line_with("").await).unwrap();
    assert!(tick["backing_off"] == 1 && tick["at"].is_string(), "{tick}");

    proxy.child.kill().await.unwrap();
    text.line_with("Trying again: no status from").await;
    lines.line_with(r#""error":"no status from"#).await;
    let _proxy = Proxy::start(UNUSED, &["--admin", &admin]).await;
    text.line_with("0 in backoff").await;
    lines.line_with(r#""backing_off":0"#).await;

    drop(text.lines);
    assert!(soon(text.child.wait()).await.unwrap().success());
}

#[cfg(unix)]
#[tokio::test]
async fn a_watch_redraws_on_a_terminal() {
    use crate::support::read_until;

    let proxy = held_proxy(&[]).await;
    let (mut terminal, its_end) = pty_process::open().unwrap();
    terminal.resize(pty_process::Size::new(24, 100)).unwrap();
    let watch = pty_process::Command::new(env!("CARGO_BIN_EXE_paceline")).kill_on_drop(true);
    let watch = watch.args(["status", "--watch", "--admin", &proxy.admin.to_string()]);
    let _watch = watch.spawn(its_end).unwrap();
    for _ in 0..2 {
        let frame = read_until(&mut terminal, "In detail:").await;
        assert!(frame.contains("\x1b[1;1H") && frame.contains("WARNING"), "{frame:?}");
    }
}

#[tokio::test]
async fn mistakes_are_named_and_a_password_is_not() {
    for (flags, cause) in [
        (&[][..], "give --admin ADDR"),
        (&["--fleet", "eu"], "--redis URL"),
        (&["--admin", "9"], "no status from 127.0.0.1:9"),
        (&["--admin", "9", "--redis", "redis://:hunter2@127.0.0.1:9"], "cannot be used with"),
        (&["--redis", "redis://:hunter2@127.0.0.1:9"], "cannot read the fleet `default`"),
        (&["--redis", "http://:hunter2@127.0.0.1:9", "--watch"], "a Redis URL reads"),
    ] {
        let (code, said, error) = finish(paceline().arg("status").args(flags)).await;
        assert!(code != Some(0) && said.is_empty(), "{flags:?}");
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_member_without_its_redis_says_that_it_is_on_its_own() {
    let proxy = held_proxy(&["--redis", "redis://:hunter2@127.0.0.1:9", "--fleet", "eu"]).await;
    let flags = ["--admin", &proxy.admin.to_string()];
    let it = json_when(&flags, |it| it["on_its_own_because"].to_string().contains("refused")).await;
    assert_eq!(it["fleet"], "eu");
    let (said, live) = (status(&flags).await, proxy.page("/live/fleet").await.into_body());
    assert!(said.starts_with("This process is on its own"), "{said}");
    assert!(live.contains("The fleet cannot be read"), "{live}");
    assert!(!format!("{it}{said}{live}").contains("hunter2"));
}

#[tokio::test]
async fn a_page_opened_late_gets_history_and_may_load_nothing_foreign() {
    let proxy = held_proxy(&[]).await;
    let policy = proxy.page("/").await;
    assert!(header(&policy, "content-security-policy").unwrap().starts_with("default-src 'none'"));
    let history = async |after: &Value| {
        let live = proxy.page(&format!("/live/process?after={after}")).await.into_body();
        serde_json::from_str::<Value>(&live).unwrap()["history"].as_array().unwrap().clone()
    };
    tokio::time::sleep(Duration::from_secs(2)).await;
    let all = until(async || Some(history(&json!(0)).await).filter(|all| all.len() > 2)).await;
    assert_eq!(all[0]["total"]["backing_off"], 0);
    assert_eq!(history(&all[1]["at"]).await[0], all[2]);
}
