//! One request's way through the gateway: quota, idempotency, overload, upstream.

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
    QuotaService,
};
use tower::{Layer, Service, ServiceExt};

use super::Route;
use super::forward::{AnswerBody, FORWARDED_FOR, Forward};
use crate::forward::Upload;
use crate::routing::Mounts;
use crate::serve::{Guard, Handler};

type Shedding<B> = OverloadService<Forward<B>>;
type Keyed<B> = IdempotencyService<Shedding<IdempotencyBody<B>>>;

/// A type for each set of layers, so that no request pays for an absent layer or for a box.
enum Stack {
    Bare(Shedding<Upload>),
    Keyed(Keyed<Upload>),
    Metered(QuotaService<Shedding<QuotaBody<Upload>>>),
    Both(QuotaService<Keyed<QuotaBody<Upload>>>),
}

/// The body from either inner stack, or that of a refusal by the layer or by us.
type OrRefusal<B> = Either<B, Full<Bytes>>;
type Bare = OverloadBody<AnswerBody>;
type Replied = OrRefusal<Either<Bare, IdempotencyBody<Bare>>>;

impl Stack {
    fn new(route: &Arc<Route>) -> Self {
        fn shedding<B>(route: &Arc<Route>) -> Shedding<B> {
            route.overload.layer(Forward::new(route.clone()))
        }
        match (&route.quota, &route.idempotency) {
            (None, None) => Self::Bare(shedding(route)),
            (None, Some(keys)) => Self::Keyed(keys.layer(shedding(route))),
            (Some(quota), None) => Self::Metered(quota.layer(shedding(route))),
            (Some(quota), Some(keys)) => Self::Both(quota.layer(keys.layer(shedding(route)))),
        }
    }

    async fn answer(&self, request: Request<Upload>) -> Response<Replied> {
        match self {
            Self::Bare(it) => call(it, request).await.map(|body| Left(Left(body))),
            Self::Keyed(it) => call(it, request).await.map(|body| Left(Right(body))),
            Self::Metered(it) => call(it, request).await.map(|body| map_served(body, Left)),
            Self::Both(it) => call(it, request).await.map(|body| map_served(body, Right)),
        }
    }
}

fn call<S>(service: &S, request: Request<Upload>) -> impl Future<Output = S::Response> + Send
where
    S: Service<Request<Upload>, Error = Infallible, Future: Send> + Clone + Send,
{
    let call = service.clone().oneshot(request);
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

/// One thread's handler, with that thread's connections.
pub struct Worker {
    guard: Guard,
    lanes: Mounts<(Arc<Route>, Stack)>,
}

impl Worker {
    pub fn new(guard: Guard, routes: &[Arc<Route>]) -> Self {
        let lane =
            |route: &Arc<Route>| (route.to.mount.clone(), (route.clone(), Stack::new(route)));
        Self { guard, lanes: routes.iter().map(lane).collect() }
    }
}

impl Handler for Worker {
    type Body = Replied;

    async fn handle(&self, mut request: Request<Incoming>, peer: SocketAddr) -> Response<Replied> {
        let (lane, headers) = (self.lanes.find(request.uri().path()), request.headers());
        // A page cannot add the header to a request for another site, so a front server did.
        let is_relayed = lane.as_ref().is_ok_and(|(route, _)| route.trusts(peer.ip()))
            && headers.contains_key(FORWARDED_FOR);
        let admitted =
            if is_relayed { self.guard.check_host(headers) } else { self.guard.check(headers) };
        let (route, stack) = match admitted.and(lane) {
            Ok(lane) => lane,
            Err(problem) => return problem.into_response().map(Right),
        };
        if let Some(urgency) = route.priorities.of(&request, route.to.mount.len()) {
            request.extensions_mut().insert(urgency);
        }
        request.extensions_mut().insert(PeerAddr(peer));
        let request = request.map(Upload::new);
        let upload = request.body().clone();
        tokio::select! {
            biased;
            response = stack.answer(request) => response,
            problem = upload.broken() => problem.into_response().map(Right),
        }
    }
}
