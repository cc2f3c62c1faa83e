//! One request's dealings with the store: taking its key, and leaving the outcome under it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http::header::LOCATION;
use tokio::time::{Instant, sleep};

use super::answers::{self, Answer};
use super::identity::Identity;
use super::jar::Sent;
use super::outcome::{self, Outcome};
use super::store::{Failure, Lease, Record, StoreError, Ticket};
use super::{IdempotencyLayer, Shared};

/// How long an outcome is offered to a failing store: enough for a restart or a failover.
const PERSIST_FOR: Duration = Duration::from_secs(60);
const PERSIST_PAUSE: Duration = Duration::from_millis(250);

/// Redirects that one key may follow, each to a record of its own.
const MOST_REDIRECTS: usize = 3;

#[derive(Clone)]
pub(super) enum Ending {
    /// Nothing ran, so the key is free again.
    Release,
    /// An encoded reply, and the status to keep if there is no room for it.
    Reply(Bytes, StatusCode),
    NotKept(StatusCode),
    Unknown,
}

pub(super) struct Claim<'a> {
    layer: &'a IdempotencyLayer,
    ticket: Ticket,
    /// On the same key in the scope that the reply's cookies move its client to.
    extension: Option<Box<Self>>,
    state: State,
    lease: Option<Lease<'a>>,
}

enum State {
    Open,
    /// The store did not say whether it took the claim, and nothing ran.
    InDoubt,
    Unsaved(Ending),
    Closed,
}

impl<'a> Claim<'a> {
    pub fn new(layer: &'a IdempotencyLayer, identity: &Identity) -> Self {
        let ticket = Ticket::new(identity.id, identity.format_1.id, layer.ttl);
        Self { layer, ticket, extension: None, state: State::Closed, lease: None }
    }

    /// Also takes the key where `repeat` will look for it, if that is elsewhere and free.
    pub async fn extend_to(&mut self, repeat: Identity) {
        if repeat.id == self.ticket.id {
            return;
        }
        let (store, mut other) = (&self.layer.shared.store, Self::new(self.layer, &repeat));
        if let Ok(None) = self.noted(store.claim(other.ticket, repeat.fingerprint).await) {
            (other.state, other.lease) = (State::Open, Some(store.lease(other.ticket)));
            self.extension = Some(Box::new(other));
        }
    }

    /// Takes the key, or returns the answer to give instead of running the request.
    pub async fn take(&mut self, identity: Identity, sent: &Sent) -> Option<Answer> {
        let Shared { store, counts, .. } = &*self.layer.shared;
        let mut found = store.claim(self.ticket, identity.fingerprint).await;
        for _ in 0..MOST_REDIRECTS {
            if !matches!(&found, Ok(Some(record)) if redirects_to(record, &identity)) {
                break;
            }
            self.ticket.id = Identity::after_redirect(self.ticket.id);
            found = store.claim(self.ticket, identity.fingerprint).await;
        }
        match self.noted(found) {
            Ok(None) => {
                self.state = State::Open;
                self.lease = Some(store.lease(self.ticket));
                counts.ran.fetch_add(1, Relaxed);
                None
            }
            Ok(Some(record)) => Some(self.answer_repeat(&identity, sent, record)),
            Err(error) => {
                if error.kind == Failure::InDoubt {
                    self.state = State::InDoubt;
                }
                Some(answers::store_failed(&error))
            }
        }
    }

    fn answer_repeat(&self, identity: &Identity, sent: &Sent, record: Record) -> Answer {
        let counts = &self.layer.shared.counts;
        let mismatch = match record.is_format_1 {
            true => identity.format_1.difference(&record.fingerprint),
            false => identity.difference(&record.fingerprint),
        };
        let outcome = record.outcome.map(Outcome::decode);
        let mismatch = mismatch.filter(|_| {
            let Some(Outcome::Reply(reply)) = &outcome else { return true };
            let first = sent.before(reply.headers(), self.layer);
            first.is_none_or(|first| record.fingerprint != first.fingerprint)
        });
        let (count, answer) = match (mismatch, outcome) {
            (Some(detail), _) => (&counts.mismatched, answers::mismatch(detail)),
            (_, Some(Outcome::Reply(reply))) => (&counts.replayed, answers::replay(*reply)),
            (_, Some(Outcome::NotKept(status))) => (&counts.not_stored, answers::not_kept(status)),
            (_, None) if record.is_leased => (&counts.in_progress, answers::in_progress()),
            (_, None | Some(Outcome::Unknown)) => (&counts.unknown, answers::unknown()),
        };
        count.fetch_add(1, Relaxed);
        answer
    }

    /// Tries once to store the ending, unless the claim has one. [`Self::close`] tries again.
    pub async fn settle(&mut self, ending: Ending) {
        if let Some(other) = &mut self.extension {
            Box::pin(other.settle(ending.clone())).await;
        }
        if matches!(self.state, State::Open) {
            self.state = State::Unsaved(ending);
            self.save().await;
        }
    }

    /// Keeps at whatever the store has not taken yet, for a bounded time.
    pub async fn close(mut self) {
        let other = self.extension.take().map(|other| other.persist());
        tokio::join!(self.persist(), async {
            other?.await;
            Some(())
        });
    }

    async fn persist(mut self) {
        let deadline = Instant::now() + PERSIST_FOR;
        while !matches!(self.state, State::Closed) {
            if Instant::now() >= deadline {
                tracing::warn!(
                    "the key store stayed down, so a key may answer \"outcome unknown\""
                );
                return;
            }
            sleep(PERSIST_PAUSE).await;
            self.save().await;
        }
    }

    async fn save(&mut self) {
        let (store, ticket) = (&self.layer.shared.store, self.ticket);
        let result = match &self.state {
            State::Open | State::Closed => Ok(()),
            State::InDoubt => match store.release(ticket).await {
                // The claim may still be on its way, on a connection that was given up.
                Ok(false) => return self.state = State::Unsaved(Ending::Release),
                result => result.map(drop),
            },
            State::Unsaved(Ending::Release) => store.release(ticket).await.map(drop),
            State::Unsaved(Ending::Unknown) => store.finish(ticket, outcome::unknown()).await,
            State::Unsaved(Ending::NotKept(status)) => {
                store.finish(ticket, outcome::not_kept(*status)).await
            }
            State::Unsaved(Ending::Reply(reply, status)) => {
                match store.finish(ticket, reply.clone()).await {
                    Err(error) if error.kind == Failure::Full => {
                        store.finish(ticket, outcome::not_kept(*status)).await
                    }
                    result => result,
                }
            }
        };
        if self.noted(result).is_ok() {
            (self.state, self.lease) = (State::Closed, None);
        }
    }

    fn noted<T>(&self, result: Result<T, StoreError>) -> Result<T, StoreError> {
        result.inspect_err(|error| self.layer.shared.note_store_error(error))
    }
}

/// Whether the stored reply told this same client to send its request elsewhere, as frameworks do
/// for a missing slash. That request is then a new one, though it carries the same key.
fn redirects_to(record: &Record, identity: &Identity) -> bool {
    let is_other_request = !record.is_format_1
        && identity.is_same_caller(&record.fingerprint)
        && record.fingerprint != identity.fingerprint;
    let outcome = record.outcome.clone().filter(|_| is_other_request).map(Outcome::decode);
    matches!(outcome, Some(Outcome::Reply(reply))
    if matches!(reply.status().as_u16(), 301 | 307 | 308)
        && reply.headers().get(LOCATION).is_some_and(|location| {
            location.as_bytes().ends_with(identity.target.as_bytes())
        }))
}
