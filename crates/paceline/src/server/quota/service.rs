//! Carries out the quotas' decisions.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, AUTHORIZATION, COOKIE, ORIGIN};
use http::request::Parts;
use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{Either, Full};
use paceline_core::Moment;
use paceline_core::quota::{Arrival, Attempt, Decision, QuotaKind, Standing};
use pin_project_lite::pin_project;
use tower_service::Service;

use super::{QuotaBody, Shared, identity};
use crate::server::{ClientKey, Problem};

type Reply<R> = Response<Either<R, Full<Bytes>>>;

/// The service of a [`QuotaLayer`](super::QuotaLayer).
#[derive(Clone, Debug)]
pub struct QuotaService<S> {
    pub(super) inner: S,
    pub(super) quotas: Arc<[Arc<Shared>]>,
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
        Admitted { #[pin] reply: F, standing: Option<(Standing, Arc<Shared>)> },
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
        if is_preflight(&request) {
            let reply = self.inner.call(request.map(QuotaBody::unread));
            return QuotaFuture { path: Path::Admitted { reply, standing: None } };
        }
        let first = self.quotas[0].meet(request.headers(), request.extensions());
        let path = match first {
            Some((_, Some(standing))) if standing.delay.is_zero() && self.quotas.len() == 1 => {
                let reply = self.inner.call(request.map(QuotaBody::unread));
                Path::Admitted { reply, standing: Some((standing, self.quotas[0].clone())) }
            }
            first => {
                // The one that was polled ready goes with the request.
                let unready = self.inner.clone();
                let inner = std::mem::replace(&mut self.inner, unready);
                Path::Examined {
                    reply: Box::pin(examine(inner, self.quotas.clone(), request, first)),
                }
            }
        };
        QuotaFuture { path }
    }
}

impl<F: Future<Output = Result<Response<R>, E>>, R, E> Future for QuotaFuture<F, R, E> {
    type Output = Result<Reply<R>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project().path.project() {
            PathProjection::Admitted { reply, standing } => {
                let mut response = ready!(reply.poll(cx))?;
                if let Some((standing, quota)) = standing {
                    quota.fields.append(*standing, response.headers_mut());
                }
                Poll::Ready(Ok(response.map(Either::Left)))
            }
            PathProjection::Examined { reply } => reply.as_mut().poll(cx),
        }
    }
}

/// A refused preflight fails its request, and hides the reason from the page.
fn is_preflight<B: Body>(request: &Request<B>) -> bool {
    request.method() == Method::OPTIONS
        && request.headers().contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        && request.headers().contains_key(ORIGIN)
        // Browsers send no credentials with one, so this would be a call in disguise.
        && ![AUTHORIZATION, COOKIE].iter().any(|name| request.headers().contains_key(name))
        && request.body().is_end_stream()
}

/// A request's client, and its standing if it was admitted with no closer look.
type Meeting = (u64, Option<Standing>);

impl Shared {
    /// `None` if the client cannot be told.
    fn meet(&self, headers: &HeaderMap, extensions: &Extensions) -> Option<Meeting> {
        let sender = self.key.identify(headers, extensions)?;
        let client = identity::of_client(&sender, self.seed);
        Some((
            client,
            self.with_turns(|turns, now| {
                turns.meet(client, now, || identity::in_fleet(&sender));
                turns.try_admit(client, now)
            }),
        ))
    }

    /// For a request that is at or over quota, or may be returning for its turn.
    async fn decide(&self, client: u64, head: &Parts, start: &[u8]) -> Result<Standing, Standing> {
        let attempt = identity::attempt(&head.headers);
        let start = if attempt == Attempt::Keyed { &[] } else { start };
        let arrival =
            Arrival { client, request: identity::of_request(client, head, start), attempt };
        let mut decision = self.with_turns(|turns, now| turns.arrive(arrival, now));
        loop {
            match decision {
                Decision::Hold(held) => {
                    tokio::time::sleep_until(self.origin + (held.until - Moment::ZERO)).await;
                    decision = self.with_turns(|turns, now| turns.resume(held, now));
                }
                Decision::Admit(standing) => return Ok(standing),
                Decision::Refuse(standing) => return Err(standing),
            }
        }
    }
}

/// Takes a token from each quota, or from none.
async fn examine<S, B, R>(
    mut inner: S,
    quotas: Arc<[Arc<Shared>]>,
    request: Request<B>,
    mut first: Option<Meeting>,
) -> Result<Reply<R>, S::Error>
where
    S: Service<Request<QuotaBody<B>>, Response = Response<R>>,
    B: Body<Data = Bytes>,
{
    let (head, body) = request.into_parts();
    let (mut unread, mut started) = (Some(body), None);
    let mut taken: Vec<(&Shared, u64, Standing)> = Vec::new();
    for quota in &*quotas {
        let meeting = first.take().or_else(|| quota.meet(&head.headers, &head.extensions));
        let Some((client, admitted)) = meeting else {
            return Ok(ClientKey::no_peer().into_response().map(Either::Right));
        };
        // Reading a keyed body tells nothing more, but leaves the connection fit for the retry.
        if let Some(body) = unread.take_if(|_| admitted.is_none()) {
            started = Some(QuotaBody::read_start(body).await);
        }
        let start = started.as_ref().map(|(_, start)| start.clone()).unwrap_or_default();
        let decided = match admitted {
            Some(standing) => Ok(standing),
            None => quota.decide(client, &head, &start).await,
        };
        match decided {
            Ok(standing) => taken.push((quota, client, standing)),
            Err(standing) => {
                for (other, client, _) in taken {
                    other.with_turns(|turns, _| turns.refund(client));
                }
                let mut response = refusal(standing).map(Either::Right);
                quota.fields.append(standing, response.headers_mut());
                return Ok(response);
            }
        }
    }
    let delay = taken.iter().map(|(.., standing)| standing.delay).max().unwrap_or_default();
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let body = started.map(|(body, _)| body).or(unread.map(QuotaBody::unread));
    let reply = inner.call(Request::from_parts(head, body.expect("it is read or unread")));
    let mut response = reply.await?.map(Either::Left);
    for (quota, _, standing) in taken {
        quota.fields.append(standing, response.headers_mut());
    }
    Ok(response)
}

fn refusal(standing: Standing) -> Response<Full<Bytes>> {
    let detail = match standing.kind {
        QuotaKind::Client => {
            "this client's quota is spent; send the same request again after the wait"
        }
        QuotaKind::Total => {
            "the overall quota is spent; send the same request again after the wait"
        }
    };
    let problem = Problem::new(StatusCode::TOO_MANY_REQUESTS, "quota", detail);
    let mut response = problem.retry_after(Some(standing.reset)).into_response();
    response.extensions_mut().insert(crate::server::NotRun);
    response
}
