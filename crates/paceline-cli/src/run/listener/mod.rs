//! The run's listener: an HTTP proxy for the program, and the base URLs of its variables.

mod base_url;
mod connect;
mod intercept;
mod pass;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::uri::Scheme;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Either;
use hyper::body::Incoming;
use subtle::ConstantTimeEq;

use super::{Hosts, choice};
use crate::forward::{Connector, Upstream};
use crate::proxy::{Answer, Forwarder, Route};
use crate::routing::Mounts;
use crate::serve::{self, Accepted, ConnectionHandler, Guard, Handler, Problem};
pub use base_url::BaseUrl;
use base_url::Mount;

/// Where the listener is, and the secret that the program shows to use it.
#[derive(Clone)]
pub struct Address {
    pub socket: SocketAddr,
    token: String,
}

impl Address {
    pub fn new(socket: SocketAddr) -> anyhow::Result<Self> {
        Ok(Self { socket, token: serve::new_token()? })
    }

    pub fn proxy_url(&self) -> String {
        format!("http://paceline:{}@{}", self.token, self.socket)
    }

    /// The way that the client asks for, if it has the token.
    fn admit(&self, authorization: &[u8]) -> Option<Way> {
        let encoded = authorization.rsplit(|byte| *byte == b' ').next()?;
        let credentials = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let (user, token) = credentials.split_once(':')?;
        let way = if user == "direct" { Way::Direct } else { Way::Usual };
        bool::from(token.as_bytes().ct_eq(self.token.as_bytes())).then_some(way)
    }
}

/// How a client would have reached its host alone.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Way {
    /// Through any proxy that the environment names.
    Usual,
    /// Past it. A preload says so by its user name.
    Direct,
}

impl Way {
    fn of(self, connector: Connector) -> Connector {
        if self == Self::Direct { connector.direct() } else { connector }
    }
}

/// One thread's end of the listener, with that thread's connections.
pub struct Listener(State);

struct State {
    address: Address,
    guard: Guard,
    hosts: Arc<Hosts>,
    mounts: Mounts<Mount>,
    /// By the address of their route, which they keep alive.
    forwarders: Mutex<HashMap<(usize, Way), Arc<Forwarder>>>,
    passthroughs: pass::Clients,
}

impl Listener {
    pub fn new(address: Address, hosts: Arc<Hosts>, base_urls: &[Arc<BaseUrl>]) -> Self {
        Self(State {
            guard: Guard::new(address.socket, Vec::new()),
            address,
            hosts,
            mounts: base_urls.iter().flat_map(BaseUrl::mounts).collect(),
            forwarders: Mutex::default(),
            passthroughs: pass::Clients::default(),
        })
    }
}

impl ConnectionHandler for Listener {
    async fn handle_connection(&self, client: Accepted) {
        match connect::is_next(&client).await {
            true => Box::pin(connect::serve(client, &self.0)).await,
            false => drop(serve::serve_http(client.into_socket(), &self.0).await),
        }
    }
}

impl State {
    fn forwarder(&self, route: &Arc<Route>, way: Way) -> Arc<Forwarder> {
        let mut forwarders = self.forwarders.lock().unwrap_or_else(PoisonError::into_inner);
        let new = if way == Way::Direct { Forwarder::direct } else { Forwarder::new };
        let known = forwarders.entry((Arc::as_ptr(route).addr(), way));
        known.or_insert_with(|| Arc::new(new(route.clone()))).clone()
    }

    fn is_own(&self, origin: &Upstream) -> bool {
        origin.is_served_by(self.address.socket)
    }

    async fn serve_base_url(&self, mut request: Request<Incoming>) -> Response<Answer> {
        let mount = self.guard.check(request.headers());
        let mount = mount.and_then(|()| self.mounts.find(request.uri().path()));
        let mount = match mount.and_then(|mount| mount.address(&mut request).map(|()| mount)) {
            Ok(mount) => mount,
            Err(problem) => return problem.into_response().map(Either::Right),
        };
        let asked = request.uri().clone();
        let mut response = self.forwarder(mount.route(), Way::Usual).forward(request).await;
        mount.keep_links(&asked, response.headers_mut());
        response
    }
}

/// Requests that come outside a tunnel: for a base URL, or for any URL, as to a proxy.
impl Handler for State {
    type Body = Either<Answer, pass::Body>;

    async fn handle(&self, request: Request<Incoming>, _: SocketAddr) -> Response<Self::Body> {
        let is_tls = request.uri().scheme() == Some(&Scheme::HTTPS);
        let origin = request.uri().authority().and_then(|it| choice::origin(is_tls, it));
        let Some(origin) = origin.filter(|origin| !self.is_own(origin)) else {
            return self.serve_base_url(request).await.map(Either::Left);
        };
        let authorization = request.headers().get(PROXY_AUTHORIZATION);
        let Some(way) = authorization.and_then(|it| self.address.admit(it.as_bytes())) else {
            return challenge().map(|body| Either::Left(Either::Right(body)));
        };
        match self.hosts.find(&origin).await {
            Some(host) => {
                let forwarder = self.forwarder(host.route(request.uri().path()), way);
                forwarder.forward(request).await.map(Either::Left)
            }
            None => {
                self.hosts.unpaced.add(origin.authority(), 1);
                self.passthroughs.forward(&origin, way, request).await.map(Either::Right)
            }
        }
    }
}

fn challenge() -> Response<http_body_util::Full<bytes::Bytes>> {
    let detail = "this proxy is private to one run; use the whole URL in HTTPS_PROXY";
    let problem = Problem::new(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "no_token", detail);
    let mut response = problem.into_response();
    let scheme = HeaderValue::from_static("Basic realm=\"paceline\"");
    response.headers_mut().insert(PROXY_AUTHENTICATE, scheme);
    response
}
