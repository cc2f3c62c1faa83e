//! One request's way through the proxy.

use std::sync::{Arc, Once};
use std::time::Instant;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use paceline::http::{Outcome, Pace, PaceLayer, Provider, RequestBody, ResponseBody, Unrepeatable};
use paceline::{Line, Settings};
use tower::{Layer, ServiceExt};

use super::answer;
use super::options::{self, RecentNeed};
use super::upload::Upload;
use crate::forward::{Client, Connector, Relay, Upstream, relay};
use crate::serve::{Guard, Handler, Problem};
use crate::usage::say;

/// One upstream, and what all workers share about it.
pub struct Route {
    pub upstream: Upstream,
    pub connector: Connector,
    pub line: Line,
    provider: Provider,
    /// The path prefix under which it is served; empty for the root.
    mount: String,
    recent_need: RecentNeed,
    obstacle_told: Once,
}

impl Route {
    pub fn new(
        upstream: Upstream,
        provider: Provider,
        settings: Settings,
        mount: String,
    ) -> anyhow::Result<Self> {
        let connector = Connector::new(&upstream)?;
        let line = Line::new(settings)?;
        let (recent_need, obstacle_told) = (RecentNeed::default(), Once::new());
        Ok(Self { upstream, connector, line, provider, mount, recent_need, obstacle_told })
    }

    /// Ends a call that could never connect, which the line would take for an outage and hold.
    fn check_reachable(&self) -> Result<(), Problem> {
        let Some(obstacle) = self.connector.obstacle() else { return Ok(()) };
        self.obstacle_told.call_once(|| say(format_args!("{}: {obstacle}", self.upstream)));
        Err(Problem::new(StatusCode::BAD_GATEWAY, "unreachable", obstacle).permanent())
    }

    fn serves(&self, path: &str) -> bool {
        self.mount.is_empty()
            || path
                .strip_prefix(&self.mount)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// One thread's handler, with that thread's connections.
pub struct Worker {
    guard: Guard,
    route: Arc<Route>,
    client: Pace<Client<RequestBody<Upload>>>,
}

impl Worker {
    pub fn new(guard: Guard, route: Arc<Route>) -> Self {
        let layer = PaceLayer::new(route.line.clone()).provider(route.provider);
        Self { guard, client: layer.layer(route.connector.client()), route }
    }

    /// Makes a client's request into the upstream's. Returns whether it declared a timeout.
    fn prepare(&self, request: &mut Request<Incoming>) -> Result<bool, Problem> {
        let route = &*self.route;
        self.guard.check(request.headers())?;
        if !route.serves(request.uri().path()) {
            let detail = "the path does not start with this proxy's token; use the whole base URL that the program was given";
            return Err(Problem::new(StatusCode::NOT_FOUND, "unknown_route", detail).permanent());
        }
        route.check_reachable()?;
        let options = options::take(request.headers_mut(), &route.recent_need)?;
        route.upstream.address(request, route.mount.len())?;
        route.connector.authorize(request.headers_mut());
        let Some(options) = options else { return Ok(false) };
        let has_timeout = options.max_elapsed.is_some();
        request.extensions_mut().insert(options);
        Ok(has_timeout)
    }
}

impl Handler for Worker {
    type Body = Either<Relay<ResponseBody<Incoming>>, Full<Bytes>>;

    async fn handle(&self, mut request: Request<Incoming>) -> Response<Self::Body> {
        let started = match self.prepare(&mut request) {
            Ok(has_timeout) => has_timeout.then(Instant::now),
            Err(problem) => return problem.into_response().map(Either::Right),
        };
        let request = request.map(Upload::new);
        let upload = request.body().clone();
        let result = tokio::select! {
            biased;
            result = self.client.clone().oneshot(request) => result,
            () = upload.broken() => {
                let problem = Problem::bad_request("the request body broke off before its end");
                return problem.into_response().map(Either::Right);
            }
        };
        let mut response = match result {
            Ok(response) => relay(response),
            Err(error) => return answer::failure(&error, &self.route.line).map(Either::Right),
        };
        let outcome = response.extensions_mut().remove::<Outcome>();
        if response.extensions().get::<Unrepeatable>().is_some() {
            // Even on a success, since the SDKs send a request again if its response is cut.
            answer::forbid_retry(&mut response);
        }
        if let Some(started) = started
            && response.status().is_success()
        {
            self.route.recent_need.record(started.elapsed(), outcome.as_ref());
        }
        if let Some(outcome) = outcome {
            answer::annotate(&mut response, &outcome);
        }
        response.map(Either::Left)
    }
}
