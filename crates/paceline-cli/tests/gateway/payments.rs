//! Keyed payments from a paceline client through two gateways, with every fault at once.
//!
//! client -> balancer that drops replies -> two gateways that are killed -> ledger that stalls

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use paceline::http::PaceMiddleware;
use paceline::{Line, LineBuilder, Settings};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::gateway;
use crate::redis::Redis;
use crate::support::listen;

const CALLERS: usize = 32;
const KILLS: usize = 8;
/// One in this many of each. They are primes, so that the faults meet in every combination.
const DROPPED_REPLY: usize = 47;
const BROKEN_LEDGER: usize = 199;
const SLOW_LEDGER: usize = 331;
const SILENT_LEDGER: usize = 499;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// Between the client's timeout and the gateway's.
const SLOW: Duration = Duration::from_secs(3);
const GATEWAY_CONFIG: &str = "timeout = '5s'";
/// Only turns a hang into a failure.
const HANG: Duration = Duration::from_secs(300);

struct World {
    payments: usize,
    /// How often the ledger has booked each payment.
    booked: Mutex<Vec<u32>>,
    events: Mutex<BTreeMap<&'static str, usize>>,
    gateways: Mutex<Vec<SocketAddr>>,
    /// Takes the number of a gateway that is waiting for the ledger.
    kill: mpsc::Sender<usize>,
}

impl World {
    /// Returns how often it has now happened.
    fn note(&self, event: &'static str) -> usize {
        *self.events.lock().unwrap().entry(event).and_modify(|count| *count += 1).or_insert(1)
    }

    /// Knows nothing of keys: it books whatever arrives.
    async fn book(&self, request: Request<Incoming>) -> anyhow::Result<Response<Full<Bytes>>> {
        let gateway: usize = request.uri().path()[1..2].parse()?;
        let payment: usize = str::from_utf8(&request.collect().await?.to_bytes())?.parse()?;
        self.booked.lock().unwrap()[payment] += 1;
        let between_kills = self.payments / KILLS;
        // The last payment is left to time out, with no kill to end it sooner.
        let last = self.payments - 1;
        if payment % between_kills == between_kills / 2 && self.booked.lock().unwrap()[last] == 0 {
            self.kill.send(gateway).await?;
            std::future::pending::<()>().await;
        } else if payment % BROKEN_LEDGER == 1 {
            anyhow::bail!("the connection breaks");
        } else if payment % SILENT_LEDGER == 2 || payment == last {
            std::future::pending::<()>().await;
        } else if payment % SLOW_LEDGER == 3 {
            sleep(SLOW).await;
        }
        Ok(Response::new(format!("receipt {payment}").into()))
    }

    /// Joins a client to either gateway, and now and then hangs up in place of a reply.
    async fn balance(&self, mut client: TcpStream) -> std::io::Result<()> {
        let address = self.gateways.lock().unwrap()[fastrand::usize(..2)];
        let mut gateway = TcpStream::connect(address).await?;
        let ((mut asked, mut answer), (mut answered, mut ask)) = (client.split(), gateway.split());
        let replies = async {
            let mut buffer = [0; 4096];
            while let length @ 1.. = answered.read(&mut buffer).await? {
                if self.note("replies").is_multiple_of(DROPPED_REPLY) {
                    self.note("dropped replies");
                    break;
                }
                answer.write_all(&buffer[..length]).await?;
            }
            Ok(())
        };
        tokio::select! {
            result = tokio::io::copy(&mut asked, &mut ask) => result.map(drop),
            result = replies => result,
        }
    }

    /// Returns whether the payment was acknowledged.
    async fn pay(&self, client: &ClientWithMiddleware, url: &str, payment: usize) -> bool {
        let request = client.post(url).header("idempotency-key", format!("payment-{payment}"));
        let Ok(reply) = request.body(payment.to_string()).send().await else {
            self.note("ended: no reply");
            return false;
        };
        if reply.headers().contains_key("idempotent-replayed") {
            self.note("replays");
        }
        let is_paid = reply.status().is_success();
        self.note(match reply.headers().get("paceline-reason").map(|it| it.to_str().unwrap()) {
            _ if is_paid => "ended: acknowledged",
            Some("outcome_unknown") => "ended: outcome unknown",
            Some("broken") => "ended: ledger broke",
            Some("timeout") => "ended: ledger timed out",
            _ => "ended: refused",
        });
        if is_paid && let Ok(receipt) = reply.text().await {
            assert_eq!(receipt, format!("receipt {payment}"));
        }
        is_paid
    }
}

fn serve<F>(listener: TcpListener, world: &Arc<World>, converse: fn(Arc<World>, TcpStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let world = world.clone();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(converse(world.clone(), stream));
        }
    });
}

/// Retries as eagerly as a client can, which is the hardest case for the keys.
fn eager_line(world: Arc<World>) -> Line {
    let mut settings = Settings::default();
    let eager = "profile=bulk breaker=off budget=false max_attempts=200 base=10ms cap=500ms";
    for (name, value) in eager.split(' ').filter_map(|setting| setting.split_once('=')) {
        settings.set(name, value).unwrap();
    }
    settings.attempt_timeout = Some(CLIENT_TIMEOUT);
    let line = LineBuilder::from(settings).on_retry(move |retry| {
        world.note(retry.reason.as_str());
    });
    line.build().unwrap()
}

async fn prove(payments: usize, store: &str) {
    let (kill, mut doomed) = mpsc::channel(KILLS);
    let (booked, events, gateways) = (vec![0; payments].into(), Mutex::default(), Mutex::default());
    let world = Arc::new(World { payments, booked, events, gateways, kill });
    let ((ledger, ledger_address), (balancer, address)) = (listen().await, listen().await);
    serve(ledger, &world, |world, stream| async move {
        let service = service_fn(|request| world.book(request));
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await
    });
    serve(balancer, &world, |world, stream| async move { world.balance(stream).await });

    let start = async |number: usize| {
        let url = format!("http://{ledger_address}/{number}");
        gateway(&url, GATEWAY_CONFIG, &["--idempotency", store]).await
    };
    let mut gateways = [start(0).await, start(1).await];
    world.gateways.lock().unwrap().extend(gateways.iter().map(|gateway| gateway.address));
    let killing = async {
        while let Some(number) = doomed.recv().await {
            gateways[number].child.kill().await.unwrap();
            world.note("kills");
            gateways[number] = start(number).await;
            world.gateways.lock().unwrap()[number] = gateways[number].address;
        }
    };

    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap());
    let client = client.with(PaceMiddleware::new(eager_line(world.clone()))).build();
    let paying = async {
        let (callers, mut calls) = (Arc::new(Semaphore::new(CALLERS)), JoinSet::new());
        for payment in 0..payments {
            let caller = callers.clone().acquire_owned().await;
            let (world, client) = (world.clone(), client.clone());
            calls.spawn(async move {
                let url = format!("http://{address}/pay");
                let mut call = std::pin::pin!(world.pay(&client, &url, payment));
                // A payment that is stuck does not hold up the rest.
                let early = timeout(CLIENT_TIMEOUT / 4, &mut call).await;
                drop(caller);
                (if let Ok(is_paid) = early { is_paid } else { call.await }).then_some(payment)
            });
        }
        Vec::from_iter(calls.join_all().await.into_iter().flatten())
    };
    let acknowledged = tokio::select! {
        acknowledged = timeout(HANG, paying) => acknowledged.expect("the payments hung"),
        () = killing => unreachable!("the world holds a sender"),
    };

    let (booked, events) = (world.booked.lock().unwrap(), world.events.lock().unwrap());
    let times = |times: fn(u32) -> bool| booked.iter().filter(|&&count| times(count)).count();
    let (once, twice) = (times(|count| count == 1), times(|count| count > 1));
    println!("{payments} payments: {once} booked once, {twice} more often; {events:#?}");
    assert_eq!(twice, 0);
    assert!(acknowledged.iter().all(|&payment| booked[payment] == 1));
    assert!(acknowledged.len() > payments * 3 / 4);
    let faults = "dropped replies,timed_out,replays,ended: outcome unknown,ended: ledger broke";
    for fault in faults.split(',').chain(["ended: ledger timed out"]) {
        assert!(events.contains_key(fault), "no {fault}");
    }
    // A payment that was to cause a kill can itself be lost in the one before.
    assert!(events["kills"] >= KILLS / 2);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn ten_thousand_payments_through_two_gateways_on_redis_are_each_booked_at_most_once() {
    let redis = Redis::start();
    prove(10_000, &redis.url()).await;
}

#[tokio::test]
async fn payments_through_two_gateways_on_one_file_are_each_booked_at_most_once() {
    let folder = tempfile::tempdir().unwrap();
    prove(3_000, folder.path().join("keys").to_str().unwrap()).await;
}
