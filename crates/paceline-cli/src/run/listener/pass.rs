//! Forwards a request for a host that is not paced, when its client asks for no tunnel.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::{Frame, Incoming};

use super::Way;
use crate::forward::{Client, Destination, Download, Relay, Upgrade, Upstream, relay};
use crate::run::trust::upstream_roots;
use crate::serve::BoxError;

/// Origins to which connections are kept. Past it, all are closed.
const MOST_ORIGINS: usize = 256;

pub type Body = Either<Relay<Download>, Aborted>;

/// A body that fails at once, which closes the connection before the head is written.
pub struct Aborted;

impl hyper::body::Body for Aborted {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(Some(Err("the server gave no response".into())))
    }
}

type Passthrough = Arc<(Destination, Client<Incoming>)>;

#[derive(Default)]
pub struct Clients(Mutex<HashMap<(String, Way), Passthrough>>);

impl Clients {
    pub async fn forward(
        &self,
        origin: &Upstream,
        way: Way,
        request: Request<Incoming>,
    ) -> Response<Body> {
        match self.send(origin, way, request).await {
            Ok(response) => response.map(Either::Left),
            // Alone, the client would get no response either.
            Err(_) => {
                let mut response = Response::new(Either::Right(Aborted));
                *response.status_mut() = StatusCode::BAD_GATEWAY;
                response
            }
        }
    }

    async fn send(
        &self,
        origin: &Upstream,
        way: Way,
        mut request: Request<Incoming>,
    ) -> Result<Response<Relay<Download>>, BoxError> {
        let (to, client) = &*self.passthrough(origin, way)?;
        let upgrade = Upgrade::take(&mut request);
        to.address(&mut request).or(Err("the target is not a path"))?;
        if upgrade.is_some() {
            Upgrade::announce(request.headers_mut());
        }
        let mut response = relay(client.send(request, &mut false).await?);
        if let Some(upgrade) = upgrade {
            upgrade.complete(&mut response);
        }
        Ok(response)
    }

    fn passthrough(&self, origin: &Upstream, way: Way) -> anyhow::Result<Passthrough> {
        let mut passthroughs = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let name = (origin.to_string(), way);
        if let Some(passthrough) = passthroughs.get(&name) {
            return Ok(passthrough.clone());
        }
        if passthroughs.len() == MOST_ORIGINS {
            passthroughs.clear();
        }
        let to = Destination::as_written(String::new(), origin, upstream_roots)?;
        let client = way.of(to.connector.clone()).wary_client();
        Ok(passthroughs.entry(name).or_insert(Arc::new((to, client))).clone())
    }
}
