//! What calls cost while they wait, and whether a long queue is slower than a short one.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use paceline::{Line, Rate, Settings};
use paceline_core::{Call, CallOptions, Class, Clock, Moment, Next, Step};

use crate::row::{leak, median, runtime};

const MANY: usize = 100_000;
const IDLE: Duration = Duration::from_secs(1);
/// The calls timed at once, few enough to leave a short queue short.
const BATCH: usize = 20;
const BATCHES: usize = 2_000;

pub fn print_tables() {
    let (bytes, cpu) = idle_cost();
    println!("\n{MANY} waiting calls: {bytes} bytes each, and {cpu:.1?} of CPU in {IDLE:?}.\n");
    println!("| ns, with a queue of | enqueue | cancel | release |\n|---|---|---|---|");
    for length in [100, MANY] {
        let [enqueue, cancel, release] = queue_cost(length);
        println!("| {length} | {enqueue:.0} | {cancel:.0} | {release:.0} |");
    }
}

/// Resident memory for each waiting call, its tokio task included, and the CPU time of them all.
fn idle_cost() -> (usize, Duration) {
    let resident = || memory_stats::memory_stats().unwrap().physical_mem;
    let line =
        leak(Line::builder().rate(Rate::per_minute(1)).max_wait(Duration::MAX).build().unwrap());
    runtime().block_on(async {
        let before = resident();
        for _ in 0..=MANY {
            tokio::spawn(line.call(|| async { Ok::<_, ()>(()) }));
        }
        while line.snapshot().queued < MANY {
            tokio::task::yield_now().await;
        }
        let began = ProcessTime::now();
        tokio::time::sleep(IDLE).await;
        ((resident() - before) / MANY, began.elapsed())
    })
}

/// The core alone, on a clock that stands still, so that only the queue is timed.
#[derive(Clone, Copy)]
struct Stopped<'a>(&'a paceline_core::Line);

impl AsRef<paceline_core::Line> for Stopped<'_> {
    fn as_ref(&self) -> &paceline_core::Line {
        self.0
    }
}

impl Clock for Stopped<'_> {
    fn now(&self) -> Moment {
        Moment::ZERO
    }
}

/// Calls queue behind one running attempt. Those cancelled are picked at random.
fn queue_cost(length: usize) -> [f64; 3] {
    let mut settings = Settings::default();
    settings.max_concurrency = Some(1);
    let line = paceline_core::Line::new(settings, 0).unwrap();
    let join = || {
        let mut call = Box::new(Call::new(Stopped(&line), CallOptions::default()));
        call.poll(Waker::noop());
        call
    };
    let mut running = join();
    let mut queue: VecDeque<_> = (0..length).map(|_| join()).collect();
    let mut random = fastrand::Rng::with_seed(0);
    let [mut enqueue, mut cancel, mut release] = [const { Vec::new() }; 3];
    for _ in 0..BATCHES {
        enqueue.push(time_batch(|| queue.push_back(join())));
        let mut pick = || queue.remove(random.usize(..queue.len())).unwrap();
        let mut leaving: Vec<_> = (0..BATCH).map(|_| pick()).collect();
        cancel.push(time_batch(|| drop(leaving.pop())));
        queue.extend((0..BATCH).map(|_| join()));
        release.push(time_batch(|| {
            assert_eq!(running.report(&Class::Success.into()), Next::Done);
            running = queue.pop_front().unwrap();
            assert!(matches!(running.poll(Waker::noop()), Step::Send { .. }));
        }));
    }
    [enqueue, cancel, release].map(median)
}

fn time_batch(mut step: impl FnMut()) -> f64 {
    let began = Instant::now();
    (0..BATCH).for_each(|_| step());
    began.elapsed().as_nanos() as f64 / BATCH as f64
}
