//! One comparison, and how it is timed.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// The sides take turns this many times, so that a noisy moment hits all alike.
const ROUNDS: usize = 15;
/// Long enough to dwarf the start of a thread and a runtime.
const ROUND_LENGTH: Duration = Duration::from_millis(10);
const TRIAL_CALLS: u32 = 5_000;

pub const TENANTS: usize = 1_000;

/// Makes that many calls on this thread.
pub type Work = Box<dyn Fn(u32) + Sync>;

#[derive(Clone, Copy)]
pub enum Target {
    /// The highest ratio to the peers.
    Ratio(f64),
    /// The most nanoseconds on one thread.
    Nanos(f64),
    None,
}

pub struct Row {
    pub name: String,
    pub target: Target,
    pub paceline: Work,
    pub peers: Work,
    /// The client with no stack around it. Its cost is taken off both sides of the ratio.
    pub bare: Option<Work>,
}

impl Row {
    pub fn new(name: impl Into<String>, target: Target, paceline: Work, peers: Work) -> Self {
        Self { name: name.into(), target, paceline, peers, bare: None }
    }

    pub fn over(self, bare: Work) -> Self {
        Self { bare: Some(bare), ..self }
    }

    pub fn side(&self, name: &str) -> Option<&Work> {
        match name {
            "paceline" => Some(&self.paceline),
            "peers" => Some(&self.peers),
            "bare" => self.bare.as_ref(),
            _ => None,
        }
    }

    /// The median nanoseconds a call of paceline, the peers and the bare client.
    fn time(&self, threads: usize) -> [Option<f64>; 3] {
        let mut sides = ["paceline", "peers", "bare"].map(|name| {
            let work = self.side(name)?;
            let calls = ROUND_LENGTH.as_nanos() as f64 / nanos_a_call(work, threads, TRIAL_CALLS);
            Some((work, calls as u32 + 1, Vec::new()))
        });
        for _ in 0..ROUNDS {
            for (work, calls, samples) in sides.iter_mut().flatten() {
                samples.push(nanos_a_call(work, threads, *calls));
            }
        }
        sides.map(|side| side.map(|(_, _, samples)| median(samples)))
    }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// What a call takes as one thread sees it, while all the threads call at once.
fn nanos_a_call(work: &Work, threads: usize, calls: u32) -> f64 {
    let start = Barrier::new(threads);
    let timed = || {
        start.wait();
        let began = Instant::now();
        work(calls);
        began.elapsed()
    };
    let total: Duration = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(timed)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    total.as_nanos() as f64 / threads as f64 / f64::from(calls)
}

pub fn print_table(rows: &[Row]) {
    println!("| ns a call, 1 / 2 threads | paceline | peers | bare client | ratio | target |");
    println!("|---|---|---|---|---|---|");
    for row in rows {
        let times = [1, 2].map(|threads| row.time(threads));
        let [ours, peers, bare] = [0, 1, 2].map(|side| match times.map(|time| time[side]) {
            [Some(one), Some(two)] => format!("{one:.0} / {two:.0}"),
            _ => String::new(),
        });
        let [one, two] = times.map(|time| {
            let [ours, peers, bare] = time.map(Option::unwrap_or_default);
            (ours - bare) / (peers - bare)
        });
        let (target, is_met) = match row.target {
            Target::Ratio(most) => (most.to_string(), one.max(two) <= most),
            Target::Nanos(most) => (format!("{most} ns"), times[0][0] <= Some(most)),
            Target::None => (String::new(), true),
        };
        let (name, mark) = (&row.name, if is_met { "" } else { ", missed" });
        println!("| {name} | {ours} | {peers} | {bare} | {one:.2} / {two:.2} | {target}{mark} |");
    }
}

/// The next caller, in no order that a cache or a predictor could learn.
#[inline]
pub fn tenant() -> usize {
    fastrand::usize(..TENANTS)
}

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().build().unwrap()
}

pub fn blocking<T, E>(call: impl Fn() -> Result<T, E> + Sync + 'static) -> Work {
    Box::new(move |calls| (0..calls).for_each(|_| check(call())))
}

pub fn awaiting<T, E>(call: impl AsyncFn() -> Result<T, E> + Sync + 'static) -> Work {
    with_client(|| (), async move |()| call().await)
}

/// Each thread makes its own client, as a task would clone one.
pub fn with_client<C, T, E>(
    client: impl Fn() -> C + Sync + 'static,
    call: impl AsyncFn(&mut C) -> Result<T, E> + Sync + 'static,
) -> Work {
    Box::new(move |calls| {
        let mut client = client();
        runtime().block_on(async {
            for _ in 0..calls {
                check(call(&mut client).await);
            }
        });
    })
}

#[inline(always)]
fn check<T, E>(result: Result<T, E>) {
    let Ok(value) = result else { panic!("a call failed") };
    black_box(value);
}

/// Shared state lives in a static, so that neither side pays to count references to it.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
