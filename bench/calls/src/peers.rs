//! The hand-wired stack, as lean as its crates allow, and the lines that do the same jobs.

use std::num::NonZeroU32;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder, Retryable};
use failsafe::backoff::{self, Constant};
use failsafe::failure_policy::{self, ConsecutiveFailures};
use failsafe::{Config, StateMachine};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use paceline::{Line, Rate};
use throttle_net::RetryBudget;

/// Calls a second, and the burst: high enough that no call waits.
pub const RATE: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();
pub const QUOTA: Quota = Quota::per_second(RATE);
/// The failures that open a breaker.
const IN_A_ROW: u32 = 5;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
pub const BACKOFF: ExponentialBuilder = ExponentialBuilder::new().with_jitter();

pub fn limited_line() -> Line {
    let line = Line::builder().rate(Rate::per_second(RATE.get())).burst(RATE.get());
    line.attempt_timeout(ATTEMPT_TIMEOUT).build().unwrap()
}

#[derive(Debug)]
pub struct Failed;

impl From<paceline::GaveUp> for Failed {
    fn from(_: paceline::GaveUp) -> Self {
        Self
    }
}

pub struct Peers {
    /// The cheapest of failsafe's policies: its default also reads the clock.
    breaker: StateMachine<ConsecutiveFailures<Constant>, ()>,
    budget: RetryBudget,
    limiter: DefaultDirectRateLimiter,
}

impl Peers {
    pub fn new() -> Self {
        let policy = failure_policy::consecutive_failures(
            IN_A_ROW,
            backoff::constant(Duration::from_secs(5)),
        );
        Self {
            breaker: Config::new().failure_policy(policy).build(),
            budget: RetryBudget::new(0.2, 10),
            limiter: RateLimiter::direct(QUOTA),
        }
    }

    /// Retry, breaker and budget.
    #[inline]
    pub fn call_blocking<T>(&self, operation: impl Fn() -> Result<T, Failed>) -> Result<T, Failed> {
        self.budget.deposit();
        let attempt = || self.guard(&operation);
        attempt.retry(BACKOFF).when(|_| self.budget.try_withdraw()).call()
    }

    /// Retry, breaker and budget. failsafe's own future is not used, since it clones an `Arc`.
    #[inline]
    pub async fn call<T, F>(&self, operation: impl Fn() -> F) -> Result<T, Failed>
    where
        F: Future<Output = Result<T, Failed>>,
    {
        self.budget.deposit();
        let attempt = || async {
            self.permit()?;
            self.record(operation().await)
        };
        attempt.retry(BACKOFF).when(|_| self.budget.try_withdraw()).await
    }

    /// The same, a rate and an attempt timeout.
    #[inline]
    pub async fn call_limited<T, F>(&self, operation: impl Fn() -> F) -> Result<T, Failed>
    where
        F: Future<Output = Result<T, Failed>>,
    {
        self.call(|| async {
            self.limiter.until_ready().await;
            tokio::time::timeout(ATTEMPT_TIMEOUT, operation()).await.unwrap_or(Err(Failed))
        })
        .await
    }

    /// The breaker alone.
    #[inline]
    fn guard<T>(&self, operation: impl Fn() -> Result<T, Failed>) -> Result<T, Failed> {
        self.permit().and_then(|()| self.record(operation()))
    }

    #[inline]
    fn permit(&self) -> Result<(), Failed> {
        if self.breaker.is_call_permitted() { Ok(()) } else { Err(Failed) }
    }

    #[inline]
    fn record<T>(&self, result: Result<T, Failed>) -> Result<T, Failed> {
        match result {
            Ok(_) => self.breaker.on_success(),
            Err(_) => self.breaker.on_error(),
        }
        result
    }
}

/// All that the peers read of a reply.
pub fn is_retryable(status: http::StatusCode) -> bool {
    status.is_server_error() || status == http::StatusCode::TOO_MANY_REQUESTS
}
