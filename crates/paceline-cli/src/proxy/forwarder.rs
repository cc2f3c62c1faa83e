//! One request's way through the line to its upstream, and back.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use paceline::http::{Outcome, PaceLayer, PaceService, RequestBody, RequestOptions, ResponseBody};
use paceline_http::Signature;
use tower::{Layer, ServiceExt};

use super::call::{Call, Followed};
use super::{Failure, Route, answer, options, rules};
use crate::forward::{Client, Download, Relay, Upgrade, Upload, relay};
use crate::logs::access::Visit;
use crate::routing::Asked;
use crate::serve::Problem;

/// The upstream's body, or one of ours.
pub type Answer = Either<Followed<Relay<ResponseBody<Download>>>, Full<Bytes>>;

/// One thread's connections to one upstream.
pub struct Forwarder {
    pub route: Arc<Route>,
    pool: Client<RequestBody<Upload>>,
    client: PaceService<Client<RequestBody<Upload>>>,
}

impl Forwarder {
    pub fn new(route: Arc<Route>) -> Self {
        Self::through(route.to.connector.client(), route)
    }

    /// For clients that would not have used the environment's proxy.
    pub fn direct(route: Arc<Route>) -> Self {
        Self::through(route.to.connector.direct().client(), route)
    }

    fn through(pool: Client<RequestBody<Upload>>, route: Arc<Route>) -> Self {
        let client = PaceLayer::new(route.line.clone())
            .provider(route.provider)
            .refusal_status(route.refusal_status.iter().copied())
            .layer(pool.clone());
        Self { route, pool, client }
    }

    /// Connects ahead of the first request. The connector's findings say how that went.
    pub async fn warm_up(&self) {
        self.pool.warm_up().await;
    }

    pub async fn forward(&self, request: Request<Incoming>) -> Response<Answer> {
        let mut request = request.map(Upload::new);
        let visit = Visit::of(&request).cloned();
        if let Some(visit) = &visit {
            let Route { to, rules, .. } = &*self.route;
            let asked = Asked::new(request.method(), &request.uri().path()[to.mount.len()..]);
            let rule = rules.iter().find(|rule| asked.may_be(&rule.selector));
            visit.note_route(&to.name, rule.map(|rule| rule.name.as_str()));
        }
        let mut call = Call::begin(&self.route, &request);
        let is_from_aws_sdk = request.headers().keys().any(|name| name.as_str() == "x-amz-date");
        let upgrade = Upgrade::take(&mut request);
        if let Err(problem) = self.prepare(&mut request, &call) {
            call.fail(Failure::Rejected);
            return problem.into_response().map(Either::Right);
        }
        if upgrade.is_some() {
            Upgrade::announce(request.headers_mut());
        }
        let upload = request.body().clone();
        let result = tokio::select! {
            biased;
            result = self.client.clone().oneshot(request) => result,
            problem = upload.broken() => return problem.into_response().map(Either::Right),
        };
        if let Some(visit) = visit {
            let outcome = match &result {
                Ok(response) => response.extensions().get::<Outcome>(),
                Err(error) => Some(error.outcome()),
            };
            // A call that went straight through has none.
            let (attempts, waited) =
                outcome.map_or((1, Duration::ZERO), |it| (it.attempts, it.waited));
            visit.note_effort(attempts, waited);
        }
        let mut response = match result {
            Ok(response) => {
                let mut response = relay(response);
                let outcome = response.extensions_mut().remove::<Outcome>();
                let mut response = call.respond(response, outcome.as_ref());
                if let Some(answer) = outcome.as_ref().and_then(answer::shutting_down) {
                    return answer.map(Either::Right);
                }
                if let Some(upgrade) = upgrade {
                    upgrade.complete(&mut response);
                }
                if let Some(outcome) = outcome {
                    answer::annotate(&mut response, &outcome);
                }
                response.map(Either::Left)
            }
            Err(error) => {
                call.fail(Failure::of_error(&error));
                answer::failure(&error, &self.route.line).map(Either::Right)
            }
        };
        answer::translate(&mut response, self.route.provider, is_from_aws_sdk);
        response
    }

    /// Makes a client's request into an upstream's.
    fn prepare(&self, request: &mut Request<Upload>, call: &Call) -> Result<(), Problem> {
        let route = &*self.route;
        route.check_reachable()?;
        let options = options::take(request.headers_mut())?;
        let mut options = rules::apply(&route.rules, request, route.to.mount.len(), options);
        let signature = Signature::of(request.uri().query(), request.headers(), SystemTime::now);
        if signature.is_some_and(|it| it.covers_host) && route.to.changes_host(request.headers()) {
            route.warn_of_signed_host();
        }
        let (max_elapsed, blackouts) = route.patience.limits(call.caller(), request, signature);
        // The line's own limit would otherwise be replaced, even by a longer one.
        let own = route.line.settings().max_elapsed;
        options.max_elapsed = max_elapsed.map(|limit| limit.min(own.unwrap_or(limit)));
        if options != RequestOptions::default() {
            request.extensions_mut().insert(options);
        }
        if let Some(blackouts) = blackouts {
            request.extensions_mut().insert(blackouts);
        }
        route.to.address(request)
    }
}
