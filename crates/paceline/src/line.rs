//! The handle that all callers of one API share.

use std::sync::Arc;

use paceline_core::{Clock, Moment, SettingError, Settings, Snapshot};

use crate::LineBuilder;
use crate::clock::LineClock;
use crate::events::Hooks;

/// The shared line for calls to one API. Clones are cheap, and are the same line.
#[derive(Clone, Debug)]
pub struct Line {
    pub(crate) shared: Arc<Shared>,
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) core: paceline_core::Line,
    pub(crate) clock: LineClock,
    pub(crate) hooks: Hooks,
    #[cfg(feature = "tower")]
    pub(crate) cache_misses: paceline_http::CacheMisses,
    #[cfg(feature = "tower")]
    pub(crate) resets: paceline_http::Resets,
}

impl Clock for Shared {
    #[inline]
    fn now(&self) -> Moment {
        self.clock.now()
    }
}

impl Default for Line {
    fn default() -> Self {
        Self::new(Settings::default()).expect("the default settings are valid")
    }
}

impl Line {
    /// A line with these settings.
    ///
    /// # Errors
    /// A setting is unusable; the error names it.
    pub fn new(settings: Settings) -> Result<Self, SettingError> {
        LineBuilder::from(settings).build()
    }

    /// Starts a line with settings or hooks of its own.
    pub fn builder() -> LineBuilder {
        LineBuilder::default()
    }

    /// The settings that the line was made with.
    pub fn settings(&self) -> &Settings {
        self.shared.core.settings()
    }

    /// The line's totals and present state.
    pub fn snapshot(&self) -> Snapshot {
        self.shared.core.snapshot(&*self.shared)
    }

    /// Refuses every waiting and future call. Running attempts go on, but are not retried.
    pub fn close(&self) {
        self.shared.core.close(&*self.shared);
    }

    /// Keeps a running attempt's concurrency slot beyond its verdict, if a limit is in force.
    #[cfg(feature = "tower")]
    pub(crate) fn occupy(&self, options: &paceline_core::CallOptions) -> Option<Slot> {
        self.shared
            .core
            .occupy(options, &*self.shared)
            .map(|slot| Slot { line: self.clone(), slot })
    }
}

/// A concurrency slot, freed when dropped.
#[cfg(feature = "tower")]
#[derive(Debug)]
pub(crate) struct Slot {
    line: Line,
    slot: paceline_core::Occupied,
}

#[cfg(feature = "tower")]
impl Drop for Slot {
    fn drop(&mut self) {
        self.line.shared.core.vacate(self.slot, &*self.line.shared);
    }
}
