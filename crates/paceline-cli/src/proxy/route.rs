//! One upstream, and what all workers share about it.

use std::sync::Once;

use anyhow::Result;
use http::StatusCode;
use paceline::fleet::Fleet;
use paceline::http::{Provider, Throttle};
use paceline::{Line, LineBuilder};

use super::options::RecentNeed;
use super::rules::Rule;
use super::{events, status};
use crate::admin::status::UpstreamStatus;
use crate::config::Api;
use crate::config::proxy::{Proxied, RuleEntry};
use crate::daemon::Served;
use crate::forward::Destination;
use crate::serve::Problem;
use crate::usage::say;

pub struct Route {
    pub to: Destination,
    pub line: Line,
    pub provider: Provider,
    pub rules: Vec<Rule>,
    pub recent_need: RecentNeed,
    obstacle_told: Once,
}

impl Route {
    pub fn open(api: Api<Proxied>) -> Result<Self> {
        let provider = api.provider();
        let Proxied { settings, rules, .. } = api.side;
        let line = events::observe(settings.clone().into(), &api.name);
        let to = Destination::open(api.name, api.upstream, api.prefix)?;
        let mut route = Self::new(to, provider, line)?;
        for RuleEntry { name, selector, options, mut ceilings } in rules {
            (ceilings.profile, ceilings.max_queue) = (settings.profile, settings.max_queue);
            let has_ceiling = ceilings.rate.is_some() || ceilings.max_concurrency.is_some();
            let throttle = has_ceiling.then(|| Throttle::new(&ceilings)).transpose()?;
            route.rules.push(Rule { name, selector, options, throttle });
        }
        Ok(route)
    }

    pub fn new(to: Destination, provider: Provider, line: LineBuilder) -> Result<Self> {
        Ok(Self {
            to,
            line: line.build()?,
            provider,
            rules: Vec::new(),
            recent_need: RecentNeed::default(),
            obstacle_told: Once::new(),
        })
    }

    /// Ends a call that could never connect, which the line would take for an outage and hold.
    pub fn check_reachable(&self) -> Result<(), Problem> {
        let Some(obstacle) = self.to.connector.obstacle() else { return Ok(()) };
        self.obstacle_told.call_once(|| say(format_args!("{}: {obstacle}", self.to.upstream)));
        Err(Problem::new(StatusCode::BAD_GATEWAY, "unreachable", obstacle).permanent())
    }
}

impl Served for Route {
    fn status(&self) -> UpstreamStatus {
        status::of(self)
    }

    fn join(&self, fleet: &Fleet) {
        let origin = self.to.upstream.to_string();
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
                fleet.join_throttle(&format!("{} rule {name}", self.to.upstream), throttle);
            }
        }
    }

    fn close(&self) {
        self.line.close();
        self.rules.iter().filter_map(|rule| rule.throttle.as_ref()).for_each(|gate| gate.close());
    }
}
