//! A service that counts its runs and does what the request's path says.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use paceline::server::{IdempotencyLayer, KeyStore, NotRun, PeerAddr};
use tokio::sync::{Semaphore, mpsc};
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt};

pub type Reply = Response<Bytes>;

#[derive(Clone)]
pub struct Api {
    pub layer: IdempotencyLayer,
    runs: Arc<AtomicUsize>,
    gate: Arc<Semaphore>,
}

impl Api {
    pub fn new(store: &KeyStore) -> Self {
        Self::with(IdempotencyLayer::new(store.clone()))
    }

    pub fn with(layer: IdempotencyLayer) -> Self {
        Self { layer, runs: Arc::default(), gate: Arc::new(Semaphore::new(0)) }
    }

    pub fn runs(&self) -> usize {
        self.runs.load(SeqCst)
    }

    pub fn open_gate(&self) {
        self.gate.close();
    }

    pub fn service(&self) -> BoxCloneService<Request<Body>, Response<Body>, &'static str> {
        let api = self.clone();
        let inner = tower::service_fn(move |request: Request<_>| {
            api.clone().handle(request.uri().path().to_owned())
        });
        let guarded = self.layer.layer(inner);
        BoxCloneService::new(guarded.map_response(|response| response.map(Body::new)))
    }

    async fn handle(self, path: String) -> Result<Response<Body>, &'static str> {
        let mut body = Body::from(format!("run {}", self.runs.fetch_add(1, SeqCst) + 1));
        let mut head = Response::builder().status(201);
        match &path[1..] {
            "pay" => {
                head = head.header("link", "a").header("link", "b");
                head = head.header("connection", "x-hop").header("x-hop", "1");
                head = head.header("ratelimit", "a;r=0").header("x-rate-limit-remaining", "0");
            }
            "wait" => drop(self.gate.acquire().await),
            "error" => return Err("broken"),
            "panic" => panic!("as the test asks"),
            "shed" => head = head.status(503).extension(NotRun),
            "busy" => (head, body) = (head.status(409), "this key is still running".into()),
            "conflict" => (head, body) = (head.status(409), Body::empty()),
            "cut" => body = piped(Err("cut")).1,
            "events" => {
                head = head.header("content-type", "text/event-stream");
                let more;
                (more, body) = piped(Ok("one"));
                tokio::spawn(async move {
                    drop(self.gate.acquire().await);
                    more.send(Ok("two"))
                });
            }
            status => head = head.status(status),
        }
        Ok(head.body(body).unwrap())
    }

    pub async fn send(&self, request: Request<Body>) -> Reply {
        let (head, body) = self.service().oneshot(request).await.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    }

    pub async fn post(&self, path: &str, key: &str) -> Reply {
        self.send(request(path, key, &[])).await
    }

    /// Starts a call that waits at the gate, and leaves it.
    pub async fn abandon(&self, key: &str) {
        let (api, key, before) = (self.clone(), key.to_owned(), self.runs());
        let client = tokio::spawn(async move { api.post("/wait", &key).await });
        until(async || self.runs() > before).await;
        client.abort();
    }
}

pub fn request(path: &str, key: &str, headers: &[(&str, &str)]) -> Request<Body> {
    let head = Request::post(path).header("idempotency-key", key);
    let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
    head.extension(PeerAddr(([127, 0, 0, 1], 1).into())).body("amount=5".into()).unwrap()
}

pub fn reason(reply: &Reply) -> &str {
    reply.headers().get("paceline-reason").map_or("", |value| value.to_str().unwrap())
}

pub async fn until(is_done: impl AsyncFn() -> bool) {
    for _ in 0..1_500 {
        if is_done().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

type Piece = Result<&'static str, &'static str>;

pub fn piped(first: Piece) -> (mpsc::UnboundedSender<Piece>, Body) {
    let (sender, receiver) = mpsc::unbounded_channel();
    sender.send(first).unwrap();
    (sender, Body::new(Piped(receiver)))
}

struct Piped(mpsc::UnboundedReceiver<Piece>);

impl http_body::Body for Piped {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Result<Frame<Bytes>, &'static str>>> {
        self.0.poll_recv(cx).map_ok(|text| Frame::data(text.into()))
    }
}
