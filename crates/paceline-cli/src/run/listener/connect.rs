//! `CONNECT`: a connection that is paced if it carries HTTP to a chosen host, and else tunnelled.

use std::io;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::uri::Authority;
use http::{Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::io::InspectReader;

use super::{State, Way, challenge, intercept};
use crate::forward::{Connector, Upstream, root_cause};
use crate::run::choice::origin;
use crate::run::trust::upstream_roots;
use crate::serve::{Accepted, BoxError, Problem, lack_of_descriptors};
use crate::usage::say;

const ESTABLISHED: &[u8] = b"HTTP/1.1 200 Connection established\r\n\r\n";
/// From our preloads, which hand their socket to TLS at once and so cannot read an answer.
const QUIET: &str = "paceline-quiet";
const LONGEST_HEAD: usize = 16 << 10;
/// A client that is silent for this long is waiting for its server to speak first.
const FIRST_BYTE_PATIENCE: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE: u8 = 22;
const TUNNEL_BUFFER: usize = 32 << 10;

struct Connect {
    authority: Authority,
    /// `None` without the token.
    way: Option<Way>,
    is_quiet: bool,
    /// It reads none of the variables that would make it trust us.
    is_distrustful: bool,
}

/// Whether the client opens with `CONNECT`. Nothing is taken from the socket.
pub async fn is_next(client: &Accepted) -> bool {
    let mut start = [0; 3];
    let peeked = timeout(client.read_timeout(), client.stream.peek(&mut start)).await;
    matches!(peeked, Ok(Ok(length @ 1..)) if b"CON".starts_with(&start[..length]))
}

pub async fn serve(mut client: Accepted, listener: &State) {
    let head = timeout(client.read_timeout(), read_head(&mut client.stream)).await;
    let connect = head.ok().and_then(Result::ok).and_then(|head| Connect::parse(&head, listener));
    let origins = connect.as_ref().and_then(|connect| {
        origin(true, &connect.authority).zip(origin(false, &connect.authority))
    });
    let Some((connect, (secure, plain))) = connect.zip(origins) else {
        let problem = Problem::bad_request("CONNECT takes a host and a port");
        return client.refuse(problem.into_response()).await;
    };
    let Some(way) = connect.way else { return client.refuse(challenge()).await };
    let is_chosen =
        listener.hosts.covers(&secure) && !listener.is_own(&secure) && !connect.is_distrustful;
    if !is_chosen {
        return tunnel(client, listener, way, &secure, &[], !connect.is_quiet).await;
    }
    if !connect.is_quiet && client.stream.write_all(ESTABLISHED).await.is_err() {
        return;
    }
    let mut start = [0; 8];
    let length = match timeout(FIRST_BYTE_PATIENCE, client.stream.peek(&mut start)).await {
        Ok(Ok(0) | Err(_)) => return,
        Ok(Ok(length)) => length,
        Err(_) => 0,
    };
    let declined = match &start[..length] {
        [TLS_HANDSHAKE, ..] => intercept::tls(client, listener, way, &secure).await,
        start if is_http1(start) => intercept::plain(client, listener, way, &plain).await,
        _ => Some((client, Vec::new())),
    };
    if let Some((client, read)) = declined {
        tunnel(client, listener, way, &secure, &read, false).await;
    }
}

fn is_http1(start: &[u8]) -> bool {
    let methods = ["GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS ", "QUERY "];
    methods.iter().any(|method| start.starts_with(method.as_bytes()))
}

/// Leaves whatever follows the head in the socket.
async fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let (mut head, mut chunk) = (Vec::new(), [0; 1024]);
    while !head.ends_with(b"\r\n\r\n") {
        let (known, peeked) = (head.len(), stream.peek(&mut chunk).await?);
        if peeked == 0 || known > LONGEST_HEAD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.extend_from_slice(&chunk[..peeked]);
        let end = head.windows(4).position(|bytes| bytes == b"\r\n\r\n");
        head.truncate(end.map_or(head.len(), |end| end + 4));
        stream.read_exact(&mut chunk[..head.len() - known]).await?;
    }
    Ok(head)
}

impl Connect {
    fn parse(head: &[u8], listener: &State) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head).ok().filter(|_| request.method == Some("CONNECT"))?;
        let header = |name: &str| {
            let header = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
            header.map(|header| header.value)
        };
        let agent = header("user-agent").unwrap_or_default();
        let is_git = agent.starts_with(b"git/") && std::env::var_os("GIT_SSL_CAINFO").is_none();
        Some(Self {
            authority: request.path?.parse().ok().filter(|it: &Authority| it.port().is_some())?,
            way: header("proxy-authorization").and_then(|it| listener.address.admit(it)),
            is_quiet: header(QUIET).is_some(),
            is_distrustful: is_git || agent.starts_with(b"Wget/"),
        })
    }
}

/// Joins the client to its host, to which `read` is sent first.
async fn tunnel(
    mut client: Accepted,
    listener: &State,
    way: Way,
    to: &Upstream,
    read: &[u8],
    answers: bool,
) {
    let is_own = listener.is_own(to);
    let turns =
        if is_own { Default::default() } else { listener.hosts.unpaced.counter(to.authority()) };
    let dial = async { way.of(Connector::new(to, upstream_roots)?).dial().await };
    let mut server = match dial.await {
        Ok(server) => TokioIo::new(server),
        Err(error) => {
            static TOLD: Once = Once::new();
            if lack_of_descriptors().is_some() {
                TOLD.call_once(|| say("out of file descriptors, of which each connection takes two; raise `ulimit -Hn`"));
            }
            if answers {
                client.refuse(unreachable(&error)).await;
            }
            return;
        }
    };
    // A client that speaks after its server has is most likely making a request.
    let server_spoke = AtomicBool::new(true);
    let copied = async {
        server.write_all(read).await?;
        if answers {
            client.stream.write_all(ESTABLISHED).await?;
        }
        let mut server = InspectReader::new(server, |_| server_spoke.store(true, Relaxed));
        let mut client = InspectReader::new(&mut client.stream, |_| {
            turns.fetch_add(server_spoke.swap(false, Relaxed).into(), Relaxed);
        });
        let size = TUNNEL_BUFFER;
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await
    };
    if copied.await.is_err() {
        // A cut must not look like an end.
        let _ = socket2::SockRef::from(&client.stream).set_linger(Some(Duration::ZERO));
    }
}

fn unreachable(error: &BoxError) -> Response<Full<bytes::Bytes>> {
    let cause = root_cause(error);
    let detail = format!("could not connect to the server ({cause})");
    let mut response = Problem::new(StatusCode::BAD_GATEWAY, "unreachable", detail).into_response();
    // Clients show only the status line of a failed `CONNECT`.
    if let Ok(phrase) = hyper::ext::ReasonPhrase::try_from(format!("paceline: {cause}")) {
        response.extensions_mut().insert(phrase);
    }
    response
}
