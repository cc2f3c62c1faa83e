//! A proxy whose client and upstream the test plays byte by byte.

use std::io::Write;
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

pub const GET: &str = "GET / HTTP/1.1\r\nhost: localhost\r\n\r\n";
pub const HEAD_END: &str = "\r\n\r\n";
pub const DONE: &str = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 4\r\n\r\ndone";
pub const STREAM_START: &str = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n";

/// A proxy whose config has these lines under its one upstream.
pub async fn configured(url: &str, lines: &str) -> Proxy {
    let mut file = NamedTempFile::new().unwrap();
    write!(file, "listen = \"127.0.0.1:0\"\n[upstream.api]\nurl = \"{url}\"\n{lines}\n").unwrap();
    Proxy::spawn(paceline().arg("proxy").arg("--config").arg(file.path())).await
}

pub async fn by_hand(lines: &str) -> (Proxy, TcpListener) {
    let (listener, address) = listen().await;
    (configured(&format!("http://{address}"), lines).await, listener)
}

/// The next connection to the upstream, and its request's head.
pub async fn next_request(listener: &TcpListener) -> (TcpStream, String) {
    let (mut upstream, _) = soon(listener.accept()).await.unwrap();
    let head = read_until(&mut upstream, HEAD_END).await;
    (upstream, head)
}

pub async fn say(stream: &mut (impl AsyncWrite + Unpin), text: &str) {
    soon(stream.write_all(text.as_bytes())).await.unwrap();
    soon(stream.flush()).await.unwrap();
}

pub async fn read_all(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut text = String::new();
    soon(stream.read_to_string(&mut text)).await.unwrap();
    text
}

pub async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    soon(async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

#[track_caller]
pub fn assert_refusal(answer: &str, status: u16, reason: &str) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{answer}");
    assert!(answer.contains(&format!("paceline-reason: {reason}\r\n")), "{answer}");
    assert!(status != 503 || answer.contains("retry-after: "), "{answer}");
    assert!(!answer.contains("x-should-retry"), "{answer}");
}
