//! One request's way through the gateway: quota, idempotency, overload, upstream.

use std::borrow::Cow;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Either::{self, Left, Right};
use http_body_util::Full;
use hyper::body::Incoming;
use paceline::server::{
    IdempotencyBody, IdempotencyService, OverloadBody, OverloadService, PeerAddr, QuotaBody,
    QuotaLayer,
};
use tower::{Layer, Service, ServiceExt};

use super::Route;
use super::cors::CrossOrigin;
use super::forward::{AnswerBody, Forward};
use super::site::FORWARDED_FOR;
use crate::forward::Upload;
use crate::logs::access::Visit;
use crate::routing::{Asked, Mounts, Selector};
use crate::serve::{Guard, Handler};

type Shedding<B> = OverloadService<Forward<B>>;
type Keyed<B> = IdempotencyService<Shedding<IdempotencyBody<B>>>;

/// A type for each set of layers, so that no request pays for an absent layer or for a box. Each
/// has one service for requests under no quota, and one to go under a quota.
enum Stack {
    Bare(Shedding<Upload>, Shedding<QuotaBody<Upload>>),
    Keyed(Keyed<Upload>, Keyed<QuotaBody<Upload>>),
}

/// The body from either inner stack, or that of a refusal by the layer or by us.
type OrRefusal<B> = Either<B, Full<Bytes>>;
type Bare = OverloadBody<AnswerBody>;
type Replied = OrRefusal<Either<Bare, IdempotencyBody<Bare>>>;

impl Stack {
    fn new(route: &Arc<Route>) -> Self {
        fn shedding<B>(route: &Arc<Route>) -> Shedding<B> {
            route.overload().layer(Forward::new(route.clone()))
        }
        match &route.idempotency {
            None => Self::Bare(shedding(route), shedding(route)),
            Some(keys) => Self::Keyed(keys.layer(shedding(route)), keys.layer(shedding(route))),
        }
    }

    async fn answer(
        &self,
        request: Request<Upload>,
        quota: Option<&QuotaLayer>,
    ) -> Response<Replied> {
        match (self, quota) {
            (Self::Bare(it, _), None) => {
                call(it.clone(), request).await.map(|body| Left(Left(body)))
            }
            (Self::Keyed(it, _), None) => {
                call(it.clone(), request).await.map(|body| Left(Right(body)))
            }
            (Self::Bare(_, it), Some(quota)) => {
                call(quota.layer(it.clone()), request).await.map(|body| map_served(body, Left))
            }
            (Self::Keyed(_, it), Some(quota)) => {
                call(quota.layer(it.clone()), request).await.map(|body| map_served(body, Right))
            }
        }
    }
}

fn call<S>(service: S, request: Request<Upload>) -> impl Future<Output = S::Response> + Send
where
    S: Service<Request<Upload>, Error = Infallible, Future: Send> + Send,
{
    let call = service.oneshot(request);
    async {
        let Ok(response) = call.await;
        response
    }
}

fn map_served<A, B>(body: OrRefusal<A>, map: impl FnOnce(A) -> B) -> OrRefusal<B> {
    match body {
        Left(served) => Left(map(served)),
        Right(refusal) => Right(refusal),
    }
}

/// A route as one worker serves it.
struct Mounted {
    route: Arc<Route>,
    stack: Stack,
    /// For asking the app about an origin.
    app: Forward<Full<Bytes>>,
    /// Longer prefixes of the same server, which an odd spelling would reach through this one.
    within: Vec<(Selector, Arc<Route>)>,
}

impl Mounted {
    fn new(route: &Arc<Route>, all: &[Arc<Route>]) -> Self {
        let within = all.iter().filter(|other| {
            other.to.mount.len() > route.to.mount.len()
                && other.to.upstream.has_origin_of(&route.to.upstream)
        });
        Self {
            within: within.map(|it| (Selector::under(&it.to.mount), it.clone())).collect(),
            stack: Stack::new(route),
            app: Forward::new(route.clone()),
            route: route.clone(),
        }
    }

    fn quota<B>(&self, request: &Request<B>) -> Option<Cow<'_, QuotaLayer>> {
        let (method, path) = (request.method(), request.uri().path());
        let own = self.route.quotas.of(method, &path[self.route.to.mount.len()..]);
        let reached = self.within.iter().filter(|(it, _)| Asked::new(method, path).may_be(it));
        reached.fold(own, |quota, (_, route)| route.quotas.add_all(quota))
    }
}

/// One thread's handler, with that thread's connections.
pub struct Worker {
    guard: Guard,
    mounts: Mounts<Mounted>,
}

impl Worker {
    pub fn new(guard: Guard, routes: &[Arc<Route>]) -> Self {
        let mounted = |route: &Arc<Route>| (route.to.mount.clone(), Mounted::new(route, routes));
        Self { guard, mounts: routes.iter().map(mounted).collect() }
    }
}

impl Handler for Worker {
    type Body = Replied;

    async fn handle(&self, mut request: Request<Incoming>, peer: SocketAddr) -> Response<Replied> {
        let (mounted, headers) = (self.mounts.find(request.uri().path()), request.headers());
        // A page cannot add the header to a request for another site, so a front server did.
        let is_relayed = mounted.as_ref().is_ok_and(|mounted| mounted.route.trusts(peer.ip()))
            && headers.contains_key(FORWARDED_FOR);
        let admitted =
            if is_relayed { self.guard.check_host(headers) } else { self.guard.check(headers) };
        let mounted @ Mounted { route, stack, app, .. } = match admitted.and(mounted) {
            Ok(mounted) => mounted,
            Err(problem) => return problem.into_response().map(Right),
        };
        if let Some(visit) = Visit::of(&request) {
            let asked = Asked::new(request.method(), &request.uri().path()[route.to.mount.len()..]);
            let rule = route.rules.iter().find(|(_, selector)| asked.may_be(selector));
            visit.note_route(&route.to.name, rule.map(|(name, _)| name.as_str()));
        }
        let (quota, cross_origin) = (mounted.quota(&request), CrossOrigin::of(&request));
        if let Some(urgency) = route.priorities.of(&request, route.to.mount.len()) {
            request.extensions_mut().insert(urgency);
        }
        request.extensions_mut().insert(PeerAddr(peer));
        let request = request.map(Upload::new);
        let upload = request.body().clone();
        let mut response = tokio::select! {
            biased;
            response = stack.answer(request, quota.as_deref()) => response,
            problem = upload.broken() => problem.into_response().map(Right),
        };
        if let Some(asked) = cross_origin {
            Box::pin(route.origins.settle(&asked, response.headers_mut(), app)).await;
        }
        response
    }
}
