//! What the dashboard asks for each second.

use std::time::{Duration, Instant};

use anyhow::Context;
use paceline::fleet::{Fleet, Survey};
use serde::Serialize;
use tokio::sync::Mutex;

use super::history::{self, History, Sample};
use super::process::Process;
use super::status::on_its_own;
use super::summary::{Figures, Row, Summary, WARNING_SHARE};

/// More than anyone reads on one page.
const LISTED_UPSTREAMS: usize = 100;
/// Room to connect and then to read, yet less than the page waits.
const SURVEY_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Serialize)]
pub struct Live {
    fleet: Option<String>,
    now: f64,
    span: f64,
    threshold: f64,
    notices: Vec<String>,
    view: Option<View>,
    history: Vec<Sample>,
}

#[derive(Clone, Serialize)]
struct View {
    total: Figures,
    warning: Option<String>,
    upstreams: Vec<Row>,
    left_out: usize,
}

/// The fleet as last read. Reading it costs Redis work for every member, so viewers share it.
#[derive(Default)]
pub struct FleetReading(Mutex<Reading>);

#[derive(Default)]
struct Reading {
    tried_at: Option<Instant>,
    view: Option<View>,
    failure: Option<String>,
    history: History,
}

pub async fn survey(survey: &Survey) -> anyhow::Result<Summary> {
    let members = tokio::time::timeout(SURVEY_PATIENCE, survey.members()).await;
    Ok(Summary::of(&members.ok().context("Redis did not answer in time")??))
}

impl Live {
    /// With the history later than `after`.
    pub fn of_process(process: &Process, after: f64) -> Self {
        Self::new(process, Some(View::of(&process.summary())), process.history_after(after))
    }

    pub async fn of_fleet(process: &Process, shared: &FleetReading, after: f64) -> Self {
        let Some(fleet) = &process.fleet else { return Self::of_process(process, after) };
        let mut reading = shared.0.lock().await;
        reading.refresh(fleet).await;
        let mut live = Self::new(process, reading.view.clone(), reading.history.after(after));
        live.notices.extend(reading.failure.clone());
        live
    }

    fn new(process: &Process, view: Option<View>, history: Vec<Sample>) -> Self {
        let draining = process.stats.is_stopping().then(|| "This process is shutting down.".into());
        let alone = process.on_its_own_because().as_deref().map(on_its_own);
        Self {
            fleet: process.fleet.as_ref().map(|fleet| fleet.name().to_owned()),
            now: history::now(),
            span: history::INTERVAL.as_secs_f64() * history::SAMPLES as f64,
            threshold: WARNING_SHARE,
            notices: draining.into_iter().chain(alone).collect(),
            view,
            history,
        }
    }
}

impl View {
    fn of(summary: &Summary) -> Self {
        let upstreams = Vec::from_iter(summary.foremost(LISTED_UPSTREAMS).into_iter().cloned());
        let left_out = summary.upstreams.len() - upstreams.len();
        Self { total: summary.total, warning: summary.warning(), upstreams, left_out }
    }
}

impl Reading {
    async fn refresh(&mut self, fleet: &Fleet) {
        if self.tried_at.is_some_and(|at| at.elapsed() < history::INTERVAL) {
            return;
        }
        // Noted before as well as after, since a viewer that leaves cancels the read.
        self.tried_at = Some(Instant::now());
        (self.view, self.failure) = match survey(&fleet.survey()).await {
            Ok(summary) => {
                self.history.note(history::now(), &summary);
                (Some(View::of(&summary)), None)
            }
            Err(error) => (None, Some(format!("The fleet cannot be read: {error}"))),
        };
        self.tried_at = Some(Instant::now());
    }
}
