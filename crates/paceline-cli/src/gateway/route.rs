//! One upstream, and the layers that all workers share for it.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use paceline::fleet::{Fleet, LineReport, Role};
use paceline::server::{ClientKey, IdempotencyLayer, KeyStore, OverloadLayer, QuotaLayer};
use tracing::warn;

use super::priority::Priorities;
use crate::admin::status::{GatewayStatus, KeysStatus, Side, UpstreamStatus};
use crate::config::Api;
use crate::config::gateway::{Gated, Key, Store};
use crate::daemon::Served;
use crate::forward::{Connector, Upstream};
use crate::logs::Ration;

/// A fleet is told the traffic over at least this long, so that it is recent but not jumpy.
const TRAFFIC_SPAN: Duration = Duration::from_millis(750);

pub struct Route {
    /// Stands for it in logs and metrics.
    pub name: String,
    pub upstream: Upstream,
    pub connector: Connector,
    /// The path prefix under which it is served; empty for the root.
    pub mount: String,
    pub trusted_proxies: Vec<IpNet>,
    pub timeout: Option<Duration>,
    pub priorities: Priorities,
    pub quota: Option<QuotaLayer>,
    pub idempotency: Option<IdempotencyLayer>,
    pub overload: OverloadLayer,
    /// Requests to which the upstream gave no response.
    pub unanswered: AtomicU64,
    pub failure_lines: Ration,
}

impl Route {
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&peer.to_canonical()))
    }

    pub async fn open(Api { name, upstream, prefix, side }: Api<Gated>) -> Result<Self> {
        let connector = Connector::new(&upstream)?;
        if let Some(obstacle) = connector.obstacle() {
            bail!(obstacle);
        }
        Ok(Self {
            quota: quota(&side)?,
            overload: overload(&side)?,
            idempotency: idempotency(&name, &side).await?,
            name,
            upstream,
            connector,
            mount: prefix,
            trusted_proxies: side.trusted_proxies,
            timeout: side.timeout,
            priorities: side.priorities,
            unanswered: AtomicU64::new(0),
            failure_lines: Ration::default(),
        })
    }
}

fn client_key(side: &Gated) -> ClientKey {
    let key = match &side.key {
        Some(Key::Header(name)) => ClientKey::header(name.clone()),
        Some(Key::Peer) | None => ClientKey::peer(),
    };
    key.trust_proxies(side.trusted_proxies.iter().copied())
}

/// Applies a builder's setting if it was given.
fn with<B, T>(builder: B, given: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match given {
        Some(value) => set(builder, value),
        None => builder,
    }
}

pub fn quota(side: &Gated) -> Result<Option<QuotaLayer>> {
    let (client, total) = (side.client.limit(), side.total.limit());
    let quota = QuotaLayer::builder().key(client_key(side));
    let quota = with(quota, client, |quota, (rate, burst)| quota.per_client(rate, burst));
    let quota = with(quota, total, |quota, (rate, burst)| quota.total(rate, burst));
    Ok(client.or(total).map(|_| quota.build()).transpose()?)
}

fn overload(side: &Gated) -> Result<OverloadLayer> {
    let overload = with(OverloadLayer::builder(), side.max_wait, |it, wait| it.max_wait(wait));
    Ok(with(overload, side.max_concurrency, |it, most| it.max_concurrency(most)).build()?)
}

async fn idempotency(upstream: &str, side: &Gated) -> Result<Option<IdempotencyLayer>> {
    let Some(place) = &side.store else { return Ok(None) };
    let failed = || format!("{upstream}: cannot keep idempotency keys in {}", place.kind());
    let store = match place {
        Store::Sqlite(path) => KeyStore::sqlite(path),
        Store::Redis(url) => KeyStore::redis(url),
    };
    let store = with(store.with_context(failed)?, side.max_store_size, |store, bytes| {
        store.max_size(bytes as u64)
    });
    for warning in store.check().await.with_context(failed)? {
        warn!(upstream, "{warning}");
    }
    let keys = IdempotencyLayer::new(store).key(client_key(side));
    let keys = with(keys, side.key_ttl, IdempotencyLayer::ttl);
    let keys = with(keys, side.max_reply_size, IdempotencyLayer::max_reply_size);
    Ok(Some(with(keys, side.max_request_size, IdempotencyLayer::max_request_size)))
}

impl Served for Route {
    fn status(&self) -> UpstreamStatus {
        let (load, quota) =
            (self.overload.snapshot(), self.quota.as_ref().map(QuotaLayer::snapshot));
        let keys = self.idempotency.as_ref().map(IdempotencyLayer::snapshot);
        let status = GatewayStatus {
            forwarded: load.admitted,
            unanswered: self.unanswered.load(Relaxed),
            over_quota: quota.map_or(0, |quota| quota.refused),
            turns_kept: quota.map_or(0, |quota| quota.turns_kept),
            turns_lapsed: quota.map_or(0, |quota| quota.turns_lapsed),
            turns_open: quota.map_or(0, |quota| quota.reservations),
            clients: quota.map_or(0, |quota| quota.clients),
            shed: load.shed,
            in_flight: load.in_flight,
            queued: load.queued,
            concurrency_limit: load.limit,
            keys: keys.map(|keys| KeysStatus {
                ran: keys.ran,
                replayed: keys.replayed,
                in_progress: keys.in_progress,
                mismatched: keys.mismatched,
                unknown: keys.unknown,
                not_stored: keys.not_stored,
                store_errors: keys.store_errors,
            }),
        };
        UpstreamStatus::new(&self.name, &self.upstream, Side::Gateway(status))
    }

    fn join(&self, fleet: &Fleet) {
        if let Some(quota) = &self.quota {
            // One origin may be behind several prefixes, each with quotas of its own.
            fleet.join_quota(&format!("{}{}", self.upstream, self.mount), quota);
        }
        let (name, overload) = (self.upstream.to_string(), self.overload.clone());
        let (mut counted, mut counted_at, mut sends_per_second) = (0, Instant::now(), 0.0);
        fleet.amend_reports(move |report| {
            let (load, span) = (overload.snapshot(), counted_at.elapsed());
            if span >= TRAFFIC_SPAN {
                sends_per_second =
                    load.admitted.saturating_sub(counted) as f64 / span.as_secs_f64();
                (counted, counted_at) = (load.admitted, Instant::now());
            }
            report.role = Role::Gateway;
            report.lines.push(LineReport::of_gateway(
                &name,
                sends_per_second,
                load.queued,
                load.in_flight,
            ));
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
