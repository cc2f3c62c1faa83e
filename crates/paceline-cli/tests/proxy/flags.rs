//! A mistake at start-up gets one line with its cause and its fix.

use crate::support::{UNUSED, finish, listen, paceline};

async fn refused(args: &[&str], env: &[(&str, &str)], words: &[&str]) {
    let (code, stdout, stderr) = finish(paceline().args(args).envs(env.iter().copied())).await;
    assert!(matches!(code, Some(1 | 2)), "{args:?}: {code:?} {stderr}");
    assert_eq!((stdout.as_str(), stderr.lines().count()), ("", 1), "{args:?}: {stderr}");
    assert!(words.iter().all(|word| stderr.contains(word)), "{args:?}: {stderr}");
    assert!(!stderr.contains("hunter2"), "{args:?}: {stderr}");
}

#[tokio::test]
async fn a_bad_flag_is_named_with_its_fix() {
    for (flag, value, fix) in [
        ("--rate", "fast", "/s"),
        ("--rate", "0/s", ""),
        ("--rate", "-5/s", ""),
        ("--max-wait", "5", "ms"),
        ("--max-attempts", "0", ""),
        ("--max-concurrency", "-1", ""),
        ("--attempt-timeout", "soon", "ms"),
        ("--profile", "quick", "bulk"),
        ("--provider", "opnai", "openai"),
        ("--workers", "0", "1..="),
        ("--listen", "nowhere", "127.0.0.1:8080"),
        ("--max-wiat", "5s", "--max-wait"),
    ] {
        refused(&["proxy", "--upstream", UNUSED, flag, value], &[], &[flag, fix]).await;
    }
    refused(&["proxy"], &[], &["--upstream"]).await;
    refused(&["run"], &[], &["COMMAND"]).await;
    refused(&["run", "--rat", "5/s", "--", "true"], &[], &["--rate"]).await;
    refused(&["prxy"], &[], &["proxy"]).await;
}

#[tokio::test]
async fn an_unusable_url_is_explained_but_never_quoted() {
    for (url, cause) in [
        ("localhost:9/?key=hunter2", "http://"),
        ("ftp://localhost/hunter2", "http://"),
        ("", "http://"),
        ("http://localhost:99999/?key=hunter2", "port"),
        ("http://me:hunter2@localhost:9", "Authorization"),
    ] {
        refused(&["proxy", "--upstream", url], &[], &["--upstream", cause]).await;
        refused(&["run", "--env", &format!("API={url}"), "true"], &[], &["--env API", cause]).await;
    }
    let url = "http://localhost:9/?key=hunter2";
    refused(&["run", "--rate", url, "true"], &[], &["--rate"]).await;
    refused(&["proxy", url], &[], &["unexpected argument"]).await;
    refused(&["proxy", "--upstream", UNUSED, "--listen", url], &[], &["--listen"]).await;
    refused(&["run", "--env", url, "true"], &[], &["NAME=URL"]).await;
    refused(&["run", "true"], &[("OPENAI_BASE_URL", "hunter2")], &["OPENAI_BASE_URL", "http://"])
        .await;
}

#[tokio::test]
async fn a_busy_port_is_named() {
    let (_holder, address) = listen().await;
    let address = address.to_string();
    refused(
        &["proxy", "--upstream", UNUSED, "--listen", &address],
        &[],
        &[&address, "in use", "--listen"],
    )
    .await;
}

#[tokio::test]
async fn https_without_roots_or_through_socks_is_refused_at_the_start() {
    let args = ["proxy", "--listen", "0", "--upstream", "https://api.test"];
    refused(&args, &[("SSL_CERT_FILE", "missing.pem")], &["SSL_CERT_FILE"]).await;
    refused(&args, &[("HTTPS_PROXY", "socks5://me:hunter2@127.0.0.1:9")], &["SOCKS", "NO_PROXY"])
        .await;
}
