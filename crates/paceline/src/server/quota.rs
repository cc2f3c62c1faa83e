//! Quotas whose refusals tell each request its own turn.

mod body;
mod fields;
mod identity;
#[cfg(feature = "redis")]
mod seat;
mod service;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use paceline_core::turns::Turns;
use paceline_core::{Moment, Rate, SettingError};
use tokio::time::Instant;
use tower_layer::Layer;

pub use self::body::QuotaBody;
use self::fields::Fields;
pub use self::service::{QuotaFuture, QuotaService};
use super::ClientKey;
pub use paceline_core::turns::QuotaSnapshot;

/// Limits the rate of requests, for each client and overall. A refused request is told a time of
/// its own to come back, and that turn is kept for it. Clones share their state.
///
/// ```
/// use paceline::Rate;
/// use paceline::server::QuotaLayer;
///
/// let quotas = QuotaLayer::builder().per_client(Rate::per_second(40), 20).build()?;
/// # Ok::<(), paceline::SettingError>(())
/// ```
#[derive(Clone, Debug)]
pub struct QuotaLayer {
    shared: Arc<Shared>,
}

/// The settings of a [`QuotaLayer`], which needs at least one quota.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QuotaBuilder {
    per_client: Option<(Rate, u32)>,
    total: Option<(Rate, u32)>,
    key: ClientKey,
}

#[derive(Debug)]
struct Shared {
    turns: Mutex<Turns>,
    origin: Instant,
    key: ClientKey,
    /// Secret, so that nobody can choose a key that shares another's bucket.
    seed: u64,
    fields: Fields,
}

impl Shared {
    /// The clock is read under the lock, so that time never goes backwards.
    fn with_turns<T>(&self, decide: impl FnOnce(&mut Turns, Moment) -> T) -> T {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        decide(&mut turns, Moment::ZERO + self.origin.elapsed())
    }
}

impl QuotaLayer {
    /// Starts with no quota, and clients told apart by address.
    pub fn builder() -> QuotaBuilder {
        QuotaBuilder::default()
    }

    /// The counters so far.
    pub fn snapshot(&self) -> QuotaSnapshot {
        self.shared.with_turns(Turns::snapshot)
    }
}

impl QuotaBuilder {
    /// Each client may send `burst` requests at once, and then at `rate`.
    pub fn per_client(self, rate: Rate, burst: u32) -> Self {
        Self { per_client: Some((rate, burst)), ..self }
    }

    /// All clients together may send `burst` requests at once, and then at `rate`.
    pub fn total(self, rate: Rate, burst: u32) -> Self {
        Self { total: Some((rate, burst)), ..self }
    }

    /// How clients are told apart. An overall quota needs this too, to share out its turns.
    pub fn key(self, key: ClientKey) -> Self {
        Self { key, ..self }
    }

    /// Makes the layer.
    ///
    /// # Errors
    /// There is no quota, or one is out of range.
    pub fn build(self) -> Result<QuotaLayer, SettingError> {
        let random = || RandomState::new().hash_one(());
        let shared = Shared {
            turns: Mutex::new(Turns::new(self.per_client, self.total, random())?),
            origin: Instant::now(),
            key: self.key,
            seed: random(),
            fields: Fields::new(self.per_client, self.total),
        };
        Ok(QuotaLayer { shared: Arc::new(shared) })
    }
}

impl<S> Layer<S> for QuotaLayer {
    type Service = QuotaService<S>;

    fn layer(&self, inner: S) -> QuotaService<S> {
        QuotaService { inner, shared: Arc::clone(&self.shared) }
    }
}
