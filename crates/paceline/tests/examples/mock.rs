//! A loopback HTTP server that plays a script and keeps what it was sent.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::{server::conn::auto, service::TowerToHyperService};
use tokio::net::TcpListener;

/// `None` drops the connection once the request has been read.
pub type Step = Option<Response<Full<Bytes>>>;

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl ToString) -> Step {
    let head = Response::builder().status(status);
    let head = headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
    Some(head.body(body.to_string().into()).unwrap())
}

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Mock {
    pub async fn start(script: impl Into<VecDeque<Step>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self { url, seen: Arc::default() };
        let (seen, script) = (mock.seen.clone(), Arc::new(Mutex::new(script.into())));
        let service = tower::service_fn(move |request: Request<Incoming>| {
            let (seen, script) = (seen.clone(), script.clone());
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map_err(std::io::Error::other)?.to_bytes();
                seen.lock().unwrap().push(Request::from_parts(head, body));
                let step = script.lock().unwrap().pop_front().flatten();
                step.ok_or(std::io::Error::other("dropped"))
            }
        });
        tokio::spawn(async move {
            loop {
                let socket = TokioIo::new(listener.accept().await.unwrap().0);
                let service = TowerToHyperService::new(service.clone());
                tokio::spawn(async move {
                    let server = auto::Builder::new(TokioExecutor::new());
                    let _ = server.serve_connection(socket, service).await;
                });
            }
        });
        mock
    }

    pub fn seen(&self) -> Vec<Request<Bytes>> {
        self.seen.lock().unwrap().clone()
    }
}
