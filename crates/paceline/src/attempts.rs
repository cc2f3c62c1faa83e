//! Carries out the core's steps for one call: on tokio's timers, or by parking the thread.
//!
//! Every way of calling is `turn`, an attempt, `settle`, and round again.

use std::future::Future;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use paceline_core::{Call, CallOptions, Clock, GaveUp, Moment, Next, Step, Verdict};
use tokio::time::{Instant, Sleep};

use crate::line::Shared;
use crate::{Line, Retry};

/// The name in the events of an operation that was given none.
pub(crate) const UNNAMED: &str = "call";

/// What an operation is told about the attempt that it is to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// Which attempt this is, counted from 1.
    pub number: u32,
    /// How long it may take, by the attempt timeout and the deadline. An async attempt is dropped
    /// after that. A blocking one cannot be, so pass this on to whatever it waits for.
    pub timeout: Option<Duration>,
}

/// What follows an attempt.
pub(crate) enum Settled {
    Done,
    Retry(Retry),
    GaveUp(GaveUp),
}

/// A borrowed or owned line, as the core wants it.
#[derive(Clone, Copy)]
pub(crate) struct Handle<L>(L);

pub(crate) type Pass<'a> = paceline_core::Pass<Handle<&'a Shared>>;

impl<L: Deref<Target = Shared>> AsRef<paceline_core::Line> for Handle<L> {
    #[inline]
    fn as_ref(&self) -> &paceline_core::Line {
        &self.0.core
    }
}

impl<L: Deref<Target = Shared>> Clock for Handle<L> {
    #[inline]
    fn now(&self) -> Moment {
        self.0.clock.now()
    }
}

/// For a call that also queues at a throttle.
#[cfg(feature = "tower")]
impl Attempts<&Shared> {
    pub fn options_elsewhere(&self) -> CallOptions {
        self.call.options_elsewhere()
    }

    pub fn count_wait(&mut self, waited: Duration) {
        self.call.count_wait(waited);
    }

    pub fn hand_back(&mut self) {
        self.call.hand_back();
    }

    pub fn refuse(&mut self, refusal: &GaveUp) -> GaveUp {
        self.call.refuse(refusal)
    }
}

/// The attempts of one call.
pub(crate) struct Attempts<L: Deref<Target = Shared>> {
    call: Call<Handle<L>>,
    name: &'static str,
    /// For `poll_turn`, whose caller has nowhere to pin one.
    timer: Option<Pin<Box<Option<Sleep>>>>,
}

impl Line {
    /// Lets a first attempt go on a healthy line, at less cost than `attempts`.
    #[inline(always)]
    pub(crate) fn pass(&self, options: &CallOptions) -> Option<Pass<'_>> {
        Pass::take(Handle(&*self.shared), options)
    }

    #[inline(always)]
    pub(crate) fn attempts(&self, name: &'static str, options: CallOptions) -> Attempts<&Shared> {
        Attempts::new(&*self.shared, name, options)
    }
}

impl<'a> Attempts<&'a Shared> {
    /// Takes over a call whose first attempt has yet to be settled.
    pub fn after(pass: Pass<'a>, name: &'static str, options: CallOptions) -> Self {
        Self { call: pass.into_call(options), name, timer: None }
    }
}

impl<L: Deref<Target = Shared>> Attempts<L> {
    #[inline(always)]
    pub fn new(line: L, name: &'static str, options: CallOptions) -> Self {
        Self { call: Call::new(Handle(line), options), name, timer: None }
    }

    /// Counts against `max_attempts` the sends that earlier calls made of the same work.
    pub fn count_earlier_sends(&mut self, sends: u32) {
        self.call.count_earlier_sends(sends);
    }

    /// Puts off the next turn without holding other calls, unless that ends this one.
    pub fn sleep_until(&mut self, until: Moment) -> Result<(), GaveUp> {
        let slept = self.call.sleep_until(until);
        slept.inspect_err(|gave_up| self.line().hooks.giving_up(self.name, gave_up))
    }

    #[inline]
    pub fn count(&self) -> u32 {
        self.call.attempts()
    }

    #[inline]
    pub fn waited(&self) -> Duration {
        self.call.waited()
    }

    /// Waits until the call may make its next attempt.
    #[inline]
    pub fn turn(&mut self) -> Turn<'_, L> {
        Turn { attempts: self, timer: None }
    }

    #[inline(always)]
    pub fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<Result<Attempt, GaveUp>> {
        match self.try_turn() {
            Some(attempt) => Poll::Ready(Ok(attempt)),
            None => self.poll_with_own_timer(cx),
        }
    }

    /// Blocks the thread until the call may make its next attempt.
    #[inline(always)]
    pub fn turn_blocking(&mut self) -> Result<Attempt, GaveUp> {
        match self.try_turn() {
            Some(attempt) => Ok(attempt),
            None => self.park(),
        }
    }

    /// Tells the line how the attempt went.
    #[inline]
    pub fn settle(&mut self, verdict: &Verdict) -> Settled {
        match self.call.report(verdict) {
            Next::Done => Settled::Done,
            Next::Retry { delay } => {
                let retry =
                    Retry { name: self.name, attempt: self.count(), delay, reason: verdict.class };
                self.line().hooks.retrying(&retry);
                Settled::Retry(retry)
            }
            Next::Stop(gave_up) => {
                self.line().hooks.giving_up(self.name, &gave_up);
                Settled::GaveUp(gave_up)
            }
        }
    }

    #[inline]
    fn line(&self) -> &Shared {
        &self.call.line().0
    }

    #[inline(always)]
    fn try_turn(&mut self) -> Option<Attempt> {
        self.call.try_send().then(|| Attempt { number: 1, timeout: self.call.first_timeout() })
    }

    /// The call's turn or end, or else when to ask again.
    fn step(&mut self, waker: &Waker) -> Result<Result<Attempt, GaveUp>, Moment> {
        loop {
            match self.call.poll(waker) {
                Step::Send { timeout } => return Ok(Ok(Attempt { number: self.count(), timeout })),
                Step::Stop(gave_up) => {
                    self.line().hooks.giving_up(self.name, &gave_up);
                    return Ok(Err(gave_up));
                }
                Step::Wait { resume_at, give_up_at } => {
                    let (clock, until) = (&self.line().clock, resume_at.min(give_up_at));
                    // A wait for another call to finish cannot be skipped.
                    if !clock.skips_waits || resume_at == Moment::NEVER {
                        return Err(until);
                    }
                    clock.skip_to(until);
                }
            }
        }
    }

    #[cold]
    fn poll_with_own_timer(&mut self, cx: &mut Context<'_>) -> Poll<Result<Attempt, GaveUp>> {
        let mut timer = self.timer.take();
        let turn = self.poll_wait(cx, |until, cx| {
            poll_until(timer.get_or_insert_with(|| Box::pin(None)).as_mut(), until, cx)
        });
        self.timer = timer.filter(|_| turn.is_pending());
        turn
    }

    /// Calls `sleep` only if the wait has an end in time.
    #[cold]
    fn poll_wait(
        &mut self,
        cx: &mut Context<'_>,
        mut sleep: impl FnMut(Instant, &mut Context<'_>) -> Poll<()>,
    ) -> Poll<Result<Attempt, GaveUp>> {
        loop {
            let until = match self.step(cx.waker()) {
                Ok(turn) => return Poll::Ready(turn),
                Err(until) => self.line().clock.instant(until),
            };
            let Some(until) = until else { return Poll::Pending };
            std::task::ready!(sleep(until, cx));
        }
    }

    #[cold]
    fn park(&mut self) -> Result<Attempt, GaveUp> {
        thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
        let waker = WAKER.with(Waker::clone);
        loop {
            let until = match self.step(&waker) {
                Ok(turn) => return turn,
                Err(until) => until,
            };
            let clock = &self.line().clock;
            let (wait, parked) = (until - clock.now(), std::time::Instant::now());
            thread::park_timeout(wait);
            if parked.elapsed() >= wait {
                // Tokio's clock may be paused, and would never get there.
                clock.skip_to(until);
            }
        }
    }
}

pin_project_lite::pin_project! {
    /// A wait for a turn. An `async fn` would make each waiting call larger.
    pub(crate) struct Turn<'a, L: Deref<Target = Shared>> {
        attempts: &'a mut Attempts<L>,
        #[pin]
        timer: Option<Sleep>,
    }
}

impl<L: Deref<Target = Shared>> Future for Turn<'_, L> {
    type Output = Result<Attempt, GaveUp>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut turn = self.project();
        match turn.attempts.try_turn() {
            Some(attempt) => Poll::Ready(Ok(attempt)),
            None => {
                turn.attempts.poll_wait(cx, |until, cx| poll_until(turn.timer.as_mut(), until, cx))
            }
        }
    }
}

fn poll_until(
    mut timer: Pin<&mut Option<Sleep>>,
    until: Instant,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if timer.as_ref().as_pin_ref().is_none_or(|timer| timer.deadline() != until) {
        timer.set(Some(tokio::time::sleep_until(until)));
    }
    timer.as_pin_mut().expect("it was just set").poll(cx)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Attempt {
    #[inline(always)]
    pub(crate) fn first(pass: &Pass<'_>, options: &CallOptions) -> Self {
        Self { number: 1, timeout: pass.timeout(options) }
    }

    /// Runs the attempt within its timeout, arming the timer only if it does not finish at once.
    #[inline(always)]
    pub(crate) fn run<F: Future>(self, attempt: F) -> Running<F> {
        Running { attempt, timeout: self.timeout, timer: None }
    }
}

pin_project_lite::pin_project! {
    /// An attempt's output, or `None` if it times out. An `async fn` would hold the attempt twice.
    pub(crate) struct Running<F> {
        #[pin]
        attempt: F,
        timeout: Option<Duration>,
        #[pin]
        timer: Option<Sleep>,
    }
}

impl<F: Future> Future for Running<F> {
    type Output = Option<F::Output>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let running = self.project();
        match running.attempt.poll(cx) {
            Poll::Ready(output) => Poll::Ready(Some(output)),
            Poll::Pending => poll_timeout(running.timeout, running.timer, cx).map(|()| None),
        }
    }
}

fn poll_timeout(
    timeout: &mut Option<Duration>,
    mut timer: Pin<&mut Option<Sleep>>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    if let Some(timeout) = timeout.take() {
        timer.set(Some(tokio::time::sleep(timeout)));
    }
    timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
}
