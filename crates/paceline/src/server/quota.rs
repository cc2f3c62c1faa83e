//! Quotas whose refusals tell each request its own turn.

mod body;
mod fields;
mod identity;
#[cfg(feature = "redis")]
mod seat;
mod service;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, PoisonError};

use paceline_core::quota::Quotas;
use paceline_core::{Moment, Rate, SettingError};
use tokio::time::Instant;
use tower_layer::Layer;

pub use self::body::QuotaBody;
use self::fields::Fields;
pub use self::service::{QuotaFuture, QuotaService};
use super::ClientKey;
pub use paceline_core::quota::QuotaSnapshot;

/// Limits the rate of requests, for each client and overall. A refused request is told a time of
/// its own to come back, and that turn is kept for it. Clones share their state.
///
/// A browser's preflight takes nothing from a quota.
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
    /// Never empty. The slowest is first, so that a refusal names the longest wait.
    quotas: Arc<[Arc<Shared>]>,
}

/// The settings of a [`QuotaLayer`], which needs at least one quota.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct QuotaBuilder {
    per_client: Option<(Rate, u32)>,
    total: Option<(Rate, u32)>,
    key: ClientKey,
    name: Option<String>,
}

#[derive(Debug)]
struct Shared {
    /// The lower of its rates.
    per_second: f64,
    turns: Mutex<Quotas>,
    origin: Instant,
    key: ClientKey,
    /// Secret, so that nobody can choose a key that shares another's bucket.
    seed: u64,
    fields: Fields,
}

impl Shared {
    /// The clock is read under the lock, so that time never goes backwards.
    fn with_turns<T>(&self, decide: impl FnOnce(&mut Quotas, Moment) -> T) -> T {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        decide(&mut turns, Moment::ZERO + self.origin.elapsed())
    }
}

impl QuotaLayer {
    /// Starts with no quota, and clients told apart by address.
    pub fn builder() -> QuotaBuilder {
        QuotaBuilder::default()
    }

    /// A layer that admits only what both admit, such as 10 a second and 1,000 an hour. A request
    /// that either refuses takes nothing from the other. It shares their state.
    #[must_use]
    pub fn and(&self, other: &Self) -> Self {
        let new =
            other.quotas.iter().filter(|new| !self.quotas.iter().any(|it| Arc::ptr_eq(it, new)));
        let mut quotas = Vec::from_iter(self.quotas.iter().chain(new).cloned());
        quotas.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        Self { quotas: quotas.into() }
    }

    /// The counters so far, added up over its quotas.
    pub fn snapshot(&self) -> QuotaSnapshot {
        let snapshots = self.quotas.iter().map(|quota| quota.with_turns(Quotas::snapshot));
        snapshots.reduce(QuotaSnapshot::and).unwrap_or_default()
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

    /// What `RateLimit` calls each client's quota, after `paceline-`; `client` by default. Quotas
    /// that are [joined](QuotaLayer::and) need different names.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Makes the layer.
    ///
    /// # Errors
    /// There is no quota, one is out of range, or the name is not printable ASCII.
    pub fn build(self) -> Result<QuotaLayer, SettingError> {
        let random = || RandomState::new().hash_one(());
        let rates = self.per_client.iter().chain(&self.total).map(|(rate, _)| rate.as_per_second());
        let shared = Shared {
            per_second: rates.fold(f64::INFINITY, f64::min),
            turns: Mutex::new(Quotas::new(self.per_client, self.total, random())?),
            origin: Instant::now(),
            key: self.key,
            seed: random(),
            fields: Fields::new(
                self.name.as_deref().unwrap_or("client"),
                self.per_client,
                self.total,
            )?,
        };
        Ok(QuotaLayer { quotas: Arc::new([Arc::new(shared)]) })
    }
}

impl<S> Layer<S> for QuotaLayer {
    type Service = QuotaService<S>;

    fn layer(&self, inner: S) -> QuotaService<S> {
        QuotaService { inner, quotas: Arc::clone(&self.quotas) }
    }
}
