//! HTTP requests through a tower stack, to a client that answers from memory.

use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Request, Response};
use http_body::Body;
use http_body_util::Full;
use paceline::Line;
use paceline::http::PaceLayer;
use tower_layer::Layer;
use tower_service::Service;

use crate::peers::{Failed, Peers, is_retryable, limited_line};
use crate::row::{Row, TENANTS, Work, leak, tenant, with_client};

pub const URL: &str = "https://api.example.com/v1/chat/completions";
pub const TOKEN: &str = "Bearer sk-0123456789abcdefghijklmnopqrstuvwxyz0123456789ABCD";
pub const JSON: &str = r#"{"model":"small","messages":[{"role":"user","content":"Hello"}]}"#;

fn bare_request() -> Request<Full<Bytes>> {
    Request::default()
}

pub fn real_request() -> Request<Full<Bytes>> {
    let request = Request::post(URL).header(AUTHORIZATION, TOKEN);
    let request = request.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request.body(Full::from(JSON.to_owned())).unwrap()
}

/// One piece, as a file that has been read.
fn large_request() -> Request<Full<Bytes>> {
    static CONTENT: [u8; 1 << 20] = [0; _];
    real_request().map(|_| Full::new(Bytes::from_static(&CONTENT)))
}

/// As many headers as an SDK behind a tracing proxy sends.
fn crowded_request() -> Request<Full<Bytes>> {
    const HEADERS: [(&str, &str); 18] = [
        ("accept", "application/json"),
        ("accept-encoding", "gzip, deflate, br"),
        ("accept-language", "en-GB,en;q=0.8"),
        ("baggage", "tenant=acme,region=eu-west-1,release=2.41.0"),
        ("cache-control", "no-cache"),
        ("content-length", "64"),
        ("cookie", "session=5f2b8c1e9a7d4036b1c2d3e4f5a69788; theme=dark"),
        ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
        ("tracestate", "vendor=00f067aa0ba902b7"),
        ("user-agent", "billing-worker/2.41.0 (linux; x86_64)"),
        ("x-client-arch", "x64"),
        ("x-client-language", "rust"),
        ("x-client-os", "Linux"),
        ("x-client-version", "2.41.0"),
        ("x-forwarded-for", "192.0.2.17"),
        ("x-forwarded-proto", "https"),
        ("x-request-id", "c0a8017b-7d2e-4b6f-9f31-5e8a2d4c6b10"),
        ("x-retry-count", "0"),
    ];
    let mut request = real_request();
    let headers = request.headers_mut();
    headers.reserve(HEADERS.len());
    for (name, value) in HEADERS {
        headers.append(name, HeaderValue::from_str(value).unwrap());
    }
    request
}

fn tenant_request() -> Request<Full<Bytes>> {
    let mut request = real_request();
    request.headers_mut().insert("x-api-key", tenant().into());
    request
}

pub fn reply() -> Response<Bytes> {
    let mut response = Response::new(Bytes::from_static(b"{}"));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Reads the whole request, and answers at once.
#[derive(Clone)]
pub struct Memory;

impl<B: Body> Service<Request<B>> for Memory {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (head, body) = request.into_parts();
        black_box(&head);
        let (mut body, mut cx) = (pin!(body), Context::from_waker(Waker::noop()));
        while !body.is_end_stream() {
            assert!(black_box(body.as_mut().poll_frame(&mut cx)).is_ready());
        }
        ready(Ok(reply().map(Full::new)))
    }
}

#[derive(Clone)]
struct PeerService<const LIMITED: bool>(&'static Peers);

impl<const LIMITED: bool> Service<Request<Full<Bytes>>> for PeerService<LIMITED> {
    type Response = Response<Full<Bytes>>;
    type Error = Failed;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Failed>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
        let peers = self.0;
        Box::pin(async move {
            let attempt = || async {
                let Ok(response) = send(&mut Memory, request.clone()).await;
                if is_retryable(response.status()) { Err(Failed) } else { Ok(response) }
            };
            if LIMITED { peers.call_limited(attempt).await } else { peers.call(attempt).await }
        })
    }
}

pub async fn send<S: Service<R>, R>(client: &mut S, request: R) -> Result<S::Response, S::Error> {
    poll_fn(|cx| client.poll_ready(cx)).await?;
    client.call(request).await
}

pub fn through<S>(client: S, request: fn() -> Request<Full<Bytes>>) -> Work
where
    S: Service<Request<Full<Bytes>>> + Clone + Sync + 'static,
{
    with_client(move || client.clone(), async move |client| send(client, request()).await)
}

pub fn rows() -> Vec<Row> {
    let peers = leak(Peers::new());
    let paced = |line| PaceLayer::new(line).layer(Memory);
    let requests = [("empty GET", bare_request as fn() -> _), ("JSON POST", real_request)];
    let rows = requests.map(|(kind, request)| {
        [
            Row {
                name: format!("tower, {kind}"),
                target: 0.5,
                paceline: through(paced(Line::default()), request),
                peers: through(PeerService::<false>(peers), request),
                bare: Some(through(Memory, request)),
            },
            Row {
                name: format!("tower, {kind}, rate and timeout"),
                target: 0.6,
                paceline: through(paced(limited_line()), request),
                peers: through(PeerService::<true>(peers), request),
                bare: Some(through(Memory, request)),
            },
        ]
    });
    let others = [
        ("1 MiB POST".to_owned(), large_request as fn() -> _),
        ("20 headers".to_owned(), crowded_request),
        (format!("{TENANTS} credentials"), tenant_request),
    ];
    let others = others.map(|(kind, request)| {
        let ours = through(paced(Line::default()), request);
        Row::new(format!("tower, {kind}"), 0.5, ours, through(PeerService::<false>(peers), request))
            .over(through(Memory, request))
    });
    rows.into_iter().flatten().chain(others).collect()
}
