//! A mistake at start-up gets one line with its cause and its fix.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Proxy, UNUSED, finish, listen, paceline, problem};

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

#[tokio::test]
async fn an_argument_in_the_wrong_place_is_shown_its_place() {
    refused(&["proxy", UNUSED], &[], &["--upstream URL"]).await;
    refused(&["run", "--upstream", UNUSED, "--", "true"], &[], &["--env NAME=URL"]).await;
    refused(&["proxy", "--upstream", UNUSED, "--listen", ":8080"], &[], &["0.0.0.0:8080"]).await;
    let (code, _, stderr) = finish(paceline().args(["run", "--", "python job.py"])).await;
    assert!(code == Some(127) && stderr.contains("separate words"), "{stderr}");
    let (code, _, stderr) = finish(paceline().args(["run", "--provider", "github", "true"])).await;
    assert!(code == Some(0) && stderr.contains("--provider applies only"), "{stderr}");
}

#[tokio::test]
async fn a_listener_is_never_its_own_upstream() {
    let (_holder, address) = listen().await;
    let port = address.port();
    for (command, host, listen) in [
        ("proxy", "127.0.0.1", "127.0.0.1"),
        ("gateway", "localhost", "127.0.0.1"),
        ("gateway", "127.0.0.1", "0.0.0.0"),
    ] {
        let (upstream, listen) = (format!("http://{host}:{port}"), format!("{listen}:{port}"));
        let args = [command, "--upstream", &upstream, "--listen", &listen];
        refused(&args, &[], &["itself would listen", "--listen"]).await;
    }
}

#[tokio::test]
async fn status_takes_the_url_that_the_log_shows() {
    let address = listen().await.1;
    let url = format!("http://{address}/");
    refused(&["status", "--admin", &url], &[], &[&format!("no status from {address}")]).await;
}

#[tokio::test]
async fn https_at_a_plain_port_is_named() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    });
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, rcgen::generate_simple_self_signed([]).unwrap().cert.pem()).unwrap();
    let env = [("SSL_CERT_FILE", roots.path().to_str().unwrap())];
    let upstream = format!("https://{address}");
    let proxy = Proxy::start_with(&upstream, &["--max-attempts", "1"], &env).await;
    let detail = problem(&proxy.get("/").await, 502)["detail"].to_string();
    assert!(detail.contains("could not connect") && detail.contains("write http://"), "{detail}");
}

#[tokio::test]
async fn help_shows_how_clients_connect() {
    for (command, example) in [
        ("run", "OPENAI_BASE_URL"),
        ("proxy", "base URL"),
        ("gateway", "--key header:"),
        ("status", "dashboard"),
    ] {
        let (_, help, _) = finish(paceline().args([command, "--help"])).await;
        assert!(help.contains("Examples:") && help.contains(example), "{help}");
    }
}
