//! Follows one call to its end, which may be that its caller leaves.

use std::sync::Arc;

use http::Request;
use paceline::http::Outcome;

use super::outcomes::Identity;
use super::patience::Caller;
use super::{Failure, Route};
use crate::forward::Upload;
use crate::serve::Watch;

/// If it is dropped before [`end`](Self::end), its caller has left.
pub struct Call<'a> {
    route: &'a Route,
    caller: Caller,
    identity: Option<Identity>,
    watch: Option<Arc<Watch>>,
    has_ended: bool,
}

impl<'a> Call<'a> {
    pub fn begin(route: &'a Route, request: &Request<Upload>) -> Self {
        let (caller, identity) = (Caller::of(request.headers()), route.outcomes.begin(request));
        Self { route, caller, identity, watch: Watch::current(), has_ended: false }
    }

    pub fn caller(&self) -> Caller {
        self.caller
    }

    pub fn end(&mut self, failure: Option<Failure>, outcome: Option<&Outcome>) {
        self.has_ended = true;
        self.route.patience.note_answer(self.caller, failure.is_none(), outcome);
        self.route.outcomes.end(self.identity.take(), failure);
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        if self.has_ended {
            return;
        }
        let was_sent = self.watch.as_ref().is_some_and(|watch| watch.is_unanswered());
        let failure = if was_sent { Failure::LeftRunning } else { Failure::LeftWaiting };
        self.route.patience.note_departure(self.caller);
        self.route.outcomes.end(self.identity.take(), Some(failure));
    }
}
