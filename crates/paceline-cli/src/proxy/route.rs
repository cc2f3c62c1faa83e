//! One upstream, and what all workers share about it.

use std::sync::{Arc, Once};

use anyhow::Result;
use http::StatusCode;
use paceline::Line;
use paceline::fleet::Fleet;
use paceline::http::{Provider, Throttle};

use super::patience::Patience;
use super::rules::Rule;
use super::{Outcomes, events, status};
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
    pub outcomes: Outcomes,
    pub(super) rules: Vec<Rule>,
    pub(super) patience: Arc<Patience>,
    obstacle_told: Once,
    signed_host_told: Once,
}

impl Route {
    pub fn open(api: Api<Proxied>) -> Result<Self> {
        let to = Destination::open(api.name, api.upstream, api.prefix)?;
        Self::new(to, api.side, Outcomes::default())
    }

    pub fn new(to: Destination, side: Proxied, outcomes: Outcomes) -> Result<Self> {
        let provider = side.provider_for(&to.upstream);
        let Proxied { settings, rules, .. } = side;
        let rule = |RuleEntry { name, selector, options, mut ceilings }| {
            (ceilings.profile, ceilings.max_queue) = (settings.profile, settings.max_queue);
            let has_ceiling = ceilings.rate.is_some() || ceilings.max_concurrency.is_some();
            let throttle = has_ceiling.then(|| Throttle::new(&ceilings)).transpose()?;
            Ok(Rule { name, selector, options, throttle })
        };
        Ok(Self {
            rules: rules.into_iter().map(rule).collect::<Result<_>>()?,
            line: events::observe(settings.into(), &to.name).build()?,
            provider,
            to,
            outcomes,
            patience: Arc::default(),
            obstacle_told: Once::new(),
            signed_host_told: Once::new(),
        })
    }

    pub(super) fn warn_of_signed_host(&self) {
        self.signed_host_told.call_once(|| {
            tracing::warn!(
                upstream = self.to.name,
                "a request's signature covers its Host, which the proxy must change; sign it for \
                 the upstream's host, or use `paceline run --host`"
            );
        });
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
