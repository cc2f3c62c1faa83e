//! Loom's check of the gate and the lock together, over their interleavings.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::Duration;

use loom::thread::{self, JoinHandle};

use super::{Call, CallOptions, Line, Next, Step};
use crate::types::{Class, Clock, Moment, Settings, Snapshot};

/// Loom's default stack is too small for a line's state in a debug build.
const STACK_SIZE: usize = 1 << 17;
/// Nearly all races need no more, and each further one multiplies the runs.
const PREEMPTIONS: usize = 2;

/// A line at a moment that stands still.
#[derive(Clone)]
struct Handle(Arc<Line>, Moment);

impl AsRef<Line> for Handle {
    fn as_ref(&self) -> &Line {
        &self.0
    }
}

impl Clock for Handle {
    fn now(&self) -> Moment {
        self.1
    }
}

impl Handle {
    /// A line whose gate is open, a minute after its one successful call.
    fn warm(texts: &[(&str, &str)]) -> Self {
        let mut settings = Settings::default();
        texts.iter().for_each(|(name, text)| settings.set(name, text).unwrap());
        let line = Arc::new(Line::new(settings, 1).unwrap());
        Self(line.clone(), Moment::ZERO).succeed();
        Self(line, Moment::ZERO + Duration::from_secs(60))
    }

    fn poll(&self, waker: &Waker) -> (Call<Self>, Step) {
        let mut call = Call::new(self.clone(), CallOptions::default());
        let step = call.poll(waker);
        (call, step)
    }

    fn succeed(&self) {
        let (mut call, step) = self.poll(Waker::noop());
        assert!(is_send(step));
        assert_eq!(call.report(&Class::Success.into()), Next::Done);
    }

    fn snapshot(&self) -> Snapshot {
        self.0.snapshot(self)
    }

    fn spawn<T: Send + 'static>(&self, work: fn(&Self) -> T) -> JoinHandle<T> {
        let line = self.clone();
        spawn(move || work(&line))
    }
}

#[derive(Default)]
struct Bell(AtomicBool);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

fn is_send(step: Step) -> bool {
    matches!(step, Step::Send { .. })
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(STACK_SIZE).spawn(work).unwrap()
}

fn check(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(PREEMPTIONS);
    builder.check(move || spawn(model).join().unwrap());
}

#[test]
fn no_call_is_lost_or_counted_twice_as_the_gate_closes_and_opens() {
    check(|| {
        let line = Handle::warm(&[]);
        let callers = [line.spawn(Handle::succeed), line.spawn(Handle::succeed)];
        assert!(line.snapshot().in_flight <= 2);
        callers.into_iter().for_each(|caller| caller.join().unwrap());
        let Snapshot { calls, attempts, in_flight, .. } = line.snapshot();
        assert_eq!((calls, attempts, in_flight), (3, 3, 0));
    });
}

#[test]
fn a_cancelled_call_frees_its_slot_whichever_path_it_took() {
    check(|| {
        let line = Handle::warm(&[]);
        let other = line.spawn(Handle::succeed);
        drop(line.poll(Waker::noop()));
        other.join().unwrap();
        let Snapshot { calls, in_flight, .. } = line.snapshot();
        assert_eq!((calls, in_flight), (3, 0));
    });
}

#[test]
fn the_gate_and_the_lock_together_never_exceed_the_rate() {
    check(|| {
        let line = Handle::warm(&[("rate", "1/s")]);
        let sends = |line: &Handle| is_send(line.poll(Waker::noop()).1);
        let callers = [line.spawn(sends), line.spawn(sends)];
        let sent: u64 = callers.map(|caller| u64::from(caller.join().unwrap())).iter().sum();
        assert!(sent <= 1 && line.snapshot().attempts <= 2);
    });
}

/// Polls a new call while `release` clears its way: it must go at once, or be woken and then go.
fn assert_is_released(line: &Handle, release: impl FnOnce() + Send + 'static) {
    let (bell, releasing) = (Arc::new(Bell::default()), spawn(release));
    let (mut call, step) = line.poll(&bell.clone().into());
    releasing.join().unwrap();
    assert!(is_send(step) || (bell.0.load(Ordering::SeqCst) && is_send(call.poll(Waker::noop()))));
}

#[test]
fn a_freed_slot_wakes_the_call_that_waits_for_it() {
    check(|| {
        let line = Handle::warm(&[("max_concurrency", "1")]);
        let (mut running, _) = line.poll(Waker::noop());
        assert_is_released(&line, move || _ = running.report(&Class::Success.into()));
    });
}

#[test]
fn a_pause_and_its_end_lose_no_wake_up() {
    check(|| {
        let line = Handle::warm(&[]);
        let control = line.clone();
        assert_is_released(&line, move || {
            control.0.set_paused(true, &control);
            control.0.set_paused(false, &control);
        });
    });
}

#[test]
fn lifting_the_rate_loses_no_wake_up() {
    check(|| {
        let line = Handle::warm(&[("rate", "1/s")]);
        line.succeed();
        let control = line.clone();
        assert_is_released(&line, move || control.0.set_rate(None, &control).unwrap());
    });
}
