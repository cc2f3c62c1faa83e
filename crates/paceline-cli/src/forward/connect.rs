//! Connections to one upstream: TCP, any corporate proxy, and TLS.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::PROXY_AUTHORIZATION;
use http::uri::{Authority, Scheme};
use http::{HeaderMap, HeaderValue, Uri};
use hyper_rustls::builderstates::WantsProtocols2;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, InvalidMessage, RootCertStore};
use tokio::net::TcpStream;
use tower::{Service, ServiceExt};

use super::findings::{Findings, tls_error};
use super::liveness::LivenessCheck;
use super::{Client, Roots, Upstream};
use crate::net::{Coalescing, is_loopback};
use crate::serve::{BoxError, lack_of_descriptors};

/// For lookup, TCP, tunnel and TLS together. Leaves room for three lost SYNs.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a NAT from forgetting a connection that is silent while a model thinks, and finds
/// one whose far end has vanished within 25 s.
const TCP_KEEPALIVE: Duration = Duration::from_secs(5);
const TCP_KEEPALIVE_PROBES: u32 = 4;
/// Under the minute after which load balancers commonly drop an idle connection.
const MAX_IDLE_TIME: Duration = Duration::from_secs(30);
/// Under the few seconds after which application servers do.
const WARY_IDLE_TIME: Duration = Duration::from_millis(900);

const NO_ROOTS: &str = "found no root certificates for HTTPS; install ca-certificates, or point SSL_CERT_FILE at a readable PEM file";
const NO_SOCKS: &str = "SOCKS proxies are not supported; set HTTPS_PROXY or HTTP_PROXY to an HTTP proxy, or add the API's host to NO_PROXY";
const NO_TLS: &str =
    "the server does not speak TLS on this port; if it serves plain HTTP, write http:// in its URL";

/// The connection beneath the upstream's own TLS, which has TLS too if it leads to an HTTPS proxy.
pub type Link = MaybeHttpsStream<TokioIo<TcpStream>>;
pub(super) type Stream = Coalescing<LivenessCheck>;

/// What to offer a TLS upstream.
#[derive(Clone, Copy)]
pub(super) enum Protocols {
    Any,
    /// For upgrades, which HTTP/2 does not have.
    Http1,
}

#[derive(Clone)]
pub struct Connector {
    origin: Uri,
    way: Way,
    tcp: HttpConnector,
    tls: ClientConfig,
    findings: Arc<Findings>,
    host: HeaderValue,
    any: HttpsConnector<Way>,
    http1: HttpsConnector<Way>,
    needs_absolute_targets: bool,
    obstacle: Option<&'static str>,
    /// Set when each request, rather than a tunnel, must carry the proxy's credentials.
    proxy_authorization: Option<HeaderValue>,
}

impl Connector {
    pub fn new(upstream: &Upstream, roots: Roots) -> anyhow::Result<Self> {
        let origin = upstream.origin();
        let is_tls = |uri: &Uri| uri.scheme() == Some(&Scheme::HTTPS);
        let proxy =
            Matcher::from_env().intercept(&origin).filter(|_| !is_loopback(upstream.host()));
        let needs_roots =
            is_tls(&origin) || proxy.as_ref().is_some_and(|proxy| is_tls(proxy.uri()));
        let roots = if needs_roots { roots() } else { Arc::new(RootCertStore::empty()) };
        let mut obstacle = (needs_roots && roots.is_empty()).then_some(NO_ROOTS);
        let findings = Arc::new(Findings::default());
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_cert_resolver(findings.clone());
        let tls = || speaking(&config);

        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_retries(Some(TCP_KEEPALIVE_PROBES));
        // Shared among a host's addresses, so that a dead one does not use up all the time.
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));

        let mut proxy_authorization = None;
        let way = match proxy {
            None => Way::Direct(tcp.clone()),
            Some(proxy) if is_socks(proxy.uri()) => {
                obstacle = Some(NO_SOCKS);
                Way::Socks
            }
            Some(proxy) if is_tls(&origin) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), tls().wrap_connector(tcp.clone()));
                Way::Tunnel(match proxy.basic_auth() {
                    Some(credentials) => tunnel.with_auth(credentials.clone()),
                    None => tunnel,
                })
            }
            // Proxies commonly refuse to tunnel to any port but 443.
            Some(proxy) => {
                proxy_authorization = proxy.basic_auth().cloned();
                Way::Forward(tls().wrap_connector(tcp.clone()), proxy.uri().clone())
            }
        };
        Ok(Self {
            host: origin.authority().map_or("", Authority::as_str).try_into()?,
            origin,
            needs_absolute_targets: matches!(way, Way::Forward(..)),
            http1: tls().wrap_connector(way.clone()),
            any: tls().enable_http2().wrap_connector(way.clone()),
            way,
            tcp,
            tls: config,
            findings,
            obstacle,
            proxy_authorization,
        })
    }

    /// The same, but past any proxy.
    pub fn direct(&self) -> Self {
        let way = Way::Direct(self.tcp.clone());
        Self {
            needs_absolute_targets: false,
            http1: speaking(&self.tls).wrap_connector(way.clone()),
            any: speaking(&self.tls).enable_http2().wrap_connector(way.clone()),
            way,
            ..self.clone()
        }
    }

    /// Why no connection can ever be made, and what to do about it.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.obstacle
    }

    /// What connecting has shown, to any clone.
    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// Opens a connection to the upstream's port, and speaks nothing on it.
    pub async fn dial(&self) -> Result<Link, BoxError> {
        in_time(self.way.clone().oneshot(self.origin.clone())).await
    }

    /// A client with a connection pool of its own.
    pub fn client<B>(&self) -> Client<B> {
        Client::new(self.clone(), MAX_IDLE_TIME)
    }

    /// A client for requests that nobody can send again. One that crosses the upstream's close
    /// of an idle connection cannot be told from one that ran, so this client closes first.
    pub fn wary_client<B>(&self) -> Client<B> {
        Client::new(self.clone(), WARY_IDLE_TIME)
    }

    pub(super) fn authorize(&self, headers: &mut HeaderMap) {
        if let Some(credentials) = &self.proxy_authorization {
            headers.insert(PROXY_AUTHORIZATION, credentials.clone());
        }
    }

    pub(super) fn origin(&self) -> &Uri {
        &self.origin
    }

    pub(super) fn host(&self) -> &HeaderValue {
        &self.host
    }

    /// Whether the far end of a connection is a proxy, which must be told each request's origin.
    pub(super) fn needs_absolute_targets(&self) -> bool {
        self.needs_absolute_targets
    }

    /// Opens a connection, and says whether the upstream chose HTTP/2.
    pub(super) async fn connect(&self, protocols: Protocols) -> Result<(Stream, bool), BoxError> {
        let connector = match protocols {
            Protocols::Any => &self.any,
            Protocols::Http1 => &self.http1,
        };
        let stream = in_time(connector.clone().oneshot(self.origin.clone())).await;
        self.findings.note(stream.as_ref().err());
        let stream = stream.map_err(clarify)?;
        let is_http2 = matches!(&stream, MaybeHttpsStream::Https(tls)
            if tls.inner().get_ref().1.alpn_protocol() == Some(b"h2"));
        Ok((Coalescing(LivenessCheck::new(stream)), is_http2))
    }
}

fn speaking(tls: &ClientConfig) -> HttpsConnectorBuilder<WantsProtocols2> {
    HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1()
}

async fn in_time<T>(connecting: impl Future<Output = Result<T, BoxError>>) -> Result<T, BoxError> {
    tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(io::Error::from)?
}

/// Whether the environment sends HTTPS through a proxy of a kind that we cannot use.
pub fn needs_socks() -> bool {
    let proxy = Matcher::from_env().intercept(&Uri::from_static("https://any.invalid"));
    proxy.is_some_and(|proxy| is_socks(proxy.uri()))
}

fn is_socks(proxy: &Uri) -> bool {
    !matches!(proxy.scheme_str(), Some("http" | "https"))
}

/// Names the real cause of a failure to connect, where the error hides it.
fn clarify(error: BoxError) -> BoxError {
    // A resolver that can open no file or socket reports only that the name is unknown.
    if let Some(lack) = lack_of_descriptors() {
        return lack.into();
    }
    match tls_error(&error) {
        Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
            io::Error::new(io::ErrorKind::InvalidData, NO_TLS).into()
        }
        _ => error,
    }
}

/// The way to the upstream, beneath its own TLS.
#[derive(Clone)]
enum Way {
    Direct(HttpConnector),
    Tunnel(Tunnel<HttpsConnector<HttpConnector>>),
    Forward(HttpsConnector<HttpConnector>, Uri),
    /// Never connects, since going direct would bypass the proxy that the user chose.
    Socks,
}

impl Service<Uri> for Way {
    type Response = Link;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Link, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, origin: Uri) -> Self::Future {
        let way = self.clone();
        Box::pin(async {
            Ok(match way {
                Self::Direct(tcp) => MaybeHttpsStream::Http(tcp.oneshot(origin).await?),
                Self::Tunnel(tunnel) => tunnel.oneshot(origin).await?,
                Self::Forward(connector, proxy) => connector.oneshot(proxy).await?,
                Self::Socks => return Err(NO_SOCKS.into()),
            })
        })
    }
}
