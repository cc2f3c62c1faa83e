//! A scripted API, the proxy as a child process, and a plain client.

use std::net::SocketAddr;
use std::process::{Output, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, request};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::{Child, Command};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;

/// An upstream that is never called.
#[allow(dead_code, reason = "not every test binary has one")]
pub const UNUSED: &str = "http://127.0.0.1:9";

/// Fails a test that would otherwise hang. Generous, for loaded machines.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

#[derive(Clone)]
pub enum Step {
    Reply(u16, &'static [(&'static str, &'static str)], &'static str),
    /// Reads the request, then breaks the connection or the stream.
    Break,
    RefuseStream,
    Hang,
    /// Answers "ok" once it is told to.
    #[allow(dead_code, reason = "only the gateway's tests wait")]
    Await(Arc<Notify>),
}

pub const OK: Step = Step::Reply(200, &[], "ok");
pub const UNAVAILABLE: Step = Step::Reply(503, &[], "down");

/// Plays its steps in order, then repeats the last.
#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    steps: Arc<[Step]>,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Api {
    pub async fn start(steps: &[Step]) -> Self {
        Self::start_with(steps, None).await
    }

    pub async fn start_with(steps: &[Step], tls: Option<TlsAcceptor>) -> Self {
        let (listener, address) = listen().await;
        let api = Self { address, steps: steps.into(), seen: Arc::default() };
        let server = api.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (server, tls) = (server.clone(), tls.clone());
                tokio::spawn(async move {
                    let Some(tls) = tls else { return server.serve(stream, false).await };
                    let Ok(stream) = tls.accept(stream).await else { return };
                    let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                    server.serve(stream, is_h2).await;
                });
            }
        });
        api
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin, is_h2: bool) {
        let (io, service) =
            (TokioIo::new(stream), service_fn(|request| self.clone().answer(request)));
        let _ = match is_h2 {
            true => http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await,
            false => http1::Builder::new().serve_connection(io, service).await,
        };
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, h2::Error> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let step = {
            let mut seen = self.seen.lock().unwrap();
            seen.push(Request::from_parts(head, body));
            self.steps[seen.len().min(self.steps.len()) - 1].clone()
        };
        match step {
            Step::Reply(status, headers, body) => {
                let head = Response::builder().status(status);
                let head =
                    headers.iter().fold(head, |head, (name, value)| head.header(*name, *value));
                Ok(head.body(body.into()).unwrap())
            }
            Step::Break => Err(h2::Reason::INTERNAL_ERROR.into()),
            Step::RefuseStream => Err(h2::Reason::REFUSED_STREAM.into()),
            Step::Await(release) => {
                release.notified().await;
                Ok(Response::new("ok".into()))
            }
            Step::Hang => std::future::pending().await,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn seen(&self) -> Vec<Request<Bytes>> {
        self.seen.lock().unwrap().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.seen().iter().map(|request| request.uri().to_string()).collect()
    }
}

/// The binary, with none of the developer's proxies, keys or base URLs.
pub fn paceline() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

pub async fn finish(command: &mut Command) -> (Option<i32>, String, String) {
    let Output { status, stdout, stderr } = soon(command.output()).await.unwrap();
    (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

pub struct Proxy {
    pub address: SocketAddr,
    child: Child,
}

impl Proxy {
    pub async fn start(upstream: &str, flags: &[&str]) -> Self {
        Self::start_with(upstream, flags, &[]).await
    }

    pub async fn start_with(upstream: &str, flags: &[&str], env: &[(&str, &str)]) -> Self {
        let mut command = paceline();
        command.args(["proxy", "--upstream", upstream, "--listen", "127.0.0.1:0"]).args(flags);
        Self::spawn(command.envs(env.iter().copied())).await
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut line = String::new();
        soon(BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line)).await.unwrap();
        let address = line.split(' ').find_map(|word| word.strip_prefix("http://")?.parse().ok());
        Self { address: address.expect(&line), child }
    }

    #[cfg(unix)]
    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap()
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        soon(self.child.wait()).await.unwrap().code()
    }

    #[allow(dead_code, reason = "only the proxy's tests read it")]
    pub async fn next_log_line(mut self) -> String {
        read_until(self.child.stderr.as_mut().unwrap(), "\n").await
    }

    pub async fn get(&self, target: &str) -> Response<String> {
        self.send(Request::get(target), "").await
    }

    pub async fn send(&self, head: request::Builder, body: &str) -> Response<String> {
        send(self.address, head, body).await
    }

    /// Sends bytes as they are.
    pub async fn write(&self, request: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        soon(stream.write_all(request.as_bytes())).await.unwrap();
        stream
    }
}

pub async fn open(address: SocketAddr, head: request::Builder, body: &str) -> Response<Incoming> {
    let mut request = head.body(Full::<Bytes>::from(body.to_owned())).unwrap();
    request.headers_mut().entry("host").or_insert(address.to_string().parse().unwrap());
    let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    soon(sender.send_request(request)).await.unwrap()
}

pub async fn send(address: SocketAddr, head: request::Builder, body: &str) -> Response<String> {
    let (head, body) = open(address, head, body).await.into_parts();
    let body = soon(body.collect()).await.unwrap().to_bytes();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

pub async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = Vec::new();
    while !text.ends_with(end.as_bytes()) {
        let byte = soon(stream.read_u8()).await;
        text.push(
            byte.unwrap_or_else(|_| panic!("no {end:?} in {:?}", String::from_utf8_lossy(&text))),
        );
    }
    String::from_utf8(text).unwrap()
}

pub fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

/// Checks that the response is one of the proxy's own, and returns its body.
#[track_caller]
pub fn problem(response: &Response<String>, status: u16) -> serde_json::Value {
    assert_eq!(response.status(), status, "{response:?}");
    assert_eq!(header(response, "content-type"), Some("application/problem+json"));
    let body: serde_json::Value = serde_json::from_str(response.body()).unwrap();
    assert_eq!(body["status"], status);
    body
}
