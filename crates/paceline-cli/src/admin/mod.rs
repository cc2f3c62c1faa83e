//! The admin listener: health, status, metrics and the dashboard, on a thread of its own.

mod assets;
mod history;
pub mod live;
pub mod metrics;
mod process;
pub mod status;
pub mod summary;
mod waiting;

use std::net::{SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use metrics_exporter_prometheus::PrometheusHandle;

use crate::serve::{Guard, Handler, Limits, Problem, Server};
use live::{FleetReading, Live};
pub use process::Process;

/// Enough for every scraper and probe, and few descriptors to take from the clients.
const CONNECTIONS: usize = 64;

/// A content type and a body.
type Page = (&'static str, Bytes);

#[derive(Clone)]
struct Admin {
    guard: Guard,
    metrics: PrometheusHandle,
    process: Arc<Process>,
    fleet: Arc<FleetReading>,
}

/// Serves the admin pages on `listener` until the result is dropped.
pub fn serve(
    listener: TcpListener,
    allowed_hosts: Vec<String>,
    limits: Limits,
    metrics: PrometheusHandle,
    process: Arc<Process>,
) -> anyhow::Result<Server> {
    let guard = Guard::new(listener.local_addr()?, allowed_hosts);
    let admin = Admin { guard, metrics, process, fleet: Arc::default() };
    let limits = Limits { max_connections: CONNECTIONS, ..limits };
    Server::start(listener, NonZeroUsize::MIN, limits, || admin.clone())
}

pub fn announcement(address: SocketAddr) -> String {
    format!("admin on http://{address} serves the dashboard, /healthz, /status and /metrics")
}

impl Admin {
    async fn page(&self, request: &Request<Incoming>) -> Result<Page, Problem> {
        self.guard.check(request.headers())?;
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "bad_request", "use GET"));
        }
        let (process, uri) = (&*self.process, request.uri());
        match uri.path() {
            "/healthz" if process.stats.is_stopping() => {
                Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "closed", "shutting down"))
            }
            "/healthz" => Ok(("text/plain", "ok\n".into())),
            "/status" => Ok(json(serde_json::to_string_pretty(&process.status()))),
            "/metrics" => {
                let page = metrics::render(&self.metrics, &process.stats, &process.details());
                Ok(("text/plain; version=0.0.4", page.into()))
            }
            "/live/process" => {
                Ok(json(serde_json::to_string(&Live::of_process(process, after(uri)))))
            }
            "/live/fleet" => {
                let live = Live::of_fleet(process, &self.fleet, after(uri)).await;
                Ok(json(serde_json::to_string(&live)))
            }
            path => assets::find(path).map(|(kind, text)| (kind, text.into())).ok_or_else(|| {
                let detail = "this is the admin listener; ask for /, /healthz, /status or /metrics";
                Problem::new(StatusCode::NOT_FOUND, "unknown_route", detail)
            }),
        }
    }
}

fn json(text: serde_json::Result<String>) -> Page {
    ("application/json", (text.expect("every key is a string") + "\n").into())
}

/// The time of the newest sample that the dashboard already has.
fn after(uri: &Uri) -> f64 {
    uri.query().and_then(|query| query.strip_prefix("after=")?.parse().ok()).unwrap_or(0.0)
}

impl Handler for Admin {
    type Body = Full<Bytes>;

    async fn handle(&self, request: Request<Incoming>, _: SocketAddr) -> Response<Self::Body> {
        let page = self.page(&request).await;
        let mut response = page.map_or_else(Problem::into_response, |(kind, body)| {
            let mut response = Response::new(Full::from(body));
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
            response
        });
        for (name, value) in [
            (ALLOW, "GET, HEAD"),
            (CACHE_CONTROL, "no-store"),
            (CONTENT_SECURITY_POLICY, assets::POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
