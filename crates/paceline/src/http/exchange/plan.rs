//! What is settled before a call queues: its preset, idempotency key, lane and cost.

use std::cell::RefCell;
use std::time::Duration;

use http::HeaderValue;
use paceline_core::CallOptions;
use paceline_http::Repetition;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Exchange, FAILURE_PATIENCE, IDEMPOTENCY_KEY, well_inside};
use crate::Line;
use crate::http::client::Client;
use crate::http::{Error, ErrorKind, Outcome, Provider, RequestOptions};

/// How long a call waits for its own body before it queues on an estimate from the start. This is
/// ample for the largest request over a local network.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(2);

/// Most requests go where the thread's last one went, which saves a search of every preset.
fn provider_for(authority: Option<&str>) -> Provider {
    thread_local!(static LAST: RefCell<(String, Provider)> = const { RefCell::new((String::new(), Provider::Generic)) });
    let Some(authority) = authority else { return Provider::Generic };
    LAST.with_borrow_mut(|(known, provider)| {
        if known != authority {
            // Userinfo is a secret, and is not to be kept.
            if let Some((_, host)) = authority.rsplit_once('@') {
                return Provider::for_host(host);
            }
            authority.clone_into(known);
            *provider = Provider::for_host(authority);
        }
        *provider
    })
}

/// Drawn from the system's randomness, since a key that collides gets another call's answer.
fn new_key() -> HeaderValue {
    HeaderValue::from_str(Uuid::new_v4().hyphenated().encode_lower(&mut Uuid::encode_buffer()))
        .expect("a UUID is ASCII")
}

impl<C: Client> Exchange<C> {
    /// Settles the call's preset and key, and returns what it asks of the line.
    #[inline]
    pub(in crate::http) fn plan(
        &mut self,
        provider: Option<Provider>,
        options: &RequestOptions,
    ) -> CallOptions {
        let target = self.client.target();
        let provider = provider.unwrap_or_else(|| provider_for(target.authority));
        let wants_key = options
            .generate_key
            .unwrap_or_else(|| provider.honours_keys(target.method, target.path));
        let for_line = options.for_line(&target, &self.client.headers(), provider);
        if wants_key && !self.client.headers().contains_key(&IDEMPOTENCY_KEY) {
            let key = new_key();
            self.client.headers_mut().insert(&IDEMPOTENCY_KEY, key.clone());
            self.generated_key = Some(Box::new(key));
        }
        self.lane = for_line.key;
        self.provider = provider;
        self.repeatable = options.repeatable;
        self.marks_unrepeatable = options.mark_unrepeatable;
        self.patience = well_inside([options.attempt_timeout, options.deadline], FAILURE_PATIENCE);
        for_line
    }

    /// Whether the planned call needs an [`estimate`](Self::estimate).
    #[inline]
    pub(in crate::http) fn counts_tokens(&self) -> bool {
        self.provider != Provider::Generic
            && self.provider.counts_tokens(self.client.target().method, self.client.path())
    }

    /// Reads the body, to give the call its model's lane and its cost in tokens.
    pub(in crate::http) async fn estimate(
        &mut self,
        line: &Line,
        options: &mut CallOptions,
    ) -> Result<(), Error> {
        let settings = line.settings();
        let patience = well_inside(
            [options.deadline.or(settings.deadline), options.max_elapsed],
            UPLOAD_PATIENCE,
        );
        let _ = timeout(patience, self.client.replay_mut().read_ahead()).await;
        if let Some(error) = self.client.replay().take_failure() {
            return Err(Error::new(ErrorKind::RequestBody, Outcome::default(), Some(error)));
        }
        let (provider, path) = (self.provider, self.client.path());
        let estimate =
            self.client.inspect_start(|start, length| provider.estimate(path, start, length));
        let Some(estimate) = estimate else { return Ok(()) };
        options.key ^= estimate.model;
        self.lane = options.key;
        self.body_shows = Some(estimate.repetition).filter(|&it| it != Repetition::Unknown);
        if !options.cost_is_declared {
            let misses = &line.shared.cache_misses;
            let advance = misses.advance(&estimate);
            options.cost = advance.tokens;
            let is_metered = settings.cost_rate.is_some() || advance.cacheable > 0;
            self.unsettled = is_metered.then_some(advance);
        }
        Ok(())
    }
}
