//! `paceline run` as an HTTPS proxy. The child prints its variables; the test makes the calls.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use base64::Engine;
use http::Request;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::run::shell;
use crate::support::*;
use crate::tls::{secure_api, trusting, tunnel_to};

const REFUSED: Step = Step::Reply(429, &[("retry-after-ms", "20")], "");

struct Job {
    child: Child,
    proxy: SocketAddr,
    authorization: String,
    bundle: PathBuf,
}

fn run(flags: &[&str]) -> Command {
    shell(flags, r#"echo "$HTTPS_PROXY $SSL_CERT_FILE"; cat"#)
}

impl Job {
    async fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let line = read_until(child.stdout.as_mut().unwrap(), "\n").await;
        let (url, bundle) = line.trim().split_once(' ').unwrap();
        let (credentials, proxy) = url.strip_prefix("http://").unwrap().split_once('@').unwrap();
        let authorization =
            format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(credentials));
        Self { child, proxy: proxy.parse().unwrap(), authorization, bundle: bundle.into() }
    }

    async fn trusting(flags: &[&str], roots: &NamedTempFile) -> Self {
        Self::start(run(flags).envs([trusting(roots)])).await
    }

    /// The tunnel, and the head of the proxy's answer.
    async fn connect(&self, to: &str, authorization: &str) -> (TcpStream, String) {
        let mut stream = TcpStream::connect(self.proxy).await.unwrap();
        let head = format!("CONNECT {to} HTTP/1.1\r\nproxy-authorization: {authorization}\r\n\r\n");
        stream.write_all(head.as_bytes()).await.unwrap();
        let answer = read_until(&mut stream, "\r\n\r\n").await;
        (stream, answer)
    }

    async fn tls(
        &self,
        to: &str,
        trusted: &Path,
        alpn: &str,
    ) -> std::io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_file_iter(trusted).unwrap().flatten());
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = vec![alpn.into()];
        let name = to.split(':').next().unwrap().to_owned().try_into().unwrap();
        let (stream, _) = self.connect(to, &self.authorization).await;
        soon(TlsConnector::from(Arc::new(config)).connect(name, stream)).await
    }

    /// The status of a GET, by a client that trusts what the run gave it.
    async fn get(&self, to: &str, path: &str) -> String {
        get(self.tls(to, &self.bundle, "http/1.1").await.unwrap(), path).await
    }

    async fn end(self) -> String {
        String::from_utf8(soon(self.child.wait_with_output()).await.unwrap().stderr).unwrap()
    }
}

async fn get(mut stream: impl AsyncRead + AsyncWrite + Unpin, path: &str) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nhost: As.Written:443\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    read_until(&mut stream, "\r\n\r\n").await[9..12].to_owned()
}

#[tokio::test]
async fn a_chosen_host_is_paced_with_its_target_and_host_as_written() {
    for protocol in ["http/1.1", "h2"] {
        let (api, roots) = secure_api(&[REFUSED, OK], protocol).await;
        let host = api.address.to_string();
        let job = Job::trusting(&["--host", &host, "--host", "*.idle.test"], &roots).await;
        assert_eq!(job.get(&host, "/a/../b//%63?d").await, "200");
        let seen = &api.seen()[1];
        let named = seen.headers().get("host").map(|host| host.to_str().unwrap());
        assert_eq!(named.or(seen.uri().authority().map(|it| it.as_str())), Some("As.Written:443"));
        assert_eq!(seen.uri().path_and_query().unwrap(), "/a/../b//%63?d");
        let (bundle, stderr) = (job.bundle.clone(), job.end().await);
        assert!(stderr.contains("1 call, 1 retry, 0 failed"), "{stderr}");
        assert_eq!(stderr.matches("saw no request").count(), 1, "{stderr}");
        assert!(stderr.contains("*.idle.test saw no") && !bundle.exists(), "{stderr}");
    }
}

#[tokio::test]
async fn any_other_host_is_tunnelled_untouched_and_named() {
    let (api, roots) = secure_api(&[REFUSED], "http/1.1").await;
    let (host, job) = (api.address.to_string(), Job::trusting(&[], &roots).await);
    assert_eq!(get(job.tls(&host, roots.path(), "http/1.1").await.unwrap(), "/").await, "429");
    assert_eq!(job.get(&host, "/").await, "429", "the user's own roots are kept");
    let (_, closed) = job.connect("127.0.0.1:9", &job.authorization).await;
    assert!(closed.starts_with("HTTP/1.1 502") && closed.contains("refused"), "{closed}");
    let stderr = job.end().await;
    assert!(stderr.contains(&format!("not paced, the busiest first: {host}, ")), "{stderr}");
}

#[tokio::test]
async fn nothing_passes_without_the_token_and_no_key_is_on_disk() {
    let api = Api::start(&[OK]).await;
    let job = Job::start(&mut run(&["--host", "127.0.0.1"])).await;
    for wrong in ["", "Basic cGFjZWxpbmU6", "Basic !"] {
        assert!(job.connect(&api.address.to_string(), wrong).await.1.starts_with("HTTP/1.1 407"));
        let request = Request::get(api.url()).header("proxy-authorization", wrong);
        problem(&send(job.proxy, request, "").await, 407);
    }
    assert!(job.connect("no-port", &job.authorization).await.1.starts_with("HTTP/1.1 400"));
    assert_eq!(api.seen().len(), 0);
    for file in job.bundle.parent().unwrap().read_dir().unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap_or_default();
        assert!(!text.contains("PRIVATE KEY"));
    }
}

#[tokio::test]
async fn a_client_that_rejects_our_certificate_gets_a_tunnel_from_then_on() {
    let (api, roots) = secure_api(&[REFUSED], "http/1.1").await;
    let host = api.address.to_string();
    let mut job = Job::trusting(&["--host", &host], &roots).await;
    let connect = || job.tls(&host, roots.path(), "http/1.1");
    let connections: [_; 4] = tokio::join!(connect(), connect(), connect(), connect()).into();
    assert_eq!(connections.iter().filter(|connection| connection.is_err()).count(), 1);
    let notice = read_until(job.child.stderr.as_mut().unwrap(), "\n").await;
    assert!(notice.contains("rejected") && notice.contains("SSL_CERT_FILE"), "{notice}");
    assert_eq!(get(job.tls(&host, roots.path(), "http/1.1").await.unwrap(), "/").await, "429");
    let summary = job.end().await;
    assert!(!summary.contains("rejected") && !summary.contains("no request"), "{summary}");
}

#[tokio::test]
async fn a_host_that_we_cannot_verify_is_left_to_the_clients_own_judgement() {
    let ((api, roots), (_, other)) =
        (secure_api(&[REFUSED], "http/1.1").await, secure_api(&[OK], "h2").await);
    let host = api.address.to_string();
    let job = Job::trusting(&["--host", &host], &other).await;
    assert!(job.tls(&host, &job.bundle, "http/1.1").await.is_err());
    assert_eq!(get(job.tls(&host, roots.path(), "http/1.1").await.unwrap(), "/").await, "429");
    assert_eq!(job.end().await.matches("cannot be verified").count(), 1);
}

#[tokio::test]
async fn a_client_that_speaks_only_http2_is_tunnelled_and_others_are_still_paced() {
    let (api, roots) = secure_api(&[REFUSED, OK], "h2").await;
    let host = api.address.to_string();
    let job = Job::trusting(&["--host", &host], &roots).await;
    assert!(job.tls(&host, roots.path(), "h2").await.is_ok());
    assert_eq!(job.get(&host, "/").await, "200");
}

#[tokio::test]
async fn paced_and_tunnelled_hosts_both_go_through_a_corporate_proxy() {
    for (flags, status) in [(&["--host", "api.test"][..], "200"), (&[], "429")] {
        let (api, roots) = secure_api(&[REFUSED, OK], "http/1.1").await;
        let (corporate, asked) = tunnel_to(api.address).await;
        let mut command = run(flags);
        command.env("HTTPS_PROXY", format!("http://me:pw@{corporate}"));
        // Trusted by Node alone, which is enough for us to verify in its place.
        let job = Job::start(command.env("NODE_EXTRA_CA_CERTS", roots.path())).await;
        let bundle = job.bundle.with_file_name("node_extra_ca_certs.pem");
        assert_eq!(
            get(job.tls("api.test:443", &bundle, "http/1.1").await.unwrap(), "/").await,
            status
        );
        let asked = asked.await.unwrap();
        assert!(
            asked.starts_with("CONNECT api.test:443 ") && asked.contains("bWU6cHc="),
            "{asked}"
        );
    }
}

#[tokio::test]
async fn plain_http_is_paced_for_a_named_host_and_only_forwarded_for_another() {
    let (named, other) = (Api::start(&[REFUSED, OK]).await, Api::start(&[REFUSED]).await);
    let job = Job::start(&mut run(&["--host", &named.address.to_string()])).await;
    for (api, status) in [(&named, 200), (&other, 429)] {
        let request =
            Request::get(api.url() + "/x").header("proxy-authorization", &job.authorization);
        assert_eq!(send(job.proxy, request, "").await.status(), status);
        assert!(!api.seen()[0].headers().contains_key("proxy-authorization"));
    }
    let (tunnel, _) = job.connect(&named.address.to_string(), &job.authorization).await;
    assert_eq!(get(tunnel, "/").await, "200");
    let mut closed = TcpStream::connect(job.proxy).await.unwrap();
    let request =
        format!("GET {UNUSED}/ HTTP/1.1\r\nproxy-authorization: {}\r\n\r\n", job.authorization);
    closed.write_all(request.as_bytes()).await.unwrap();
    assert_eq!(soon(tokio::io::copy(&mut closed, &mut tokio::io::sink())).await.unwrap_or(0), 0);
    assert!(job.end().await.contains("2 calls, 1 retry"));
}

#[tokio::test]
async fn no_proxy_keeps_all_but_what_hides_a_named_host() {
    let mut command =
        shell(&["--host", "api.corp.test", "--host", "localhost:81"], "echo $NO_PROXY");
    command.env("no_proxy", "a.test, .corp.test,localhost,10.0.0.0/8,notcorp.test");
    assert_eq!(finish(&mut command).await.1, "a.test,10.0.0.0/8,notcorp.test,127.0.0.1\n");
}

#[tokio::test]
async fn a_configured_upstream_is_paced_by_its_rules_and_shown_by_the_admin_listener() {
    let (api, roots) = secure_api(&[UNAVAILABLE], "h2").await;
    let (host, config) = (api.address.to_string(), NamedTempFile::new().unwrap());
    let text = format!(
        "[upstream.shop]\nurl = 'https://{host}/v1'\n[upstream.shop.rule.pay]\npath = '/pay'\n\
         repeatable = false\n[upstream.second]\nurl = 'https://api.test'"
    );
    std::fs::write(&config, text).unwrap();
    let path = config.path().to_str().unwrap();
    assert_eq!(finish(paceline().args(["check", "--run", path])).await.0, Some(0));
    let mut job = Job::trusting(&["--config", path, "--admin", "0"], &roots).await;
    let said = read_until(job.child.stderr.as_mut().unwrap(), "\n").await;
    let admin =
        said.split(' ').find_map(|word| word.strip_prefix("http://")?.parse().ok()).unwrap();
    assert_eq!((job.get(&host, "/v1/pay").await.as_str(), api.seen().len()), ("503", 1));
    let status = send(admin, Request::get("/status"), "").await.into_body();
    let shop = &serde_json::from_str::<serde_json::Value>(&status).unwrap()["upstreams"][0];
    assert_eq!((&shop["name"], &shop["failures"]["status_503"]), (&"shop".into(), &1.into()));
}

#[tokio::test]
async fn hosts_past_the_bound_get_no_line() {
    let api = Api::start(&[OK]).await;
    let mut command = run(&["--host", "*.many.test"]);
    let job = Job::start(command.env("HTTP_PROXY", api.url())).await;
    for number in 0..258 {
        let request = Request::get(format!("http://{number}.many.test/"));
        let request = request.header("proxy-authorization", &job.authorization);
        assert_eq!(send(job.proxy, request, "").await.body(), "ok");
    }
    let stderr = job.end().await;
    assert_eq!(stderr.matches("1 call, ").count(), 256);
    assert!(stderr.contains("busiest first: 256.many.test, 257.many.test\n"), "{stderr}");
}
