//! One upstream, and what all workers share about it.

use std::sync::{Arc, Once};

use anyhow::Result;
use http::StatusCode;
use paceline::fleet::Fleet;
use paceline::http::{Provider, Throttle};
use paceline::{Line, Settings};

use super::patience::Patience;
use super::rules::Rule;
use super::{Outcomes, events, status};
use crate::admin::status::UpstreamStatus;
use crate::config::Api;
use crate::config::proxy::{Proxied, RuleEntry};
use crate::daemon::{Kept, Served};
use crate::forward::Destination;
use crate::serve::Problem;
use crate::usage::say;

pub struct Route {
    pub to: Destination,
    pub line: Line,
    pub provider: Provider,
    pub(super) refusal_status: Vec<StatusCode>,
    pub outcomes: Arc<Outcomes>,
    pub(super) rules: Vec<Rule>,
    pub(super) patience: Arc<Patience>,
    /// Each rule's, by its name.
    throttles: Vec<(String, Kept<Throttle>)>,
    /// The settings for a line that was kept from before a reload.
    reloaded: Option<Settings>,
    obstacle_told: Once,
    signed_host_told: Once,
}

impl Route {
    pub async fn open(api: Api<Proxied>, before: Option<Arc<Self>>) -> Result<Self> {
        let to = Destination::open(api.name, api.upstream, api.prefix)?;
        let outcomes = before.as_ref().map(|old| old.outcomes.clone()).unwrap_or_default();
        Self::after(before.as_deref(), to, api.side, outcomes)
    }

    pub fn new(to: Destination, side: Proxied, outcomes: Outcomes) -> Result<Self> {
        Self::after(None, to, side, outcomes.into())
    }

    fn after(
        before: Option<&Self>,
        to: Destination,
        side: Proxied,
        outcomes: Arc<Outcomes>,
    ) -> Result<Self> {
        let provider = side.provider_for(&to.upstream);
        let Proxied { settings, rules, refusal_status, .. } = side;
        settings.validate()?;
        let mut throttles = Vec::new();
        let rule = |RuleEntry { name, selector, options, mut ceilings }| {
            ceilings.max_queue = settings.max_queue;
            let mut throttle = None;
            if ceilings.rate.is_some() || ceilings.max_concurrency.is_some() {
                let old = before.into_iter().flat_map(|it| &it.throttles).map(|(_, kept)| kept);
                let kept =
                    Kept::or_make(old, (&name, &ceilings), || Ok(Throttle::new(&ceilings)?))?;
                throttle = Some(kept.value.clone());
                throttles.push((name.clone(), kept));
            }
            Ok(Rule { name, selector, options, throttle })
        };
        let rules = rules.into_iter().map(rule).collect::<Result<_>>()?;
        let (line, reloaded) = match before {
            Some(old) => (old.line.clone(), Some(settings)),
            None => (events::observe(settings.into(), &to.name).build()?, None),
        };
        Ok(Self {
            rules,
            throttles,
            line,
            reloaded,
            provider,
            refusal_status,
            to,
            outcomes,
            patience: before.map(|old| old.patience.clone()).unwrap_or_default(),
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

    fn to(&self) -> &Destination {
        &self.to
    }

    fn take_over(&self) {
        if let Some(settings) = &self.reloaded {
            self.line.reconfigure(settings.clone()).expect("they were validated");
        }
    }

    fn join(&self, fleet: &Fleet) {
        if self.reloaded.is_none() {
            fleet.join(&self.to.upstream.to_string(), &self.line);
        }
        for (name, throttle) in self.throttles.iter().filter(|(_, kept)| kept.is_new) {
            fleet.join_throttle(&format!("{} rule {name}", self.to.upstream), &throttle.value);
        }
    }

    fn close(&self) {
        self.line.close();
    }
}
