//! The quota layer, in virtual time.

mod keys;
mod paced;
mod replies;
mod turns;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use paceline::Rate;
use paceline::server::{PeerAddr, QuotaBody, QuotaBuilder, QuotaLayer};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

type Call = Request<Full<Bytes>>;

/// A quota layer over an upstream that echoes the body, and notes when each request came.
#[derive(Clone)]
struct Server {
    layer: QuotaLayer,
    latency: Duration,
    seen: Arc<Mutex<Vec<Instant>>>,
}

impl Server {
    fn new(builder: QuotaBuilder) -> Self {
        Self { layer: builder.build().unwrap(), latency: Duration::ZERO, seen: Arc::default() }
    }

    fn per_client(rate: &str, burst: u32) -> Self {
        Self::new(QuotaLayer::builder().per_client(rate.parse().unwrap(), burst))
    }

    fn total(rate: &str, burst: u32) -> Self {
        Self::new(QuotaLayer::builder().total(rate.parse().unwrap(), burst))
    }

    async fn send(&self, request: Call) -> Response<Bytes> {
        let Self { latency, seen, .. } = self.clone();
        let upstream = service_fn(move |request: Request<QuotaBody<Full<Bytes>>>| {
            seen.lock().unwrap().push(Instant::now());
            async move {
                let body = request.into_body().collect().await?.to_bytes();
                if !latency.is_zero() {
                    sleep(latency).await;
                }
                Ok::<_, Infallible>(Response::new(Full::new(body)))
            }
        });
        let (head, body) = self.layer.layer(upstream).oneshot(request).await.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    }

    /// The wait, if it was refused.
    async fn wait_for(&self, request: Call) -> Option<Duration> {
        let response = self.send(request).await;
        (response.status() != 200).then(|| wait(response.headers()))
    }

    /// Sends as the OpenAI SDK does: three attempts, each after the wait that it was told.
    async fn sdk_call(&self, request: Call, counts_retries: bool) -> bool {
        for retries in 0..3 {
            let mut request = request.clone();
            let count = if counts_retries { retries } else { 0 };
            request.headers_mut().insert("x-stainless-retry-count", count.into());
            let Some(wait) = self.wait_for(request).await else { return true };
            sleep(wait + millis(2)).await;
        }
        false
    }

    /// Checks what the upstream saw against a strict bucket.
    fn assert_within(&self, rate: &str, burst: u32) {
        let per_second = rate.parse::<Rate>().unwrap().as_per_second();
        let seen = self.seen.lock().unwrap();
        let (mut level, mut as_of) = (f64::from(burst), seen[0]);
        for &at in &*seen {
            level = (level + (at - as_of).as_secs_f64() * per_second).min(burst.into()) - 1.0;
            as_of = at;
            assert!(level > -1e-6, "over quota after {:?}", at - seen[0]);
        }
    }
}

fn call(client: u32, body: impl ToString) -> Call {
    let mut request = Request::post("http://api.test/").body(Full::from(body.to_string())).unwrap();
    request.extensions_mut().insert(PeerAddr(SocketAddr::from((client.to_be_bytes(), 1))));
    request
}

fn with_header(mut request: Call, name: &'static str, value: &str) -> Call {
    request.headers_mut().append(name, value.parse().unwrap());
    request
}

fn wait(headers: &HeaderMap) -> Duration {
    millis(headers["retry-after-ms"].to_str().unwrap().parse().unwrap())
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Makes `calls` numbered calls, `callers` at a time. Returns how many failed, and the seconds.
async fn job<F>(calls: u32, callers: u32, make: impl Fn(u32) -> F) -> (usize, f64)
where
    F: Future<Output = bool> + Send + 'static,
{
    let (began, mut running, mut lost) = (Instant::now(), tokio::task::JoinSet::<bool>::new(), 0);
    for number in 0..calls + callers {
        if number >= callers {
            lost += usize::from(!running.join_next().await.unwrap().unwrap());
        }
        if number < calls {
            running.spawn(make(number));
        }
    }
    (lost, began.elapsed().as_secs_f64())
}
