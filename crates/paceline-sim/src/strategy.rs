//! The strategies that can be compared, and how the engine drives one.

use std::cell::Cell;
use std::task::Waker;

use paceline_core::{Call, CallOptions, Clock, Line, Moment, Next, Snapshot, Step, Verdict};

/// A way of retrying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// One second between attempts.
    Fixed,
    /// Delays that double, with no jitter.
    Exponential,
    /// Delays that double, each drawn from zero upwards.
    FullJitter,
    /// Each delay drawn from the base to three times the last.
    Decorrelated,
    /// The OpenAI SDK: exactly `Retry-After`, or else its own backoff.
    RetryAfter,
    /// gRPC's retry throttling.
    GrpcBudget,
    /// Google's client-side throttle.
    GoogleThrottle,
    /// The AWS SDKs' adaptive mode.
    AwsAdaptive,
    /// The product's real core.
    Paceline,
}

impl Strategy {
    /// Every strategy but paceline.
    pub const RIVALS: [Self; 8] = [
        Self::Fixed,
        Self::Exponential,
        Self::FullJitter,
        Self::Decorrelated,
        Self::RetryAfter,
        Self::GrpcBudget,
        Self::GoogleThrottle,
        Self::AwsAdaptive,
    ];

    /// Its name on the command line and in reports.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Exponential => "exponential",
            Self::FullJitter => "full-jitter",
            Self::Decorrelated => "decorrelated",
            Self::RetryAfter => "retry-after",
            Self::GrpcBudget => "grpc-budget",
            Self::GoogleThrottle => "google-throttle",
            Self::AwsAdaptive => "aws-adaptive",
            Self::Paceline => "paceline",
        }
    }
}

pub(crate) enum Turn {
    Send,
    /// Until this time, if any, or until woken.
    Wait(Option<f64>),
    GiveUp,
}

/// One call under some strategy.
pub(crate) trait Attempts {
    fn poll(&mut self, now: f64, waker: &Waker) -> Turn;

    /// Whether the call goes on.
    fn report(&mut self, now: f64, verdict: &Verdict) -> bool;

    /// The state of the call's line, if it has one.
    fn snapshot(&self) -> Option<Snapshot> {
        None
    }
}

/// A real line on the simulation's clock.
pub(crate) struct SimLine {
    pub core: Line,
    pub now: Cell<Moment>,
}

impl SimLine {
    pub fn call(&self) -> Call<&Self> {
        Call::new(self, CallOptions::default())
    }

    fn set_time(&self, now: f64) {
        self.now.set(Moment::ZERO.plus_secs(now));
    }
}

impl AsRef<Line> for SimLine {
    fn as_ref(&self) -> &Line {
        &self.core
    }
}

impl Clock for SimLine {
    fn now(&self) -> Moment {
        self.now.get()
    }
}

impl Attempts for Call<&SimLine> {
    fn poll(&mut self, now: f64, waker: &Waker) -> Turn {
        self.line().set_time(now);
        match Call::poll(self, waker) {
            Step::Send { .. } => Turn::Send,
            Step::Stop(_) => Turn::GiveUp,
            Step::Wait { resume_at, give_up_at, .. } => {
                let until = Some(resume_at.min(give_up_at)).filter(|&until| until != Moment::NEVER);
                Turn::Wait(until.map(|until| until.secs_since(Moment::ZERO)))
            }
        }
    }

    fn report(&mut self, now: f64, verdict: &Verdict) -> bool {
        self.line().set_time(now);
        matches!(Call::report(self, verdict), Next::Retry { .. })
    }

    fn snapshot(&self) -> Option<Snapshot> {
        Some(self.line().core.snapshot(*self.line()))
    }
}
