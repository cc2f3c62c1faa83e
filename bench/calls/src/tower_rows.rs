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

use crate::peers::{Failed, Peers, is_retryable};
use crate::row::{Row, Target, Work, leak, with_client};

pub const URL: &str = "https://api.example.com/v1/chat/completions";
pub const TOKEN: &str = "Bearer sk-0123456789abcdefghijklmnopqrstuvwxyz0123456789ABCD";
pub const JSON: &str = r#"{"model":"small","messages":[{"role":"user","content":"Hello"}]}"#;

fn request() -> Request<Full<Bytes>> {
    let request = Request::post(URL).header(AUTHORIZATION, TOKEN);
    let request = request.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    request.body(Full::from(JSON.to_owned())).unwrap()
}

pub fn reply() -> Response<Bytes> {
    let mut response = Response::new(Bytes::from_static(b"{}"));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// Reads the whole request, and answers at once.
#[derive(Clone)]
struct Memory;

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
struct PeerService(&'static Peers);

impl Service<Request<Full<Bytes>>> for PeerService {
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
            peers.call(attempt).await
        })
    }
}

async fn send<S: Service<R>, R>(client: &mut S, request: R) -> Result<S::Response, S::Error> {
    poll_fn(|cx| client.poll_ready(cx)).await?;
    client.call(request).await
}

fn through<S: Service<Request<Full<Bytes>>> + Clone + Sync + 'static>(client: S) -> Work {
    with_client(move || client.clone(), async |client| send(client, request()).await)
}

pub fn rows() -> Vec<Row> {
    let ours = through(PaceLayer::new(Line::default()).layer(Memory));
    let peers = through(PeerService(leak(Peers::new())));
    vec![Row::new("tower, JSON POST", Target::None, ours, peers).over(through(Memory))]
}
