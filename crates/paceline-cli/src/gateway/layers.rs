//! Builds the library's server layers from an upstream's settings.

use anyhow::{Context, Result};
use paceline::server::{ClientKey, IdempotencyLayer, KeyStore, OverloadLayer, QuotaLayer};
use tracing::warn;

use crate::config::gateway::{Gated, Key, Store};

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

pub fn overload(side: &Gated) -> Result<OverloadLayer> {
    let overload = with(OverloadLayer::builder(), side.max_wait, |it, wait| it.max_wait(wait));
    Ok(with(overload, side.max_concurrency, |it, most| it.max_concurrency(most)).build()?)
}

pub async fn idempotency(upstream: &str, side: &Gated) -> Result<Option<IdempotencyLayer>> {
    let Some(place) = &side.store else { return Ok(None) };
    let failed =
        || format!("upstream `{upstream}`: cannot keep idempotency keys in {}", place.kind());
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
