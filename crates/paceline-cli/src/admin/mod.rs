//! The admin listener: health, status and metrics, on a thread of its own.

pub mod metrics;
pub mod query;
pub mod status;

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use metrics_exporter_prometheus::PrometheusHandle;

use crate::daemon::Served;
use crate::serve::{Guard, Handler, Problem, Stats};
use status::Status;

#[derive(Clone)]
pub struct Admin {
    pub guard: Guard,
    pub upstreams: Vec<Arc<dyn Served>>,
    pub metrics: PrometheusHandle,
    /// Those of the listener that serves clients.
    pub stats: Arc<Stats>,
}

impl Admin {
    fn status(&self) -> Status {
        Status {
            draining: self.stats.is_draining(),
            connections: self.stats.open_connections(),
            upstreams: self.upstreams.iter().map(|upstream| upstream.status()).collect(),
        }
    }

    /// The content type and the text at `path`.
    fn page(&self, path: &str) -> Result<(&'static str, String), Problem> {
        match path {
            "/healthz" if self.stats.is_draining() => {
                Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "closed", "shutting down"))
            }
            "/healthz" => Ok(("text/plain", "ok\n".into())),
            "/status" => Ok(("application/json", self.status().to_json() + "\n")),
            "/metrics" => {
                let page = metrics::render(&self.metrics, &self.stats, &self.status().upstreams);
                Ok(("text/plain; version=0.0.4", page))
            }
            _ => {
                let detail = "this is the admin listener; ask for /healthz, /status or /metrics";
                Err(Problem::new(StatusCode::NOT_FOUND, "unknown_route", detail))
            }
        }
    }
}

impl Handler for Admin {
    type Body = Full<Bytes>;

    async fn handle(&self, request: Request<Incoming>, _: SocketAddr) -> Response<Self::Body> {
        let page = self.guard.check(request.headers()).and_then(|()| match *request.method() {
            Method::GET | Method::HEAD => self.page(request.uri().path()),
            _ => Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "bad_request", "use GET")),
        });
        let mut response = page.map_or_else(Problem::into_response, |(kind, text)| {
            let mut response = Response::new(Full::from(text));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
            response
        });
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}
