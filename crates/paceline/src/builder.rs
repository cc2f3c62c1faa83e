//! Makes a line.

use std::sync::Arc;
use std::time::Duration;

use paceline_core::{
    BreakerListener, BreakerRule, BreakerState, Delays, GaveUp, Jitter, Profile, Rate, Schedule,
    SettingError, Settings,
};

use crate::clock::LineClock;
use crate::events::Hooks;
use crate::line::Shared;
use crate::{Line, Retry};

/// The settings and hooks of a new line, from [`Line::builder`].
///
/// ```
/// use std::time::Duration;
/// use paceline::{Line, Rate};
///
/// let line = Line::builder()
///     .rate(Rate::per_second(40))
///     .attempt_timeout(Duration::from_secs(30))
///     .build()?;
/// # Ok::<(), paceline::SettingError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until `build`"]
pub struct LineBuilder {
    settings: Settings,
    hooks: Hooks,
    listeners: Vec<BreakerListener>,
    seed: Option<u64>,
    skips_waits: bool,
}

impl From<Settings> for LineBuilder {
    fn from(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }
}

/// A setter for each setting that is a plain value.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.settings.$($field).+ = $name.into();
            self
        }
    )*};
}

impl LineBuilder {
    setters! {
        /// What to do when calls cannot go now. The default is [`Profile::Standard`].
        profile: Profile => profile;
        /// The most sends for one call. By default a call ends after 5 failures, and refusals for
        /// rate are bounded by `max_wait` instead. `u32::MAX` is unlimited.
        max_attempts: u32 => max_attempts;
        /// No attempt starts later than this after the call began, and none is cut short. Takes
        /// the place of the default of 5 failures.
        max_elapsed: Duration => max_elapsed;
        /// The longest that a call may queue and sleep: 60 s by default, or 10 min in bulk. The
        /// default leaves out backoff if `max_attempts`, `max_elapsed` or `delays` says when to stop.
        max_wait: Duration => max_wait;
        /// The longest that a whole call may take. Cuts a running async attempt short.
        deadline: Duration => deadline;
        /// The longest that one attempt may take. By default nothing cuts a slow answer short.
        attempt_timeout: Duration => attempt_timeout;
        /// A ceiling on sends. Without one, the pace is learned when the server pushes back.
        rate: Rate => rate;
        /// How many sends `rate` allows at once after a quiet spell. The default is 1.
        burst: u32 => burst;
        /// A ceiling on the cost sent, such as tokens. One period's worth may go at once.
        cost_rate: Rate => cost_rate;
        /// A ceiling on attempts in flight.
        max_concurrency: u32 => max_concurrency;
        /// The most calls that may queue; a million by default. Past it, the least urgent is refused.
        max_queue: u32 => max_queue;
        /// The most keys for which the line keeps what it has learned; 10,000 by default.
        max_keys: u32 => max_keys;
        /// The first delay after a failure, before jitter. The default is 1 s.
        base: Duration => backoff.base;
        /// How much longer each exponential delay is than the last. The default is 2.
        factor: f64 => backoff.factor;
        /// No delay is longer. The default is 60 s.
        cap: Duration => backoff.cap;
        /// No delay is shorter. The default is zero.
        floor: Duration => backoff.floor;
        /// How delays grow from `base`. The default is [`Schedule::Exponential`].
        schedule: Schedule => backoff.schedule;
        /// How delays are spread. The default is [`Jitter::Full`].
        jitter: Jitter => backoff.jitter;
        /// When the breaker opens.
        breaker: BreakerRule => breaker;
        /// Whether retries after failures must be funded by successes, as they are by default.
        budget: bool => budget;
    }

    /// Your own delays after failures, in place of a schedule. Each call goes through them from
    /// the start, and their end ends its retries. Jitter and a cap apply only if you set them.
    pub fn delays<I>(mut self, delays: I) -> Self
    where
        I: IntoIterator<Item = Duration, IntoIter: Clone + Send + Sync + 'static>,
    {
        self.settings.backoff.delays = Some(Delays::new(delays));
        self
    }

    /// Adds a listener, which is given the state that the breaker left and the one it entered.
    /// Changes are told one at a time and in order. A listener may use the line.
    pub fn on_breaker_change(
        mut self,
        listener: impl Fn(BreakerState, BreakerState) + Send + Sync + 'static,
    ) -> Self {
        self.listeners.push(BreakerListener::new(listener));
        self
    }

    /// A copy whose jitter differs with `number`, even under a seed.
    pub(crate) fn sibling(&self, number: u64) -> Self {
        Self { seed: self.seed.map(|seed| seed.wrapping_add(number)), ..self.clone() }
    }

    /// Runs `hook` before each wait for a retry.
    pub fn on_retry(mut self, hook: impl Fn(&Retry) + Send + Sync + 'static) -> Self {
        self.hooks.on_retry = Some(Arc::new(hook));
        self
    }

    /// Runs `hook`, with the operation's name, when a call ends without success.
    pub fn on_give_up(
        mut self,
        hook: impl Fn(&'static str, &GaveUp) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.on_give_up = Some(Arc::new(hook));
        self
    }

    /// Publishes the line's [metrics](crate::metrics), with `upstream` as their label. Lines that
    /// share a name are added up. Past 1,024 names, new ones become `other`.
    #[cfg(feature = "metrics")]
    pub fn metrics(mut self, upstream: &str) -> Self {
        self.hooks.metrics = Some(crate::metrics::Group::named(upstream));
        self
    }

    /// For tests: makes jitter the same on every run.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// For tests: the line moves its own clock past each wait instead of sleeping. It decides as
    /// if that time had passed.
    pub fn skip_waits(mut self) -> Self {
        self.skips_waits = true;
        self
    }

    /// Makes the line.
    ///
    /// # Errors
    /// A setting is unusable; the error names it.
    pub fn build(self) -> Result<Line, SettingError> {
        let core = paceline_core::Line::new(self.settings, self.seed.unwrap_or_else(fresh_seed))?
            .with_listeners(self.listeners);
        let clock = LineClock::new(self.skips_waits);
        let shared = Arc::new(Shared {
            #[cfg(feature = "tower")]
            cache_misses: paceline_http::CacheMisses::new(core.settings().cost_rate.is_some()),
            #[cfg(feature = "tower")]
            resets: paceline_http::Resets::default(),
            core,
            clock,
            hooks: self.hooks,
        });
        #[cfg(feature = "metrics")]
        if let Some(group) = &shared.hooks.metrics {
            group.add(&shared);
        }
        Ok(Line { shared })
    }
}

/// Seeded by the operating system, so that processes started together do not retry in step.
fn fresh_seed() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}
