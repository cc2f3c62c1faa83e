//! The innermost service: sends a request once, and says whether it can have run.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, Request, Response, StatusCode};
use http_body_util::{Either, Full};
use paceline::server::NotRun;
use tokio::time::sleep;
use tower::Service;
use tracing::warn;

use super::Route;
use super::site::Site;
use super::timed::Timed;
use crate::forward::{Client, Payload, Relay, Upgrade, Upload, relay};
use crate::logs::access::Visit;
use crate::serve::{BoxError, Problem};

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
            let site = match Site::readdress(route, &mut request) {
                Ok(site) => site,
                Err(problem) => return Ok(not_run(problem)),
            };
            Visit::of(&request).inspect(|visit| visit.note_sent());
            if upgrade.is_some() {
                Upgrade::announce(request.headers_mut());
            }
            let timeout = route.timeout.or(is_keyed.then_some(KEYED_TIMEOUT));
            let mut timer = timeout.map(|timeout| Box::pin(sleep(timeout)));
            let mut may_have_run = false;
            let result = tokio::select! {
                biased;
                result = client.send(request, &mut may_have_run) => result.map_err(Some),
                Some(()) = async { timer.as_mut()?.await; Some(()) } => Err(None),
            };
            let response = match result {
                Ok(response) => response,
                Err(error) => return Ok(failure(route, error, may_have_run, is_repeatable)),
            };
            let timer = timer.filter(|_| is_keyed);
            let mut response = relay(response.map(|body| Timed { body, timer }));
            site.keep_links(&route.to, response.headers_mut());
            if let Some(upgrade) = upgrade {
                upgrade.complete(&mut response);
            }
            Ok(response.map(Either::Left))
        })
    }
}

/// Our own answer to a request that got no response. There is no `error` after a timeout.
fn failure(
    route: &Route,
    error: Option<BoxError>,
    may_have_run: bool,
    is_repeatable: bool,
) -> Answer {
    let is_upload = |error: &BoxError| error.downcast_ref().is_some_and(hyper::Error::is_user);
    let (status, reason, detail) = match &error {
        _ if !may_have_run => (
            StatusCode::BAD_GATEWAY,
            "unreachable",
            "the upstream cannot be reached, or did not take the request",
        ),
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
        let cause = error.filter(|_| !may_have_run).map(anyhow::Error::from_boxed);
        let cause = cause.map(|error| error.root_cause().to_string());
        warn!(upstream = route.to.name, reason, cause, skipped, "no response");
    }
    let problem = Problem::new(status, reason, detail).with("may_have_run", may_have_run);
    if !may_have_run {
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
