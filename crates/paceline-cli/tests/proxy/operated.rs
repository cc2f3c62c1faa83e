//! A proxy or gateway as an operator runs it: from a file, with an admin listener and a log.

use std::net::SocketAddr;
use std::time::Duration;

use http::{Request, Response, request};
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr};
use tokio::task::JoinHandle;

use crate::support::{Api, paceline, read_until, send, soon};

pub struct Operated {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub log: Option<ChildStderr>,
    pub child: Child,
}

pub fn file(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

impl Operated {
    /// Serves `api` as the upstream `api`, with `rest` under its heading.
    pub async fn start(api: &Api, rest: &str, flags: &[&str]) -> Self {
        Self::launch("proxy", &format!("[upstream.api]\nurl = '{}'\n{rest}", api.url()), flags)
            .await
    }

    pub async fn launch(name: &str, config: &str, flags: &[&str]) -> Self {
        let (config, mut command) = (file(config), paceline());
        command.args([name, "--listen", "0", "--admin", "0", "--config"]).arg(config.path());
        let mut child = command.args(flags).spawn().unwrap();
        let mut log = child.stderr.take().unwrap();
        let mut next_address = async || {
            let mut said = String::new();
            loop {
                said += &read_until(&mut log, "\n").await;
                let mut words = said.lines().last().unwrap().split(' ');
                match words.find_map(|word| word.strip_prefix("http://")?.parse().ok()) {
                    Some(address) => return address,
                    None => assert!(said.contains("WARN") || said.contains("joined"), "{said}"),
                }
            }
        };
        let (address, admin) = (next_address().await, next_address().await);
        Self { address, admin, log: Some(log), child }
    }

    pub async fn send(&self, head: request::Builder) -> Response<String> {
        send(self.address, head, "").await
    }

    pub fn begin(&self, head: request::Builder) -> JoinHandle<Response<String>> {
        tokio::spawn(send(self.address, head, ""))
    }

    /// Makes a call that lasts until the result is dropped, if the API hangs.
    pub async fn occupy(&self, api: &Api, path: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        until(async || api.targets().iter().any(|target| target == path).then_some(())).await;
        stream
    }

    pub async fn page(&self, path: &str) -> Response<String> {
        send(self.admin, Request::get(path), "").await
    }

    /// The first upstream's status, once its `field` is `value`.
    pub async fn status_when(&self, field: &str, value: u64) -> Value {
        until(async || {
            let status: Value = serde_json::from_str(self.page("/status").await.body()).unwrap();
            Some(status["upstreams"][0].clone()).filter(|upstream| upstream[field] == value)
        })
        .await
    }

    pub async fn log_until(&mut self, end: &str) -> String {
        let log = self.log.as_mut().unwrap();
        read_until(log, end).await + &read_until(log, "\n").await
    }
}

pub async fn until<T>(look: impl AsyncFn() -> Option<T>) -> T {
    soon(async {
        loop {
            match look().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    })
    .await
}
