//! Three gateways over the ledger's model, in virtual time.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use paceline_core::fleet::{Ledger, SYNC_EVERY};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};

use crate::fleet::Seat;
use crate::http::{PaceLayer, RequestBody};
use crate::server::{PeerAddr, QuotaBuilder, QuotaLayer};
use crate::{Line, Profile};

const GATEWAYS: usize = 3;

struct World {
    gateways: Vec<QuotaLayer>,
    began: Instant,
    /// The second, client and gateway of each admission.
    served: Mutex<Vec<(f64, u32, usize)>>,
    next: AtomicUsize,
    is_cut_off: AtomicBool,
}

fn per_client(rate: &str, burst: u32) -> QuotaBuilder {
    QuotaLayer::builder().per_client(rate.parse().unwrap(), burst)
}

fn total(rate: &str, burst: u32) -> QuotaBuilder {
    QuotaLayer::builder().total(rate.parse().unwrap(), burst)
}

fn seconds(count: f64) -> Duration {
    Duration::from_secs_f64(count)
}

impl World {
    async fn start(quotas: QuotaBuilder) -> Arc<Self> {
        let warm_up = seconds(2.0);
        let world = Arc::new(Self {
            gateways: (0..GATEWAYS).map(|_| quotas.clone().build().unwrap()).collect(),
            began: Instant::now() + warm_up,
            served: Mutex::default(),
            next: AtomicUsize::new(0),
            is_cut_off: AtomicBool::new(false),
        });
        let (ledger, origin) = (Arc::new(Mutex::new(Ledger::default())), Instant::now());
        for (member, gateway) in (0..).zip(&world.gateways) {
            let (mut seat, ledger, world) =
                (gateway.seats("api", member).remove(0), ledger.clone(), world.clone());
            tokio::spawn(async move {
                while let Some(request) = seat.request(false) {
                    let now = origin.elapsed().as_millis() as u64;
                    let reply = (!world.is_cut_off.load(Relaxed))
                        .then(|| ledger.lock().unwrap().sync(&request, now));
                    seat.settle(reply.as_ref());
                    sleep(SYNC_EVERY - Duration::from_millis(13 * member)).await;
                }
            });
        }
        sleep(warm_up).await;
        world
    }

    /// To one gateway, or else to each in turn.
    async fn send(&self, client: u32, to: Option<usize>, body: Bytes) -> Response<Full<Bytes>> {
        let to = to.unwrap_or_else(|| self.next.fetch_add(1, Relaxed) % GATEWAYS);
        let mut request = Request::post("http://api.test/").body(Full::new(body)).unwrap();
        request.extensions_mut().insert(PeerAddr(SocketAddr::from((client.to_be_bytes(), 1))));
        let upstream = service_fn(async |_| Ok::<_, Infallible>(Response::new(())));
        let reply = self.gateways[to].layer(upstream).oneshot(request).await.unwrap();
        if reply.status() == 200 {
            self.served.lock().unwrap().push((self.began.elapsed().as_secs_f64(), client, to));
        }
        reply.map(|_| Full::default())
    }

    /// Sends steadily for a time, whatever the answers.
    fn press(self: &Arc<Self>, client: u32, to: Option<usize>, per_second: f64, time: f64) {
        let world = self.clone();
        tokio::spawn(async move {
            let began = Instant::now();
            for number in 0..(per_second * time) as usize {
                tokio::time::sleep_until(began + seconds(number as f64 / per_second)).await;
                let (world, to) = (world.clone(), to.unwrap_or(number % GATEWAYS));
                let body = Bytes::from(number.to_string());
                tokio::spawn(async move { world.send(client, Some(to), body).await });
            }
        });
    }

    fn count(&self, counts: impl Fn(f64, u32, usize) -> bool) -> f64 {
        let served = self.served.lock().unwrap();
        served.iter().filter(|&&(at, client, gateway)| counts(at, client, gateway)).count() as f64
    }

    fn refused(&self) -> u64 {
        self.gateways.iter().map(|gateway| gateway.snapshot().refused).sum()
    }
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not about {expected}");
}

#[tokio::test(start_paused = true)]
async fn a_client_gets_its_quota_once_whether_it_sticks_or_spreads() {
    for quotas in [per_client("40/s", 20), total("40/s", 20)] {
        for to in [Some(1), None] {
            let world = World::start(quotas.clone()).await;
            world.press(1, to, 300.0, 10.0);
            sleep(seconds(10.0)).await;
            assert_near(world.count(|_, _, _| true), 420.0, 0.05);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_taken_from_every_gateway_is_paid_back() {
    for (rate, burst, time) in [("10/s", 30, 20.0), ("30/min", 30, 400.0)] {
        let world = World::start(per_client(rate, burst)).await;
        world.press(1, None, 1_000.0, 0.1);
        sleep(seconds(0.2)).await;
        assert!(world.count(|_, _, _| true) >= 90.0, "no gateway knew of the others yet");
        world.press(1, None, 800.0 / time, time);
        sleep(seconds(time)).await;
        assert_near(world.count(|_, _, _| true), 230.0, 0.05);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_within_the_quota_of_each_gateway_is_still_held_to_one() {
    for (rate, per_second, burst) in [("40/s", 40.0, 20), ("1/s", 1.0, 6), ("6/min", 0.1, 6)] {
        let (world, time) = (World::start(per_client(rate, burst)).await, 400.0 / per_second);
        world.press(1, None, 2.0 * per_second, time);
        sleep(seconds(time)).await;
        assert_near(world.count(|_, _, _| true), 400.0 + f64::from(burst), 0.05);
    }
}

#[tokio::test(start_paused = true)]
async fn the_overall_quota_goes_where_the_demand_is() {
    let world = World::start(total("100/s", 30)).await;
    world.press(1, Some(0), 300.0, 30.0);
    world.press(2, Some(1), 10.0, 30.0);
    sleep(seconds(20.0)).await;
    world.press(3, Some(2), 300.0, 10.0);
    sleep(seconds(10.0)).await;
    assert_eq!(world.count(|_, client, _| client == 2), 300.0);
    assert_near(world.count(|at, client, _| at < 20.0 && client == 1), 1_800.0, 0.05);
    assert_near(world.count(|at, client, _| at > 22.0 && client == 3), 350.0, 0.1);
    assert_near(world.count(|_, _, _| true), 3_000.0, 0.04);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_moves_takes_its_quota_along() {
    let world = World::start(per_client("40/s", 20)).await;
    world.press(1, Some(0), 35.0, 10.0);
    sleep(seconds(10.0)).await;
    world.press(1, Some(1), 35.0, 10.0);
    sleep(seconds(11.0)).await;
    assert_near(world.count(|_, _, _| true), 700.0, 0.05);
}

#[tokio::test(start_paused = true)]
async fn many_busy_clients_are_all_found_in_a_crowd_of_quiet_ones() {
    let world = World::start(per_client("5/s", 6)).await;
    (0..150).for_each(|client| world.press(client, None, 12.0, 10.0));
    for client in 1_000..31_000 {
        assert_eq!(world.send(client, Some(0), Bytes::new()).await.status(), 200);
        if client % 3_000 == 0 {
            sleep(seconds(1.0)).await;
        }
    }
    for busy in 0..150 {
        assert_near(world.count(|_, client, _| client == busy), 56.0, 0.15);
    }
}

#[tokio::test(start_paused = true)]
async fn cut_off_from_the_ledger_each_gateway_keeps_its_last_share() {
    for quotas in [per_client("60/s", 20), total("60/s", 20)] {
        let world = World::start(quotas).await;
        world.press(1, None, 300.0, 20.0);
        sleep(seconds(5.0)).await;
        world.is_cut_off.store(true, Relaxed);
        sleep(seconds(15.0)).await;
        assert_near(world.count(|at, _, _| at > 5.0), 900.0, 0.03);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_comes_after_the_ledger_is_lost_gets_one_quota_over_all_gateways() {
    let world = World::start(per_client("15/s", 15)).await;
    world.is_cut_off.store(true, Relaxed);
    sleep(seconds(1.0)).await;
    world.press(1, None, 300.0, 10.0);
    sleep(seconds(10.0)).await;
    assert_near(world.count(|_, _, _| true), 165.0, 0.03);
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_never_reached_the_ledger_serves_the_whole_quota() {
    let gateway = total("1/s", 9).build().unwrap();
    let mut seat = gateway.seats("api", 1).remove(0);
    seat.request(false);
    seat.settle(None);
    let admit = || gateway.quotas[0].with_turns(|turns, now| turns.try_admit(1, now));
    assert_eq!(std::iter::from_fn(admit).count(), 9);
}

/// Makes 600 calls, 64 at a time. Returns the seconds.
async fn job<F: Future<Output = ()> + Send + 'static>(call: impl Fn(Bytes) -> F) -> f64 {
    let (began, mut running) = (Instant::now(), JoinSet::new());
    for number in 0..600 {
        if running.len() == 64 {
            running.join_next().await.unwrap().unwrap();
        }
        running.spawn(call(number.to_string().into()));
    }
    running.join_all().await;
    began.elapsed().as_secs_f64()
}

#[tokio::test(start_paused = true)]
async fn a_paceline_client_behind_a_round_robin_balancer_wastes_little() {
    for quotas in [per_client("40/s", 20), total("40/s", 20)] {
        let world = World::start(quotas).await;
        let remote = world.clone();
        let balancer = service_fn(move |request: Request<RequestBody<Full<Bytes>>>| {
            let world = remote.clone();
            async move {
                let body = request.into_body().collect().await.unwrap().to_bytes();
                let reply = world.send(1, None, body).await;
                sleep(seconds(if reply.status() == 200 { 0.1 } else { 0.002 })).await;
                Ok::<_, Infallible>(reply)
            }
        });
        let line = Line::builder().profile(Profile::Bulk).build().unwrap();
        let client = PaceLayer::new(line).layer(balancer);
        let call = |body| {
            let request = Request::post("http://api.test/").body(Full::new(body)).unwrap();
            let reply = client.clone().oneshot(request);
            async { assert_eq!(reply.await.unwrap().status(), 200) }
        };
        let time = job(call).await;
        let waste = time / 14.6 - 1.0 + world.refused() as f64 / 600.0;
        assert!(time > 14.0 && waste < 0.15, "{time} s, {} refused", world.refused());
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_whose_retries_land_on_other_gateways_still_gets_its_quota() {
    for quotas in [per_client("40/s", 20), total("40/s", 20)] {
        let world = World::start(quotas).await;
        let call = |body: Bytes| {
            let world = world.clone();
            async move {
                for _ in 0..30 {
                    let reply = world.send(1, None, body.clone()).await;
                    let Some(wait) = reply.headers().get("retry-after-ms") else {
                        return sleep(seconds(0.1)).await;
                    };
                    sleep(Duration::from_millis(wait.to_str().unwrap().parse().unwrap())).await;
                }
            }
        };
        let time = job(call).await;
        assert_eq!(world.count(|_, _, _| true), 600.0);
        assert!(time > 14.0 && time < 16.0, "{time} s, {} refused", world.refused());
    }
}
