//! One upstream, and the layers that all workers share for it.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Result, bail};
use ipnet::IpNet;
use paceline::fleet::{Fleet, MemberReport, Role};
use paceline::server::{IdempotencyLayer, OverloadLayer};

use super::cors::Origins;
use super::layers;
use super::quotas::Quotas;
use super::status::{self, Traffic};
use crate::admin::status::UpstreamStatus;
use crate::config::Api;
use crate::config::gateway::{Gated, Store};
use crate::daemon::{Kept, Served};
use crate::forward::Destination;
use crate::logs::LogLimiter;
use crate::priority::Priorities;
use crate::routing::Selector;

pub struct Route {
    pub to: Destination,
    pub trusted_proxies: Vec<IpNet>,
    pub timeout: Option<Duration>,
    pub priorities: Priorities,
    /// The name of each rule, and what it is for.
    pub rules: Vec<(String, Selector)>,
    pub quotas: Quotas,
    pub idempotency: Option<IdempotencyLayer>,
    /// Where keys are kept, how many bytes of them, and whether they may be lost.
    store: (Option<Store>, Option<usize>, bool),
    shedding: Kept<(OverloadLayer, Traffic)>,
    pub origins: Arc<Origins>,
    /// Requests to which the upstream gave no response.
    pub unanswered: Arc<AtomicU64>,
    pub failure_lines: LogLimiter,
}

impl Route {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&peer.to_canonical()))
    }

    pub fn overload(&self) -> &OverloadLayer {
        &self.shedding.value.0
    }

    pub fn traffic(&self) -> &Traffic {
        &self.shedding.value.1
    }

    pub async fn open(api: Api<Gated>, before: Option<Arc<Self>>) -> Result<Self> {
        let (Api { name, upstream, prefix, side }, before) = (api, before.as_deref());
        let mut to = Destination::open(name, upstream, prefix)?;
        // An upstream that is called by a name, or over TLS, may be one of many at its address.
        let is_address = to.upstream.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        to.keeps_host = side.preserves_host.unwrap_or(is_address && !to.upstream.is_tls());
        let store = (side.store.clone(), side.max_store_size, side.accepts_key_loss);
        let keys = before.filter(|old| old.store == store).and_then(|old| old.idempotency.as_ref());
        if before.is_some_and(|old| old.store.0.is_some() && old.store.0 != store.0) {
            bail!(
                "upstream `{}`: another `idempotency` store would forget the keys in use, so it takes a restart",
                to.name
            );
        }
        let limits = (side.max_wait, side.max_concurrency);
        Ok(Self {
            shedding: Kept::or_make(before.map(|old| &old.shedding), limits, || {
                layers::overload(&side).map(|overload| (overload.clone(), Traffic::new(overload)))
            })?,
            quotas: Quotas::new(&side, before.map(|old| &old.quotas))?,
            idempotency: layers::idempotency(&to.name, &side, keys).await?,
            store,
            to,
            trusted_proxies: side.trusted_proxies,
            timeout: side.timeout,
            priorities: side.priorities,
            rules: side.rules,
            origins: before.map(|old| old.origins.clone()).unwrap_or_default(),
            unanswered: before.map(|old| old.unanswered.clone()).unwrap_or_default(),
            failure_lines: LogLimiter::default(),
        })
    }
}

impl Served for Route {
    fn to(&self) -> &Destination {
        &self.to
    }

    fn status(&self) -> UpstreamStatus {
        status::of(self)
    }

    fn join(&self, fleet: &Fleet) {
        // One origin may be behind several prefixes, each with quotas of its own.
        self.quotas.join(fleet, &format!("{}{}", self.to.upstream, self.to.mount));
    }

    fn amend(&self, report: &mut MemberReport) {
        report.role = Role::Gateway;
        report.lines.push(self.traffic().report(&self.to.upstream.to_string()));
    }

    fn close(&self) {
        self.overload().close();
    }

    fn drained(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {
            if let Some(keys) = &self.idempotency {
                keys.drained().await;
            }
        })
    }
}
