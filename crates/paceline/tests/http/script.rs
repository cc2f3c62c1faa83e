//! A scripted inner service, and bodies that a test feeds by hand.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, combinators::BoxBody};
use paceline::http::{Error, Outcome, PaceLayer, PaceService, Provider, RequestBody, ResponseBody};
use paceline::{Line, Reason, Settings};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceExt, service_fn};

pub type TestBody = BoxBody<Bytes, BoxError>;
pub type Sent = Request<RequestBody<TestBody>>;
pub type Answer = Result<Response<TestBody>, BoxError>;
pub type Returned = Response<ResponseBody<TestBody>>;

pub const URL: &str = "http://127.0.0.1/things";
pub const CHAT: &str = "http://127.0.0.1/v1/chat/completions";

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn full(data: impl Into<Bytes>) -> TestBody {
    Full::new(data.into()).map_err(Into::into).boxed()
}

pub fn get(url: &str) -> Request<TestBody> {
    Request::get(url).body(full("")).unwrap()
}

pub fn post(url: &str, body: TestBody) -> Request<TestBody> {
    Request::post(url).body(body).unwrap()
}

pub fn put(body: TestBody) -> Request<TestBody> {
    Request::put(URL).body(body).unwrap()
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: TestBody) -> Answer {
    let response = Response::builder().status(status);
    Ok(headers.iter().fold(response, |r, (name, value)| r.header(*name, *value)).body(body)?)
}

pub fn status(status: u16) -> Answer {
    reply(status, &[], full(""))
}

pub fn reset() -> Answer {
    Err(io::Error::from(io::ErrorKind::ConnectionReset).into())
}

pub async fn read(body: impl Body<Error: std::fmt::Debug>) -> Bytes {
    body.collect().await.unwrap().to_bytes()
}

pub fn outcome<B>(response: &Response<B>) -> &Outcome {
    response.extensions().get().expect("an outcome")
}

pub fn reason(outcome: &Outcome) -> Reason {
    outcome.gave_up.as_ref().expect("the call gave up").reason
}

pub fn layer() -> PaceLayer {
    PaceLayer::new(Line::default())
}

pub fn layer_with(settings: &[(&str, &str)]) -> PaceLayer {
    let mut all = Settings::default();
    settings.iter().for_each(|(name, value)| all.set(name, value).unwrap());
    PaceLayer::new(Line::new(all).unwrap())
}

pub fn preset(host: &str) -> PaceLayer {
    layer().provider(Provider::for_host(host))
}

/// A body that yields what its feed is given, and ends when the feed is dropped.
pub fn stream() -> (Feed, TestBody) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Feed(sender), Fed(receiver).boxed())
}

pub struct Feed(mpsc::UnboundedSender<Result<Frame<Bytes>, BoxError>>);

impl Feed {
    pub fn data(&self, data: impl Into<Bytes>) {
        let _ = self.0.send(Ok(Frame::data(data.into())));
    }

    pub fn trailers(&self, trailers: HeaderMap) {
        let _ = self.0.send(Ok(Frame::trailers(trailers)));
    }

    pub fn fail(&self, error: impl Into<BoxError>) {
        let _ = self.0.send(Err(error.into()));
    }

    pub fn is_dropped(&self) -> bool {
        self.0.is_closed()
    }
}

struct Fed(mpsc::UnboundedReceiver<Result<Frame<Bytes>, BoxError>>);

impl Body for Fed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.0.poll_recv(cx)
    }
}

/// A value that one attempt takes, or leaves for a later one.
pub struct Parcel<T>(Arc<Mutex<Option<T>>>);

impl<T> Parcel<T> {
    pub fn new(value: Option<T>) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub fn put(&self, value: T) {
        *self.0.lock().unwrap() = Some(value);
    }

    pub fn take(&self) -> T {
        self.0.lock().unwrap().take().expect("a value")
    }
}

impl<T> Clone for Parcel<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The layer over a service that answers by the number of the request, counted from 1.
#[derive(Clone)]
pub struct Script {
    pub service: PaceService<BoxCloneSyncService<Sent, Response<TestBody>, BoxError>>,
    seen: Arc<Mutex<Vec<(Instant, HeaderMap)>>>,
}

impl Script {
    pub fn new<F: Future<Output = Answer> + Send + 'static>(
        layer: PaceLayer,
        answer: impl Fn(usize, Sent) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let inner = service_fn(move |request: Sent| {
            let mut log = log.lock().unwrap();
            log.push((Instant::now(), request.headers().clone()));
            answer(log.len(), request)
        });
        Self { service: layer.layer(BoxCloneSyncService::new(inner)), seen }
    }

    /// A service that reads each request to its end and then answers.
    pub fn answering(
        layer: PaceLayer,
        answer: impl Fn(usize) -> Answer + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::new(layer, move |number, request| {
            let answer = answer.clone();
            async move {
                request.into_body().collect().await?;
                answer(number)
            }
        })
    }

    pub fn send(
        &self,
        request: Request<TestBody>,
    ) -> impl Future<Output = Result<Returned, Error>> + use<> {
        self.service.clone().oneshot(request)
    }

    pub fn count(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn times(&self) -> Vec<Instant> {
        self.seen.lock().unwrap().iter().map(|(time, _)| *time).collect()
    }

    /// Every value of a header, over all requests.
    pub fn header(&self, name: &str) -> Vec<String> {
        let seen = self.seen.lock().unwrap();
        let values = seen.iter().flat_map(|(_, headers)| headers.get_all(name));
        values.map(|value| value.to_str().unwrap().to_owned()).collect()
    }
}
