//! One upstream, and what all workers share about it.

use std::sync::Once;

use http::StatusCode;
use paceline::fleet::Fleet;
use paceline::http::Provider;
use paceline::{Line, LineBuilder};

use super::options::RecentNeed;
use super::rules::Rule;
use super::status;
use crate::admin::status::{Side, UpstreamStatus};
use crate::daemon::Served;
use crate::forward::{Connector, Upstream};
use crate::serve::Problem;
use crate::usage::say;

pub struct Route {
    /// Stands for it in logs and metrics.
    pub name: String,
    pub upstream: Upstream,
    pub connector: Connector,
    pub line: Line,
    pub provider: Provider,
    /// The path prefix under which it is served; empty for the root.
    pub mount: String,
    pub rules: Vec<Rule>,
    pub(super) recent_need: RecentNeed,
    obstacle_told: Once,
}

impl Route {
    pub fn new(
        upstream: Upstream,
        provider: Provider,
        line: LineBuilder,
        mount: String,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            name: String::new(),
            connector: Connector::new(&upstream)?,
            upstream,
            line: line.build()?,
            provider,
            mount,
            rules: Vec::new(),
            recent_need: RecentNeed::default(),
            obstacle_told: Once::new(),
        })
    }

    /// Ends a call that could never connect, which the line would take for an outage and hold.
    pub(super) fn check_reachable(&self) -> Result<(), Problem> {
        let Some(obstacle) = self.connector.obstacle() else { return Ok(()) };
        self.obstacle_told.call_once(|| say(format_args!("{}: {obstacle}", self.upstream)));
        Err(Problem::new(StatusCode::BAD_GATEWAY, "unreachable", obstacle).permanent())
    }
}

impl Served for Route {
    fn status(&self) -> UpstreamStatus {
        UpstreamStatus::new(&self.name, &self.upstream, Side::Proxy(status::of(self)))
    }

    fn join(&self, fleet: &Fleet) {
        let origin = self.upstream.to_string();
        fleet.join(&origin, &self.line);
        let throttles = Vec::from_iter(self.rules.iter().filter_map(|rule| rule.throttle.clone()));
        if !throttles.is_empty() {
            fleet.amend_reports(move |report| {
                if let Some(line) = report.lines.iter_mut().find(|line| line.name == origin) {
                    line.queued += throttles.iter().map(|it| it.queued() as u64).sum::<u64>();
                }
            });
        }
        for Rule { name, throttle, .. } in &self.rules {
            if let Some(throttle) = throttle {
                fleet.join_throttle(&format!("{} rule {name}", self.upstream), throttle);
            }
        }
    }

    fn close(&self) {
        self.line.close();
        self.rules.iter().filter_map(|rule| rule.throttle.as_ref()).for_each(|gate| gate.close());
    }
}
