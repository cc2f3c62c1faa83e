//! Ceilings on some of a line's calls.

use std::sync::Arc;

use paceline_core::{SettingError, Settings};

use crate::Line;
use crate::attempts::Attempts;
use crate::clock::LineClock;

/// A rate and a concurrency for only those requests that carry it as an extension.
///
/// Requests wait for it by priority, and others pass them. The wait counts against `max_wait`, but
/// not against the attempt timeout or the server's health. The rate counts every send. A slot lasts
/// from a call's first attempt to the end of its response. Clones are the same throttle.
///
/// ```
/// use paceline::{Rate, Settings, http::Throttle};
///
/// let mut settings = Settings::default();
/// settings.rate = Some(Rate::per_minute(30));
/// let searches = Throttle::new(&settings)?;
/// let request = http::Request::get("https://api.example.com/search").extension(searches.clone());
/// # Ok::<(), paceline::SettingError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Throttle {
    pub(crate) core: Arc<paceline_core::Throttle>,
    pub(crate) clock: Arc<LineClock>,
}

impl Throttle {
    /// Takes `rate`, `burst`, `max_concurrency` and `max_queue` from `settings`.
    ///
    /// # Errors
    /// A setting is unusable.
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let core = Arc::new(paceline_core::Throttle::new(settings)?);
        Ok(Self { core, clock: Arc::new(LineClock::new(false)) })
    }

    /// How many of its calls are queued.
    pub fn queued(&self) -> usize {
        self.core.queued()
    }

    /// Refuses every waiting and future call.
    pub fn close(&self) {
        self.core.close();
    }

    pub(super) fn apply(self, attempts: &mut Attempts<'_>, line: &Line) {
        attempts.call.throttle(self.core, self.clock.ahead_of(&line.shared.clock));
    }
}
