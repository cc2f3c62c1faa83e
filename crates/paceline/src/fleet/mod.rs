//! Processes that share their quotas and their state through Redis or Valkey.
//!
//! No call waits for Redis: a thread in the background syncs a few times a second. Without Redis
//! a member goes on from its last shares, and rejoins unaided.
//!
//! ```no_run
//! use paceline::{Line, fleet::Fleet};
//!
//! let fleet = Fleet::connect("redis://127.0.0.1:6379", "crawlers")?;
//! let line = Line::default();
//! fleet.join("https://api.example.com", &line);
//! # Ok::<(), paceline::fleet::FleetError>(())
//! ```

mod hub;
mod report;
mod seat;
mod store;
mod survey;
mod task;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use self::hub::Hub;
#[doc(hidden)]
pub use self::report::BreakerName;
pub use self::report::{LineReport, MemberReport, Role};
use self::seat::LineSeat;
#[cfg(feature = "server")]
pub(crate) use self::seat::Seat;
use self::store::Store;
pub use self::survey::Survey;
use crate::Line;

/// Room for a round trip across regions. After it the leases are left to expire.
const LEAVE_PATIENCE: Duration = Duration::from_millis(500);

/// This process's membership of a fleet. Clones are the same member.
///
/// When the last clone drops, the member leaves in the background. A process that is about to
/// exit calls [`Fleet::leave`], which waits for that.
///
/// ```no_run
/// use std::time::Duration;
/// use paceline::Line;
/// use paceline::fleet::{Fleet, FleetState};
///
/// let (fleet, line) = (Fleet::connect("redis://127.0.0.1:6379", "crawlers")?, Line::default());
/// fleet.join("https://api.example.com", &line);
/// if let FleetState::Alone { cause, .. } = fleet.wait_until_joined(Duration::from_secs(1)) {
///     eprintln!("starting without the fleet: {cause}");
/// }
/// // Make the calls, and then:
/// fleet.leave();
/// # Ok::<(), paceline::fleet::FleetError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Fleet(Arc<Membership>);

#[derive(Debug)]
struct Membership(Arc<Hub>);

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.start_leaving();
    }
}

/// Whether a member hears from its fleet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FleetState {
    /// The first sync has not ended.
    Joining,
    /// The last sync worked.
    Connected,
    /// It goes on from its last shares, and keeps trying to rejoin unless it has left.
    #[non_exhaustive]
    Alone {
        /// When a sync first failed.
        since: SystemTime,
        /// Why the latest one did. It never holds the password.
        cause: String,
    },
}

/// A URL or a name is unusable, or Redis did not answer. Its text never holds the password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FleetError(String);

impl fmt::Display for FleetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for FleetError {}

impl From<crate::redis::Error> for FleetError {
    fn from(error: crate::redis::Error) -> Self {
        Self(error.to_string())
    }
}

impl Fleet {
    /// Becomes a member of the fleet `name` at a `redis://` or `rediss://` URL. It needs no
    /// runtime and does not wait: an unreachable Redis only shows in [`Fleet::state`].
    ///
    /// # Errors
    /// The URL is malformed, or the name is not 1 to 64 letters, digits, `-`, `_` and `.`.
    pub fn connect(url: &str, name: &str) -> Result<Self, FleetError> {
        let hub = Arc::new(Hub::new(Store::new(url, name)?));
        hub.store.link.spawn(task::run(Arc::clone(&hub)));
        Ok(Self(Arc::new(Membership(hub))))
    }

    /// Shares `line` with all lines that joined under this name, until its last clone drops.
    /// Join a line once, before its first call. Whoever can read the Redis can read the name.
    pub fn join(&self, upstream_name: &str, line: &Line) {
        self.hub().seat(LineSeat::new(upstream_name, line, Arc::clone(&self.hub().news).into()));
    }

    /// Makes the rate of `throttle` hold across all throttles that joined under this name. Its
    /// concurrency stays local.
    #[cfg(feature = "tower")]
    pub fn join_throttle(&self, name: &str, throttle: &crate::http::Throttle) {
        self.hub().seat(seat::ThrottleSeat::new(name, throttle));
    }

    /// Makes the quotas of `layer` hold across all layers that joined under this name, until its
    /// last clone drops. All should have the same quotas.
    #[cfg(feature = "server")]
    pub fn join_quota(&self, name: &str, layer: &crate::server::QuotaLayer) {
        layer.seats(name, random_id()).into_iter().for_each(|seat| self.hub().seat(seat));
    }

    /// Lets `amend` add to each report what the joined lines do not know, such as a server's role
    /// and traffic. It runs before every sync, so it must not block or panic.
    #[doc(hidden)]
    pub fn amend_reports(&self, amend: impl FnMut(&mut MemberReport) + Send + 'static) {
        self.hub().seat(seat::Amendment(Box::new(amend)));
    }

    /// The fleet's name.
    pub fn name(&self) -> &str {
        &self.hub().store.name
    }

    /// Whether this member hears from the fleet.
    pub fn state(&self) -> FleetState {
        self.hub().state()
    }

    /// Blocks until everything joined so far knows what the fleet knows, a sync fails, or
    /// `timeout` passes.
    pub fn wait_until_joined(&self, timeout: Duration) -> FleetState {
        self.hub().wait_until_synced(timeout);
        self.state()
    }

    /// A look at all members, over this member's connection.
    pub fn survey(&self) -> Survey {
        Survey::over(self.hub().store.clone())
    }

    /// Frees this member's shares, for all clones. Blocks until Redis has confirmed that, for
    /// half a second at most.
    pub fn leave(&self) {
        self.hub().start_leaving();
        self.hub().wait_until_left(LEAVE_PATIENCE);
    }

    fn hub(&self) -> &Hub {
        &self.0.0
    }
}

fn random_id() -> u64 {
    RandomState::new().hash_one(())
}
