//! This process's status, and its history, sampled whether or not anyone looks.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{io, thread};

use paceline::fleet::{Fleet, FleetState, LineReport, MemberReport, Role};

use super::history::{self, History, Sample};
use super::status::{Side, Status, UpstreamStatus};
use super::summary::Summary;
use crate::daemon::Served;
use crate::serve::Stats;

pub struct Process {
    upstreams: Vec<Arc<dyn Served>>,
    /// Those of the listener that serves clients.
    pub stats: Arc<Stats>,
    pub fleet: Option<Fleet>,
    past: Mutex<Past>,
}

struct Past {
    history: History,
    /// For each upstream, since a gateway keeps only totals.
    forwarded: Vec<Flow>,
    sampled_at: Instant,
}

#[derive(Clone, Copy, Default)]
struct Flow {
    total: u64,
    per_second: f64,
}

impl Process {
    /// Samples until the result is dropped.
    pub fn watch(
        upstreams: Vec<Arc<dyn Served>>,
        stats: Arc<Stats>,
        fleet: Option<Fleet>,
    ) -> io::Result<Arc<Self>> {
        let forwarded = vec![Flow::default(); upstreams.len()];
        let past = Past { history: History::default(), forwarded, sampled_at: Instant::now() };
        let process = Arc::new(Self { upstreams, stats, fleet, past: Mutex::new(past) });
        process.sample();
        let watched = Arc::downgrade(&process);
        thread::Builder::new().name("history".into()).spawn(move || {
            loop {
                thread::sleep(history::INTERVAL);
                let Some(process) = watched.upgrade() else { return };
                process.sample();
            }
        })?;
        Ok(process)
    }

    pub fn details(&self) -> Vec<UpstreamStatus> {
        self.upstreams.iter().map(|upstream| upstream.status()).collect()
    }

    pub fn summary(&self) -> Summary {
        summarize(&self.details(), &self.past().forwarded)
    }

    pub fn status(&self) -> Status {
        let mut upstreams = self.details();
        let summary = summarize(&upstreams, &self.past().forwarded);
        for upstream in &mut upstreams {
            let row = summary.upstreams.binary_search_by(|row| row.name.cmp(&upstream.name));
            upstream.figures = row.map(|row| summary.upstreams[row].clone()).unwrap_or_default();
        }
        Status {
            total: summary.total,
            fleet: self.fleet.as_ref().map(|fleet| fleet.name().to_owned()),
            on_its_own_because: self.on_its_own_because(),
            draining: self.stats.is_draining(),
            connections: self.stats.open_connections(),
            upstreams,
        }
    }

    pub fn on_its_own_because(&self) -> Option<String> {
        match self.fleet.as_ref()?.state() {
            FleetState::Connected => None,
            FleetState::Alone { cause, .. } => Some(cause),
            FleetState::Joining => Some("Redis has not answered yet".to_owned()),
        }
    }

    pub fn history_after(&self, time: f64) -> Vec<Sample> {
        self.past().history.after(time)
    }

    fn sample(&self) {
        let details = self.details();
        let past = &mut *self.past();
        let span = past.sampled_at.elapsed().max(history::INTERVAL);
        past.sampled_at = Instant::now();
        for (upstream, flow) in details.iter().zip(&mut past.forwarded) {
            if let Side::Gateway(gateway) = &upstream.side {
                let growth = gateway.forwarded.saturating_sub(flow.total) as f64;
                *flow = Flow { total: gateway.forwarded, per_second: growth / span.as_secs_f64() };
            }
        }
        past.history.note(history::now(), &summarize(&details, &past.forwarded));
    }

    fn past(&self) -> MutexGuard<'_, Past> {
        self.past.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn summarize(upstreams: &[UpstreamStatus], forwarded: &[Flow]) -> Summary {
    let mut member = MemberReport::default();
    for (UpstreamStatus { name, side, .. }, flow) in upstreams.iter().zip(forwarded) {
        member.lines.push(match side {
            Side::Proxy(line) => {
                let mut report = line.report.clone();
                report.queued = line.queued as u64;
                report
            }
            Side::Gateway(gateway) => {
                member.role = Role::Gateway;
                LineReport::of_gateway(name, flow.per_second, gateway.queued, gateway.in_flight)
            }
        });
    }
    Summary::of(&[member])
}
