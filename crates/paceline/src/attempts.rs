//! The one handle under every way of calling: `acquire`, make an attempt, `report`, and round
//! again. It carries out the core's steps on tokio's timers, or by parking the thread.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker, ready};
use std::thread::{self, Thread};
use std::time::Duration;

use paceline_core::{Call, CallOptions, Clock, GaveUp, Moment, Next, Step, Verdict};
use tokio::time::Sleep;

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
pub(crate) enum Reported {
    Done,
    Retry(Retry),
    GaveUp(GaveUp),
}

/// A borrowed or owned line, as the core wants it.
pub(crate) struct Handle<'a>(Cow<'a, Line>);

impl AsRef<paceline_core::Line> for Handle<'_> {
    #[inline(always)]
    fn as_ref(&self) -> &paceline_core::Line {
        &self.0.shared.core
    }
}

impl Clock for Handle<'_> {
    #[inline]
    fn now(&self) -> Moment {
        self.0.shared.now()
    }
}

/// The attempts of one call. Dropping it at any point frees all that the call holds.
pub(crate) struct Attempts<'a> {
    pub call: Call<Handle<'a>>,
    name: &'static str,
}

impl<'a> Attempts<'a> {
    #[inline(always)]
    pub fn new(line: Cow<'a, Line>, name: &'static str, options: CallOptions) -> Self {
        Self { call: Call::new(Handle(line), options), name }
    }

    /// Waits until the call may make its next attempt.
    #[inline(always)]
    pub fn acquire(&mut self) -> Acquire<'_, 'a> {
        Acquire { attempts: self, timer: None }
    }

    /// Blocks the thread until the call may make its next attempt.
    #[inline(always)]
    pub fn acquire_blocking(&mut self) -> Result<Attempt, Box<GaveUp>> {
        match self.call.poll(Waker::noop()) {
            Step::Send { timeout } => Ok(Attempt { number: self.call.attempts(), timeout }),
            step => self.park(step).map_err(Box::new),
        }
    }

    /// Tells the line how the attempt went.
    #[inline(always)]
    pub fn report(&mut self, verdict: &Verdict) -> Reported {
        match self.call.report(verdict) {
            Next::Done => Reported::Done,
            Next::Retry { delay } => {
                let attempt = self.call.attempts();
                let retry = Retry { name: self.name, attempt, delay, reason: verdict.class };
                self.line().hooks.retrying(&retry);
                Reported::Retry(retry)
            }
            Next::Stop(gave_up) => Reported::GaveUp(self.give_up(gave_up)),
        }
    }

    /// Puts off the next attempt without holding other calls, unless that ends this one.
    pub fn sleep_until(&mut self, until: Moment) -> Result<(), GaveUp> {
        self.call.sleep_until(until).map_err(|gave_up| self.give_up(gave_up))
    }

    #[inline]
    fn line(&self) -> &Shared {
        &self.call.line().0.shared
    }

    #[cold]
    fn give_up(&self, gave_up: GaveUp) -> GaveUp {
        self.line().hooks.giving_up(self.name, &gave_up);
        gave_up
    }

    /// Follows steps to an attempt or the call's end. `wait` is ready once its moment has come.
    fn follow(
        &mut self,
        mut step: Step,
        waker: &Waker,
        mut wait: impl FnMut(&Shared, Moment, Moment) -> Poll<()>,
    ) -> Poll<Result<Attempt, GaveUp>> {
        loop {
            match step {
                Step::Send { timeout } => {
                    return Poll::Ready(Ok(Attempt { number: self.call.attempts(), timeout }));
                }
                Step::Stop(gave_up) => return Poll::Ready(Err(self.give_up(gave_up))),
                // A wait for another call to finish cannot be skipped.
                Step::Wait { resume_at, give_up_at, .. }
                    if self.line().clock.skips_waits && resume_at != Moment::NEVER =>
                {
                    self.line().clock.skip_to(resume_at.min(give_up_at));
                }
                Step::Wait { resume_at, give_up_at, check_at } => {
                    ready!(wait(self.line(), resume_at.min(give_up_at), check_at));
                }
            }
            step = self.call.poll(waker);
        }
    }

    #[cold]
    fn park(&mut self, mut step: Step) -> Result<Attempt, GaveUp> {
        thread_local!(static WAKER: Waker = Arc::new(Unpark(thread::current())).into());
        let waker = WAKER.with(Waker::clone);
        if matches!(step, Step::Wait { .. }) {
            step = self.call.poll(&waker);
        }
        let park = |line: &Shared, until: Moment, check_at: Moment| {
            let until = until.min(check_at);
            let (wait, parked) = (until - line.now(), std::time::Instant::now());
            thread::park_timeout(wait);
            if parked.elapsed() >= wait {
                // Tokio's clock may be paused, and would never get there.
                line.clock.skip_to(until);
            }
            Poll::Ready(())
        };
        let Poll::Ready(end) = self.follow(step, &waker, park) else {
            unreachable!("parking is never pending")
        };
        end
    }
}

pin_project_lite::pin_project! {
    /// A wait for leave to send. An `async fn` would make each waiting call larger.
    pub(crate) struct Acquire<'call, 'line> {
        attempts: &'call mut Attempts<'line>,
        #[pin]
        timer: Option<Sleep>,
    }
}

impl Future for Acquire<'_, '_> {
    /// Unboxed, the error would make a healthy call a quarter slower.
    type Output = Result<Attempt, Box<GaveUp>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let call = &mut self.as_mut().project().attempts.call;
        match call.poll(cx.waker()) {
            Step::Send { timeout } => Poll::Ready(Ok(Attempt { number: call.attempts(), timeout })),
            step => self.wait(step, cx).map_err(Box::new),
        }
    }
}

impl Acquire<'_, '_> {
    #[cold]
    fn wait(
        self: Pin<&mut Self>,
        step: Step,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Attempt, GaveUp>> {
        let mut this = self.project();
        this.attempts.follow(step, cx.waker(), |line, until, check_at| {
            let Some(until) = line.clock.instant(until.min(check_at)) else { return Poll::Pending };
            if this.timer.as_ref().as_pin_ref().is_none_or(|timer| timer.deadline() != until) {
                this.timer.set(Some(tokio::time::sleep_until(until)));
            }
            let timer = this.timer.as_mut().as_pin_mut().expect("it was just set");
            timer.poll(&mut Context::from_waker(cx.waker()))
        })
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Attempt {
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
