//! An HTTP/2 stream that the server did not process leaves a gateway's idempotency key free.

use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;
use crate::tls::{acceptor, trusting};

const PREFACE_LENGTH: usize = 24;
const HEADERS: u8 = 1;
const SETTINGS: &[u8] = b"\0\0\0\x04\0\0\0\0\0";
const REFUSE_STREAM_1: &[u8] = b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x07";
const GO_AWAY_BEFORE_1: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";
const GO_AWAY_AFTER_1: &[u8] = b"\0\0\x08\x07\0\0\0\0\0\0\0\0\x01\0\0\0\0";
const STATUS_200_ON_1: &[u8] = b"\0\0\x01\x01\x05\0\0\0\x01\x88";

#[tokio::test]
async fn only_a_stream_that_may_have_run_uses_up_its_key() {
    for (first, status) in [(REFUSE_STREAM_1, 200), (GO_AWAY_BEFORE_1, 200), (GO_AWAY_AFTER_1, 502)]
    {
        let ((listener, address), (tls, roots)) = (listen().await, acceptor(&["h2"]));
        // Each connection answers its first request with one frame, and ends.
        tokio::spawn(async move {
            for answer in [first, STATUS_200_ON_1] {
                let mut peer = tls.accept(listener.accept().await.unwrap().0).await.unwrap();
                peer.read_exact(&mut [0; PREFACE_LENGTH]).await.unwrap();
                peer.write_all(SETTINGS).await.unwrap();
                let mut head = [0; 9];
                while head[3] != HEADERS {
                    peer.read_exact(&mut head).await.unwrap();
                    let length = u32::from_be_bytes([0, head[0], head[1], head[2]]);
                    peer.read_exact(&mut vec![0; length as usize]).await.unwrap();
                }
                peer.write_all(answer).await.unwrap();
                peer.shutdown().await.unwrap();
                let _ = peer.read_to_end(&mut Vec::new()).await;
            }
        });
        let (folder, mut command) = (tempfile::tempdir().unwrap(), paceline());
        command.args(["gateway", "--listen=0", &format!("--upstream=https://{address}")]);
        command.arg("--idempotency").arg(folder.path().join("keys")).envs([trusting(&roots)]);
        let gateway = Proxy::spawn(&mut command).await;
        let pay = || gateway.send(Request::post("/").header("idempotency-key", "k"), "");
        pay().await;
        assert_eq!(pay().await.status(), status, "{first:?}");
    }
}
