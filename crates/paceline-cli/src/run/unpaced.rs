//! How busy the hosts are that no line paces.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Past this many, only a host that has been called once makes room for a new one.
const MOST_HOSTS: usize = 1024;

#[derive(Default)]
pub struct Unpaced(Mutex<HashMap<String, Arc<AtomicU64>>>);

impl Unpaced {
    /// Where to add up this host's requests, or the nearest thing to them that can be seen.
    pub fn counter(&self, host: &str) -> Arc<AtomicU64> {
        let mut hosts = self.hosts();
        if hosts.len() == MOST_HOSTS && !hosts.contains_key(host) {
            hosts.retain(|_, count| count.load(Relaxed) > 1);
            if hosts.len() == MOST_HOSTS {
                return Arc::default();
            }
        }
        hosts.entry(host.to_owned()).or_default().clone()
    }

    pub fn add(&self, host: &str, requests: u64) {
        self.counter(host).fetch_add(requests, Relaxed);
    }

    /// The busiest first.
    pub fn ranked(&self) -> Vec<String> {
        let hosts = self.hosts();
        let mut hosts =
            Vec::from_iter(hosts.iter().map(|(host, n)| (Reverse(n.load(Relaxed)), host)));
        hosts.sort();
        hosts.into_iter().map(|(_, host)| host.clone()).collect()
    }

    fn hosts(&self) -> MutexGuard<'_, HashMap<String, Arc<AtomicU64>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
