//! A scripted API on loopback.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Channel, Either, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::Notify;

/// A request for this path lets a held stream end.
pub const RELEASE_PATH: &str = "/release";

pub enum Reply {
    Json(u16, Value),
    /// Server-sent events. `end` is held back until the client asks for [`RELEASE_PATH`].
    Stream {
        start: String,
        end: String,
    },
}

/// A request that reached the API.
#[derive(Clone, Debug)]
pub struct Seen {
    pub path: String,
    /// The SDK's own count of its retries, which stays 0 while paceline does the retrying.
    pub sdk_retries: u32,
    pub status: u16,
}

/// Chooses a reply, given the requests that came before.
type Script = Box<dyn FnMut(&[Seen]) -> Reply + Send>;

#[derive(Clone)]
pub struct Mock {
    pub origin: String,
    state: Arc<Mutex<(Script, Vec<Seen>)>>,
    release: Arc<Notify>,
}

impl Mock {
    pub async fn start(script: impl FnMut(&[Seen]) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self {
            origin: format!("http://{}", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new((Box::new(script), Vec::new()))),
            release: Arc::default(),
        };
        tokio::spawn(mock.clone().serve(listener));
        mock
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().unwrap().1.clone()
    }

    async fn serve(self, listener: TcpListener) {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            let mock = self.clone();
            let service = service_fn(move |request| mock.clone().answer(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    async fn answer(
        self,
        request: Request<Incoming>,
    ) -> http::Result<Response<Either<Full<Bytes>, Channel<Bytes>>>> {
        let (head, body) = request.into_parts();
        body.collect().await.unwrap();
        if head.uri.path() == RELEASE_PATH {
            self.release.notify_one();
            return Response::builder().body(Either::Left(Full::default()));
        }

        let (script, seen) = &mut *self.state.lock().unwrap();
        let (status, content_type, body) = match script(seen) {
            Reply::Json(status, json) => {
                (status, "application/json", Either::Left(json.to_string().into()))
            }
            Reply::Stream { start, end } => {
                (200, "text/event-stream", Either::Right(self.stream(start, end)))
            }
        };
        let sdk_retries = head.headers.get("x-stainless-retry-count");
        let sdk_retries = sdk_retries.map_or(0, |count| count.to_str().unwrap().parse().unwrap());
        seen.push(Seen { path: head.uri.path().to_owned(), sdk_retries, status });
        Response::builder().status(status).header("content-type", content_type).body(body)
    }

    fn stream(&self, start: String, end: String) -> Channel<Bytes> {
        let (mut sender, body) = Channel::new(1);
        let release = self.release.clone();
        tokio::spawn(async move {
            sender.send_data(start.into()).await?;
            release.notified().await;
            sender.send_data(end.into()).await
        });
        body
    }
}
