//! Stands in for a chosen host at the far end of a tunnel.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::server::StartHandshake;

use super::{State, Way};
use crate::forward::Upstream;
use crate::proxy::Answer;
use crate::run::hosts::Host;
use crate::serve::{Accepted, Handler, SHOULD_RETRY, serve_http};

/// How long a first client waits while we try the host's own TLS. It is within the 5 s that the
/// SDKs allow for connecting.
const VETTING_PATIENCE: Duration = Duration::from_secs(2);
/// A client that hangs up this soon, and has asked nothing, did not like the certificate.
const AT_ONCE: Duration = Duration::from_secs(1);

const REJECTED: &str = "a client rejected paceline's certificate, and lost that connection; have it trust the file named in \
    SSL_CERT_FILE, or give it a base URL with --env NAME=URL";

/// A connection that is to be tunnelled after all, and what has been read from it.
pub type Declined = (Accepted, Vec<u8>);

pub async fn plain(
    client: Accepted,
    listener: &State,
    way: Way,
    origin: &Upstream,
) -> Option<Declined> {
    let Some(host) = listener.hosts.find(origin).await else { return Some((client, Vec::new())) };
    serve_http(client.into_socket(), &Interceptor { listener, way, host: &host }).await;
    None
}

pub async fn tls(
    mut client: Accepted,
    listener: &State,
    way: Way,
    origin: &Upstream,
) -> Option<Declined> {
    let (mut read, patience) = (Vec::new(), client.read_timeout());
    let hello = timeout(patience, read_hello(&mut client.stream, &mut read)).await;
    let hello = hello.ok().flatten().filter(offers_http1);
    let Some(hello) = hello else { return Some((client, read)) };
    let Some(host) = listener.hosts.find(origin).await else { return Some((client, read)) };
    // The client cannot be handed over once it has our certificate, so the host's is tried first.
    let forwarder = listener.forwarder(host.route("/"), way);
    host.vetted
        .get_or_init(async || drop(timeout(VETTING_PATIENCE, forwarder.warm_up()).await))
        .await;
    // Until one has trusted us they go singly, so that a rejection costs one connection and not all.
    let turn = match host.is_trusted.load(Relaxed) {
        true => None,
        false => timeout(VETTING_PATIENCE, host.first_handshakes.lock()).await.ok(),
    };
    let turn = turn.filter(|_| !host.is_trusted.load(Relaxed));
    let config = host.tls(&listener.hosts.authority).filter(|_| !host.is_tunnelled());
    let Some(config) = config else { return Some((client, read)) };

    let began = Instant::now();
    let handshake = StartHandshake::from_parts(hello, client.into_tls_socket()).into_stream(config);
    // Some clients give no reason. But neither does one that has been cancelled, or had a
    // connection to spare, so a hang-up counts only while no client has made a request.
    let is_suspect = || began.elapsed() < AT_ONCE && !host.has_had_requests();
    let is_rejected = match timeout(patience, handshake).await {
        Ok(Ok(stream)) => {
            host.is_trusted.store(true, Relaxed);
            drop(turn);
            let requests =
                serve_http(Box::new(stream), &Interceptor { listener, way, host: &host }).await;
            // The first may have been a check that the host is up.
            requests == 0 && is_suspect() && host.had_hang_up.swap(true, Relaxed)
        }
        Ok(Err(error)) => is_about_tls(&error) || is_suspect(),
        Err(_) => false,
    };
    if is_rejected {
        host.tunnel(REJECTED);
    }
    None
}

/// Keeps in `read` all that it takes from the client.
async fn read_hello(
    stream: &mut TcpStream,
    read: &mut Vec<u8>,
) -> Option<rustls::server::Accepted> {
    let (mut acceptor, mut fed) = (Acceptor::default(), 0);
    loop {
        if fed == read.len() {
            read.reserve(4096);
            stream.read_buf(read).await.ok().filter(|&length| length > 0)?;
        }
        fed += acceptor.read_tls(&mut &read[fed..]).ok()?;
        if let Some(hello) = acceptor.accept().ok()? {
            return (fed == read.len()).then_some(hello);
        }
    }
}

/// gRPC, for one, speaks only HTTP/2.
fn offers_http1(hello: &rustls::server::Accepted) -> bool {
    hello.client_hello().alpn().is_none_or(|mut offers| offers.any(|it| it.starts_with(b"http/1.")))
}

fn is_about_tls(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

struct Interceptor<'a> {
    listener: &'a State,
    way: Way,
    host: &'a Host,
}

impl Handler for Interceptor<'_> {
    type Body = Answer;

    async fn handle(&self, request: Request<Incoming>, _: SocketAddr) -> Response<Answer> {
        let forwarder = self.listener.forwarder(self.host.route(request.uri().path()), self.way);
        let mut response = forwarder.forward(request).await;
        let has_failed = response.status().as_u16() >= 400;
        if has_failed && self.host.origin.is_tls() && self.host.needs_clients_tls() {
            // The client's next try gets a tunnel, and may do better than we did.
            if matches!(response.body(), Answer::Right(_)) {
                response.headers_mut().remove(SHOULD_RETRY);
            }
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
