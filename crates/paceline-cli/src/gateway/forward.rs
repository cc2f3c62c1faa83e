//! The innermost service: sends a request once, and says whether it can have run.

use std::convert::Infallible;
use std::io::Write;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::FORWARDED;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use paceline::server::{NotRun, PeerAddr};
use tokio::time::sleep;
use tower::Service;
use tracing::warn;

use super::Route;
use super::timed::Timed;
use crate::forward::{Client, Payload, Relay, Upgrade, Upload, relay};
use crate::serve::{BoxError, Problem};

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// The ways in which a request says whom it is from.
static ADDRESS_CLAIMS: [HeaderName; 3] =
    [FORWARDED_FOR, FORWARDED, HeaderName::from_static("x-real-ip")];
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// A keyed call outlives its client, so it needs an end even where no timeout is set. This is
/// longer than the SDKs wait for a model.
const KEYED_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// Nobody knows when the upstream will be back, so clients are asked back soon.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub type AnswerBody = Either<Relay<Timed>, Full<Bytes>>;
type Answer = Response<AnswerBody>;

/// One worker's way to one upstream.
pub struct Forward<B>(Arc<Way<B>>);

struct Way<B> {
    route: Arc<Route>,
    client: Client<B>,
}

impl<B> Forward<B> {
    pub fn new(route: Arc<Route>) -> Self {
        Self(Arc::new(Way { client: route.to.connector.wary_client(), route }))
    }
}

impl<B> Clone for Forward<B> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<B: Payload> Service<Request<B>> for Forward<B> {
    type Response = Answer;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Answer, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let way = self.0.clone();
        Box::pin(async move {
            let Way { route, client } = &*way;
            let is_keyed = route.idempotency.is_some()
                && !request.method().is_safe()
                && request.headers().contains_key(IDEMPOTENCY_KEY);
            let is_repeatable = request.method().is_idempotent();
            let upgrade = Upgrade::take(&mut request);
            if let Err(problem) = readdress(route, &mut request) {
                return Ok(not_run(problem));
            }
            if upgrade.is_some() {
                Upgrade::announce(request.headers_mut());
            }
            let timeout = route.timeout.or(is_keyed.then_some(KEYED_TIMEOUT));
            let mut timer = timeout.map(|timeout| Box::pin(sleep(timeout)));
            let mut has_left = false;
            let result = tokio::select! {
                biased;
                result = client.send(request, &mut has_left) => result.map_err(Some),
                Some(()) = async { timer.as_mut()?.await; Some(()) } => Err(None),
            };
            let response = match result {
                Ok(response) => response,
                Err(error) => return Ok(failure(route, error, has_left, is_repeatable)),
            };
            let timer = timer.filter(|_| is_keyed);
            let mut response = relay(response.map(|body| Timed { body, timer }));
            if let Some(upgrade) = upgrade {
                upgrade.complete(&mut response);
            }
            Ok(response.map(Either::Left))
        })
    }
}

fn readdress<B>(route: &Route, request: &mut Request<B>) -> Result<(), Problem> {
    // First, since a client can have any header dropped by naming it in `Connection`.
    route.to.address(request)?;
    if let Some(PeerAddr(peer)) = request.extensions().get() {
        let peer = peer.ip().to_canonical();
        name_peer(request.headers_mut(), peer, route.trusts(peer));
    }
    Ok(())
}

fn name_peer(headers: &mut HeaderMap, peer: IpAddr, is_trusted: bool) {
    let mut chain = Vec::new();
    if is_trusted {
        for earlier in headers.get_all(FORWARDED_FOR) {
            chain.extend_from_slice(earlier.as_bytes());
            chain.extend_from_slice(b", ");
        }
    } else if headers.keys().any(|name| ADDRESS_CLAIMS.contains(name)) {
        ADDRESS_CLAIMS.iter().for_each(|name| drop(headers.remove(name)));
    }
    write!(chain, "{peer}").expect("a vector takes any bytes");
    let chain = HeaderValue::try_from(chain).expect("header values and an address are joined");
    headers.insert(FORWARDED_FOR, chain);
}

/// Our own answer to a request that got no response. There is no `error` after a timeout.
fn failure(route: &Route, error: Option<BoxError>, has_left: bool, is_repeatable: bool) -> Answer {
    let is_upload = |error: &BoxError| error.downcast_ref().is_some_and(hyper::Error::is_user);
    let (status, reason, detail) = match &error {
        _ if !has_left => {
            (StatusCode::BAD_GATEWAY, "unreachable", "the upstream cannot be reached")
        }
        // The client's fault, which must not count against the upstream.
        Some(error) if is_upload(error) => {
            return Upload::broke_off().into_response().map(Either::Right);
        }
        Some(_) => (StatusCode::BAD_GATEWAY, "broken", "the upstream's connection broke"),
        None => (StatusCode::GATEWAY_TIMEOUT, "timeout", "the upstream did not answer in time"),
    };
    route.unanswered.fetch_add(1, Relaxed);
    if let Some(skipped) = route.failure_lines.take() {
        // Why connecting failed is known before the request is used, so cannot quote it.
        let cause = error.filter(|_| !has_left).map(anyhow::Error::from_boxed);
        let cause = cause.map(|error| error.root_cause().to_string());
        warn!(upstream = route.to.name, reason, cause, skipped, "no response");
    }
    let problem = Problem::new(status, reason, detail).with("may_have_run", has_left);
    if !has_left {
        return not_run(problem.retry_after(Some(RETRY_AFTER)));
    }
    let problem = if is_repeatable { problem } else { problem.permanent() };
    problem.into_response().map(Either::Right)
}

fn not_run(problem: Problem) -> Answer {
    let mut response = problem.into_response().map(Either::Right);
    response.extensions_mut().insert(NotRun);
    response
}
