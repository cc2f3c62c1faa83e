//! Metrics of lines, through the `metrics` facade. Install a recorder first.
//!
//! ```
//! let line = paceline::Line::builder().metrics("openai").build()?;
//! # Ok::<(), paceline::SettingError>(())
//! ```
//!
//! Only retries and give-ups are counted as they happen. A thread reads the rest twice a second,
//! so a healthy call costs no more than it does without metrics.

mod series;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use paceline_core::Snapshot;

use crate::line::Shared;
use series::Totals;
#[cfg(feature = "redis")]
pub(crate) use series::publish_fleet;
#[doc(hidden)]
pub use series::{QUEUED, WAITED};

/// Short enough that an exporter is never a second behind.
const PERIOD: Duration = Duration::from_millis(500);
/// Each name costs about thirty series. Further names are counted together under [`OTHER`].
const MOST_NAMES: usize = 1024;
const OTHER: &str = "other";

/// Held while publishing.
static GROUPS: Mutex<BTreeMap<Arc<str>, Arc<Group>>> = Mutex::new(BTreeMap::new());

/// Brings every metric up to date and runs `read`, such as an exporter's rendering, before any
/// is published again. `read` must not call this or [`LineBuilder::metrics`](crate::LineBuilder::metrics).
///
/// ```
/// let exporter = metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder()?;
/// let line = paceline::Line::builder().metrics("openai").build()?;
/// let page = paceline::metrics::publish_then(|| exporter.render());
/// assert!(page.contains(r#"paceline_queued{upstream="openai"} 0"#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn publish_then<T>(read: impl FnOnce() -> T) -> T {
    let groups = lock(&GROUPS);
    let (mut backing_off, mut paced) = (false, false);
    for group in groups.values() {
        let (retired, lines) = group.read();
        series::publish_upstream(&group.name, retired, &lines);
        backing_off |= lines.iter().any(|line| line.backing_off);
        paced |= lines.iter().any(|line| line.paced);
    }
    // A process with no line is no client, and must not thin out a fleet's share in backoff.
    if !groups.is_empty() {
        series::publish_process(backing_off, paced && !backing_off);
    }
    read()
}

/// The lines that share a name.
#[derive(Debug)]
pub(crate) struct Group {
    name: Arc<str>,
    lines: Mutex<Vec<Weak<Shared>>>,
    /// The totals of lines that were dropped, so that counters never fall.
    retired: Mutex<Totals>,
}

impl Group {
    pub fn named(name: &str) -> Arc<Self> {
        static SAMPLER: Once = Once::new();
        SAMPLER.call_once(start_sampler);
        let mut groups = lock(&GROUPS);
        let has_room = groups.len() < MOST_NAMES || groups.contains_key(name);
        let group = groups.entry(if has_room { name } else { OTHER }.into());
        let group = group.or_insert_with_key(|name| {
            Arc::new(Self {
                name: name.clone(),
                lines: Mutex::default(),
                retired: Mutex::default(),
            })
        });
        group.clone()
    }

    pub fn add(&self, line: &Arc<Shared>) {
        lock(&self.lines).push(Arc::downgrade(line));
    }

    /// The retired totals are read first, so that a line dropped meanwhile is not counted twice.
    fn read(&self) -> (Totals, Vec<Snapshot>) {
        let retired = *lock(&self.retired);
        let lines = {
            let mut lines = lock(&self.lines);
            lines.retain(|line| line.strong_count() > 0);
            lines.clone()
        };
        let lines = lines.iter().filter_map(Weak::upgrade);
        (retired, lines.map(|line| line.core.snapshot(&*line)).collect())
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Some(group) = &self.hooks.metrics {
            let last = self.core.snapshot(self);
            lock(&group.retired).add(&last);
        }
    }
}

fn start_sampler() {
    let sample = || {
        loop {
            thread::sleep(PERIOD);
            publish_then(|| ());
        }
    };
    if let Err(error) = thread::Builder::new().name("paceline-metrics".into()).spawn(sample) {
        tracing::error!(target: "paceline", "cannot start the thread that publishes metrics: {error}");
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
