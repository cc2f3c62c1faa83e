use paceline::Rate;
use paceline::server::QuotaLayer;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::{Server, call, job, millis, with_header};

#[tokio::test(start_paused = true)]
async fn a_job_with_three_attempts_loses_nothing_and_wastes_no_time() {
    let both = || {
        let builder = QuotaLayer::builder().per_client(Rate::per_second(40), 20);
        Server::new(builder.total(Rate::per_second(50), 30))
    };
    for (is_distinct, counts_retries) in [(true, true), (false, true), (true, false)] {
        for server in [Server::per_client("40/s", 20), Server::total("40/s", 20), both()] {
            let server = Server { latency: millis(100), ..server };
            let (lost, seconds) = job(600, 64, |number| {
                let (server, body) = (server.clone(), if is_distinct { number } else { 0 });
                async move { server.sdk_call(call(1, body), counts_retries).await }
            })
            .await;
            assert!(lost == 0 && seconds < 15.2, "lost {lost} in {seconds} s");
            server.assert_within("40/s", 20);
            let counts = server.layer.snapshot();
            assert_eq!((counts.admitted, counts.reservations), (600, 0));
            assert!(counts.turns_kept > 500, "{counts:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn turns_hold_at_any_rate_and_burst() {
    for (rate, burst, callers) in
        [("5/s", 1, 32), ("100/min", 100, 32), ("200/s", 2, 64), ("3/min", 1, 2)]
    {
        for server in [Server::per_client(rate, burst), Server::total(rate, burst)] {
            let (lost, seconds) = job(300, callers, |number| {
                let server = server.clone();
                async move { server.sdk_call(call(1, number), true).await }
            })
            .await;
            let ideal = f64::from(300 - burst) / rate.parse::<Rate>().unwrap().as_per_second();
            assert!(lost == 0 && seconds < 1.05 * ideal, "{rate}: lost {lost} in {seconds} s");
            server.assert_within(rate, burst);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn identical_requests_each_get_their_own_turn() {
    let server = Server::per_client("10/s", 1);
    assert_eq!(server.wait_for(call(1, "same")).await, None);
    for turn in 1..=20 {
        assert_eq!(server.wait_for(call(1, "same")).await, Some(millis(100 * turn)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_early_returner_is_told_the_same_turn_and_takes_no_other() {
    for (name, value) in [("x-stainless-retry-count", "1"), ("idempotency-key", "k"), ("a", "b")] {
        let server = Server::per_client("1/s", 1);
        server.send(call(1, "first")).await;
        let request = || with_header(call(1, "eager"), name, value);
        for left in (1..=10).rev() {
            assert_eq!(server.wait_for(request()).await, Some(millis(100 * left)));
            sleep(millis(100)).await;
        }
        assert_eq!(server.layer.snapshot().reservations, 1);
        assert_eq!(server.wait_for(call(1, "another")).await, Some(millis(1000)));
        assert_eq!(server.wait_for(request()).await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn returners_that_round_their_waits_up_are_held_and_not_refused() {
    let server = Server::per_client("40/s", 5);
    let (lost, _) = job(200, 200, |number| {
        let server = server.clone();
        async move {
            let Some(wait) = server.wait_for(call(1, number)).await else { return true };
            sleep(millis(1000) * wait.as_secs_f64().ceil() as u32).await;
            server.wait_for(call(1, number)).await.is_none()
        }
    })
    .await;
    assert_eq!(lost, 0);
    server.assert_within("40/s", 5);
}

/// 200 new requests a second for a minute, none of which returns.
fn flood(server: &Server, client: fn(u32) -> u32) -> JoinHandle<()> {
    let server = server.clone();
    tokio::spawn(async move {
        for number in 0..12_000 {
            let server = server.clone();
            tokio::spawn(async move { server.send(call(client(number), number)).await });
            sleep(millis(5)).await;
        }
    })
}

#[tokio::test(start_paused = true)]
async fn requests_that_never_return_waste_no_quota_and_do_not_shut_others_out() {
    for client in [|_| 9, |number| 9 + number] as [fn(u32) -> u32; 2] {
        let server = Server::total("40/s", 20);
        let flood = flood(&server, client);
        sleep(millis(30_000)).await;
        let began = Instant::now();
        for number in 0..5 {
            assert!(server.sdk_call(call(1, number), true).await);
        }
        assert!(began.elapsed() < millis(15_000), "{:?}", began.elapsed());
        flood.await.unwrap();
        assert!(server.layer.snapshot().admitted > 2_300, "{:?}", server.layer.snapshot());
        server.assert_within("40/s", 20);
        sleep(millis(63_000)).await;
        assert_eq!(server.layer.snapshot().reservations, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn one_client_holds_at_most_half_of_the_overall_turns() {
    let server = Server::total("10/s", 1);
    for number in 0..2_000 {
        assert!(server.wait_for(call(1, number)).await <= Some(millis(60_000)));
    }
    assert_eq!(server.layer.snapshot().reservations, 300);
    assert_eq!(server.wait_for(call(2, 0)).await, Some(millis(30_100)));
}

#[tokio::test(start_paused = true)]
async fn a_client_waiting_on_its_own_quota_does_not_delay_others() {
    let builder = QuotaLayer::builder().per_client(Rate::per_second(1), 1);
    let server = Server::new(builder.total(Rate::per_second(10), 1));
    for number in 0..30 {
        server.send(call(1, number)).await;
    }
    assert_eq!(server.wait_for(call(2, 0)).await, Some(millis(100)));
}

#[tokio::test(start_paused = true)]
async fn an_upstream_that_sees_the_opening_burst_late_stays_within_quota() {
    let server = Server::per_client("40/s", 20);
    let send = |number| {
        let server = server.clone();
        async move {
            sleep(millis(u64::from(number))).await;
            server.sdk_call(call(1, number), true).await
        }
    };
    assert_eq!(job(200, 200, send).await.0, 0);
    {
        let mut seen = server.seen.lock().unwrap();
        let first_accepted = seen[0] + millis(75);
        seen.iter_mut().for_each(|at| *at = first_accepted.max(*at));
    }
    server.assert_within("40/s", 20);
}
