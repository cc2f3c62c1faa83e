//! Stopping on a signal.

use rustix::process::{Signal, kill_process};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::by_hand::*;
use crate::support::*;

async fn stop(proxy: &Proxy, signal: Signal) {
    kill_process(proxy.pid(), signal).unwrap();
    until(async || TcpStream::connect(proxy.address).await.is_err()).await;
}

#[tokio::test]
async fn waiting_calls_get_a_503_and_running_ones_finish() {
    for signal in [Signal::TERM, Signal::INT] {
        let (mut proxy, listener) = by_hand("max_concurrency = 2").await;
        let mut sleeping = proxy.write(GET).await;
        let failure =
            "HTTP/1.1 500 No\r\nconnection: close\r\nretry-after: 50\r\ncontent-length: 0\r\n\r\n";
        say(&mut next_request(&listener).await.0, failure).await;
        let mut streaming = proxy.write(GET).await;
        let (mut stream, _) = next_request(&listener).await;
        say(&mut stream, STREAM_START).await;
        let mut running = proxy.write(GET).await;
        let (mut thinking, _) = next_request(&listener).await;
        let mut idle = proxy.write("").await;
        let post = "POST / HTTP/1.1\r\nhost: localhost\r\nexpect: 100-continue\r\ncontent-length: 1\r\n\r\n";
        let mut queued = proxy.write(post).await;
        read_until(&mut queued, HEAD_END).await;
        say(&mut queued, "a").await;

        stop(&proxy, signal).await;
        assert_refusal(&read_all(&mut queued).await, 503, "closed");
        assert_refusal(&read_all(&mut sleeping).await, 503, "closed");
        assert_eq!(read_all(&mut idle).await, "");
        say(&mut thinking, DONE).await;
        let answer = read_all(&mut running).await;
        assert!(answer.contains("connection: close") && answer.ends_with("done"), "{answer}");
        say(&mut stream, "0\r\n\r\n").await;
        assert!(read_all(&mut streaming).await.ends_with("\r\n0\r\n\r\n"));
        assert_eq!(proxy.exit_code().await, Some(0));
    }
}

#[tokio::test]
async fn the_end_of_the_grace_or_a_second_signal_cuts_a_stream_visibly() {
    for (grace, signals_again, code) in [("200ms", false, 0), ("1h", true, 1)] {
        let (mut proxy, listener) =
            by_hand(&format!("[limits]\nshutdown_grace = \"{grace}\"")).await;
        let mut client = proxy.write("GET / HTTP/1.0\r\n\r\n").await;
        let (mut upstream, _) = next_request(&listener).await;
        say(&mut upstream, STREAM_START).await;
        read_until(&mut client, "data: 1\n\n").await;
        stop(&proxy, Signal::TERM).await;
        if signals_again {
            kill_process(proxy.pid(), Signal::TERM).unwrap();
        }
        assert_eq!(proxy.exit_code().await, Some(code));
        assert!(soon(client.read_to_end(&mut Vec::new())).await.is_err());
    }
}
