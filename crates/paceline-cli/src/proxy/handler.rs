//! One request's way through the proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use paceline::http::{Outcome, PaceLayer, PaceService, RequestBody, ResponseBody, Unrepeatable};
use tower::{Layer, ServiceExt};

use super::{Route, answer, options, rules};
use crate::forward::{Client, Relay, Upgrade, Upload, relay};
use crate::routing::Mounts;
use crate::serve::{Guard, Handler, Problem};

/// One thread's handler, with that thread's connections.
pub struct Worker {
    guard: Guard,
    lanes: Mounts<Lane>,
}

struct Lane {
    route: Arc<Route>,
    client: PaceService<Client<RequestBody<Upload>>>,
}

impl Worker {
    pub fn new(guard: Guard, routes: &[Arc<Route>]) -> Self {
        let lane = |route: &Arc<Route>| {
            let layer = PaceLayer::new(route.line.clone()).provider(route.provider);
            let client = layer.layer(route.to.connector.client());
            (route.to.mount.clone(), Lane { client, route: route.clone() })
        };
        Self { guard, lanes: routes.iter().map(lane).collect() }
    }

    /// Makes a client's request into an upstream's. Also returns whether it declared a timeout.
    fn prepare(&self, request: &mut Request<Incoming>) -> Result<(&Lane, bool), Problem> {
        self.guard.check(request.headers())?;
        let lane = self.lanes.find(request.uri().path())?;
        let route = &*lane.route;
        route.check_reachable()?;
        let options = options::take(request.headers_mut(), &route.recent_need)?;
        let options = rules::apply(&route.rules, request, route.to.mount.len(), options);
        route.to.address(request)?;
        let Some(options) = options else { return Ok((lane, false)) };
        let has_timeout = options.max_elapsed.is_some();
        request.extensions_mut().insert(options);
        Ok((lane, has_timeout))
    }
}

impl Handler for Worker {
    type Body = Either<Relay<ResponseBody<Incoming>>, Full<Bytes>>;

    async fn handle(&self, mut request: Request<Incoming>, _: SocketAddr) -> Response<Self::Body> {
        let upgrade = Upgrade::take(&mut request);
        let (lane, started) = match self.prepare(&mut request) {
            Ok((lane, has_timeout)) => (lane, has_timeout.then(Instant::now)),
            Err(problem) => return problem.into_response().map(Either::Right),
        };
        if upgrade.is_some() {
            Upgrade::announce(request.headers_mut());
        }
        let request = request.map(Upload::new);
        let upload = request.body().clone();
        let result = tokio::select! {
            biased;
            result = lane.client.clone().oneshot(request) => result,
            problem = upload.broken() => return problem.into_response().map(Either::Right),
        };
        let mut response = match result {
            Ok(response) => relay(response),
            Err(error) => return answer::failure(&error, &lane.route.line).map(Either::Right),
        };
        let outcome = response.extensions_mut().remove::<Outcome>();
        if let Some(answer) = outcome.as_ref().and_then(answer::shutting_down) {
            return answer.map(Either::Right);
        }
        if let Some(upgrade) = upgrade {
            upgrade.complete(&mut response);
        }
        if response.extensions().get::<Unrepeatable>().is_some() {
            // Even on a success, since the SDKs send a request again if its response is cut.
            answer::forbid_retry(&mut response);
        }
        if let Some(started) = started
            && response.status().is_success()
        {
            lane.route.recent_need.record(started.elapsed(), outcome.as_ref());
        }
        if let Some(outcome) = outcome {
            answer::annotate(&mut response, &outcome);
        }
        response.map(Either::Left)
    }
}
