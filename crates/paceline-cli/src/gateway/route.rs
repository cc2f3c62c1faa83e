//! One upstream, and the layers that all workers share for it.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use ipnet::IpNet;
use paceline::fleet::{Fleet, Role};
use paceline::server::{IdempotencyLayer, OverloadLayer, QuotaLayer};

use super::layers;
use super::priority::Priorities;
use super::status::{self, Traffic};
use crate::admin::status::UpstreamStatus;
use crate::config::Api;
use crate::config::gateway::Gated;
use crate::daemon::Served;
use crate::forward::Destination;
use crate::logs::Ration;

pub struct Route {
    pub to: Destination,
    pub trusted_proxies: Vec<IpNet>,
    pub timeout: Option<Duration>,
    pub priorities: Priorities,
    pub quota: Option<QuotaLayer>,
    pub idempotency: Option<IdempotencyLayer>,
    pub overload: OverloadLayer,
    pub traffic: Traffic,
    /// Requests to which the upstream gave no response.
    pub unanswered: AtomicU64,
    pub failure_lines: Ration,
}

impl Route {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&peer.to_canonical()))
    }

    pub async fn open(Api { name, upstream, prefix, side }: Api<Gated>) -> Result<Self> {
        let to = Destination::open(name, upstream, prefix)?;
        let overload = layers::overload(&side)?;
        Ok(Self {
            quota: layers::quota(&side)?,
            idempotency: layers::idempotency(&to.name, &side).await?,
            traffic: Traffic::new(overload.clone()),
            overload,
            to,
            trusted_proxies: side.trusted_proxies,
            timeout: side.timeout,
            priorities: side.priorities,
            unanswered: AtomicU64::new(0),
            failure_lines: Ration::default(),
        })
    }
}

impl Served for Route {
    fn status(&self) -> UpstreamStatus {
        status::of(self)
    }

    fn join(&self, fleet: &Fleet) {
        if let Some(quota) = &self.quota {
            // One origin may be behind several prefixes, each with quotas of its own.
            fleet.join_quota(&format!("{}{}", self.to.upstream, self.to.mount), quota);
        }
        let (origin, traffic) = (self.to.upstream.to_string(), self.traffic.clone());
        fleet.amend_reports(move |report| {
            report.role = Role::Gateway;
            report.lines.push(traffic.report(&origin));
        });
    }

    fn close(&self) {
        self.overload.close();
    }

    fn drained(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {
            if let Some(keys) = &self.idempotency {
                keys.drained().await;
            }
        })
    }
}
