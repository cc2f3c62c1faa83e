//! This process's status, and its history, sampled whether or not anyone looks.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use paceline::fleet::{Fleet, FleetState, MemberReport, Role};

use super::history::{self, History, Sample};
use super::status::{Side, Status, UpstreamStatus};
use super::summary::Summary;
use crate::serve::Stats;

/// Reads the status of each upstream that there is by now.
pub type Upstreams = Box<dyn Fn() -> Vec<UpstreamStatus> + Send + Sync>;

pub struct Process {
    upstreams: Upstreams,
    /// Those of the listener that serves clients.
    pub stats: Arc<Stats>,
    pub fleet: Option<Fleet>,
    history: Mutex<History>,
}

impl Process {
    /// Samples until the result is dropped.
    pub fn watch(
        upstreams: Upstreams,
        stats: Arc<Stats>,
        fleet: Option<Fleet>,
    ) -> io::Result<Arc<Self>> {
        let process = Arc::new(Self { upstreams, stats, fleet, history: Mutex::default() });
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
        (self.upstreams)()
    }

    pub fn summary(&self) -> Summary {
        summarize(&self.details())
    }

    pub fn status(&self) -> Status {
        let mut upstreams = self.details();
        let summary = summarize(&upstreams);
        for upstream in &mut upstreams {
            let row = summary.upstreams.binary_search_by(|row| row.name.cmp(&upstream.name));
            upstream.figures = row.map(|row| summary.upstreams[row].clone()).unwrap_or_default();
        }
        Status {
            total: summary.total,
            fleet: self.fleet.as_ref().map(|fleet| fleet.name().to_owned()),
            on_its_own_because: self.on_its_own_because(),
            draining: self.stats.is_stopping(),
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
        self.history().after(time)
    }

    fn sample(&self) {
        let summary = self.summary();
        self.history().note(history::now(), &summary);
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn summarize(upstreams: &[UpstreamStatus]) -> Summary {
    let mut member = MemberReport::default();
    member.lines.extend(upstreams.iter().map(|upstream| upstream.report.clone()));
    if upstreams.iter().any(|upstream| matches!(upstream.side, Side::Gateway(_))) {
        member.role = Role::Gateway;
    }
    Summary::of(&[member])
}
