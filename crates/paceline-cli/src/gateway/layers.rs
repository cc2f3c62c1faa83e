//! Builds the library's server layers from an upstream's settings.

use anyhow::{Context, Result, ensure};
use paceline::server::{ClientKey, IdempotencyLayer, KeyStore, OverloadLayer};
use tracing::warn;

use crate::config::gateway::{Gated, Key, Store};

pub fn client_key(key: &Option<Key>, side: &Gated) -> ClientKey {
    let key = match key {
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

pub fn overload(side: &Gated) -> Result<OverloadLayer> {
    let overload = with(OverloadLayer::builder(), side.max_wait, |it, wait| it.max_wait(wait));
    Ok(with(overload, side.max_concurrency, |it, most| it.max_concurrency(most)).build()?)
}

/// `before` has the same store, if there is one.
pub async fn idempotency(
    upstream: &str,
    side: &Gated,
    before: Option<&IdempotencyLayer>,
) -> Result<Option<IdempotencyLayer>> {
    let Some(place) = &side.store else { return Ok(None) };
    let failed =
        || format!("upstream `{upstream}`: cannot keep idempotency keys in {}", place.kind());
    let keys = match before {
        Some(keys) => keys.successor(),
        None => IdempotencyLayer::new(open(upstream, place, side).await.with_context(failed)?),
    };
    let keys = keys.key(client_key(&side.key, side)).ignore_headers(side.ignored_headers.clone());
    let keys = with(keys, side.key_ttl, IdempotencyLayer::ttl);
    let keys = with(keys, side.max_reply_size, IdempotencyLayer::max_reply_size);
    Ok(Some(with(keys, side.max_request_size, IdempotencyLayer::max_request_size)))
}

async fn open(upstream: &str, place: &Store, side: &Gated) -> Result<KeyStore> {
    let store = match place {
        Store::Sqlite(path) => KeyStore::sqlite(path),
        Store::Redis(url) => KeyStore::redis(url),
    };
    let store = with(store?, side.max_store_size, |store, bytes| store.max_size(bytes as u64));
    let risks = store.check().await?;
    ensure!(
        risks.is_empty() || side.accepts_key_loss || matches!(place, Store::Sqlite(_)),
        "{}. A request whose key is lost can run twice; to accept that, pass --accept-key-loss \
         or set accept_key_loss = true",
        risks.join(". ")
    );
    risks.iter().for_each(|risk| warn!(upstream, "{risk}"));
    Ok(store)
}
