//! Carries out the quotas' decisions.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{Either, Full};
use paceline_core::Moment;
use paceline_core::turns::{Arrival, Attempt, Decision, Scope, Standing};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{QuotaBody, Shared, identity};
use crate::server::{ClientKey, Problem};

type Reply<R> = Response<Either<R, Full<Bytes>>>;

/// The service of a [`QuotaLayer`](super::QuotaLayer).
#[derive(Clone, Debug)]
pub struct QuotaService<S> {
    pub(super) inner: S,
    pub(super) shared: Arc<Shared>,
}

pin_project! {
    /// The future of a [`QuotaService`].
    pub struct QuotaFuture<F, R, E> {
        #[pin]
        path: Path<F, R, E>,
    }
}

pin_project! {
    #[project = PathProjection]
    enum Path<F, R, E> {
        Admitted { #[pin] reply: F, standing: Standing, shared: Arc<Shared> },
        Examined { reply: Pin<Box<dyn Future<Output = Result<Reply<R>, E>> + Send>> },
    }
}

impl<S, B, R> Service<Request<B>> for QuotaService<S>
where
    S: Service<Request<QuotaBody<B>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    B: Body<Data = Bytes, Error: Send> + Send + 'static,
    R: 'static,
{
    type Response = Reply<R>;
    type Error = S::Error;
    type Future = QuotaFuture<S::Future, R, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let shared = Arc::clone(&self.shared);
        let Some(sender) = shared.key.identify(request.headers(), request.extensions()) else {
            let reply = async { Ok(ClientKey::no_peer().into_response().map(Either::Right)) };
            return QuotaFuture { path: Path::Examined { reply: Box::pin(reply) } };
        };
        let client = identity::of_client(&sender, shared.seed);
        let admitted = shared.with_turns(|turns, now| {
            turns.meet(client, now, || identity::in_fleet(&sender));
            turns.try_admit(client, now)
        });
        let path = match admitted {
            Some(standing) if standing.delay.is_zero() => {
                let reply = self.inner.call(request.map(QuotaBody::unread));
                Path::Admitted { reply, standing, shared }
            }
            admitted => {
                // The one that was polled ready goes with the request.
                let unready = self.inner.clone();
                let inner = std::mem::replace(&mut self.inner, unready);
                let reply = examine(inner, shared, client, request, admitted);
                Path::Examined { reply: Box::pin(reply) }
            }
        };
        QuotaFuture { path }
    }
}

impl<F: Future<Output = Result<Response<R>, E>>, R, E> Future for QuotaFuture<F, R, E> {
    type Output = Result<Reply<R>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().path.project() {
            PathProjection::Admitted { reply, standing, shared } => {
                let mut response = ready!(reply.poll(cx))?;
                shared.fields.append(*standing, response.headers_mut());
                Poll::Ready(Ok(response.map(Either::Left)))
            }
            PathProjection::Examined { reply } => reply.as_mut().poll(cx),
        }
    }
}

/// For a request that is at or over quota, or may be returning for its turn.
async fn examine<S, B, R>(
    mut inner: S,
    shared: Arc<Shared>,
    client: u64,
    request: Request<B>,
    admitted: Option<Standing>,
) -> Result<Reply<R>, S::Error>
where
    S: Service<Request<QuotaBody<B>>, Response = Response<R>>,
    B: Body<Data = Bytes>,
{
    let (head, body) = request.into_parts();
    let (body, mut decision) = if let Some(standing) = admitted {
        (QuotaBody::unread(body), Decision::Admit(standing))
    } else {
        let attempt = identity::attempt(&head.headers);
        // Reading a keyed body tells nothing more, but leaves the connection fit for the retry.
        let (body, start) = QuotaBody::read_start(body).await;
        let start = if attempt == Attempt::Keyed { Bytes::new() } else { start };
        let arrival =
            Arrival { client, request: identity::of_request(client, &head, &start), attempt };
        (body, shared.with_turns(|turns, now| turns.arrive(arrival, now)))
    };
    let (mut response, standing) = loop {
        match decision {
            Decision::Hold(held) => {
                tokio::time::sleep_until(shared.origin + (held.until - Moment::ZERO)).await;
                decision = shared.with_turns(|turns, now| turns.resume(held, now));
            }
            Decision::Admit(standing) => {
                if !standing.delay.is_zero() {
                    tokio::time::sleep(standing.delay).await;
                }
                let reply = inner.call(Request::from_parts(head, body));
                break (reply.await?.map(Either::Left), standing);
            }
            Decision::Refuse(standing) => break (refusal(standing).map(Either::Right), standing),
        }
    };
    shared.fields.append(standing, response.headers_mut());
    Ok(response)
}

fn refusal(standing: Standing) -> Response<Full<Bytes>> {
    let detail = match standing.scope {
        Scope::Client => "this client's quota is spent; send the same request again after the wait",
        Scope::Total => "the overall quota is spent; send the same request again after the wait",
    };
    let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, "quota", detail);
    let mut response = problem.retry_after(Some(standing.reset)).into_response();
    response.extensions_mut().insert(crate::server::NotRun);
    response
}
