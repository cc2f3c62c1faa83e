//! The HTTP rules of one call: what it asks of the line, what each result means, and whether the
//! request may be sent again. A driver does the sending and the waiting.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, StatusCode};
use paceline_core::{CallOptions, Class, GaveUp, Verdict};

use crate::route::narrowed;
use crate::{
    Estimate, Head, Outcome, Provider, RefusalStatuses, Repetition, Reply, RequestOptions, hidden,
    priority,
};

/// A request, as its client holds it.
pub trait Request {
    /// All but the body.
    fn head(&self) -> Head<'_>;

    /// Shows the body's data, or `None` unless all of it is at hand.
    fn inspect_body<T>(&self, look: impl FnOnce(Option<&[u8]>) -> T) -> T;
}

/// A response, as far as it has been read.
#[derive(Clone, Copy)]
pub struct Response<'a> {
    /// Its status.
    pub status: StatusCode,
    /// Its headers.
    pub headers: &'a HeaderMap,
    /// As much of its body as [`Provider::peek`] asked for.
    pub body: &'a [u8],
    /// Reading that ran into an error.
    pub is_broken: bool,
    /// The server has no more of the body to send.
    pub has_arrived: bool,
    /// The statuses that the user says are refusals.
    pub refusals: &'a RefusalStatuses,
    /// Some other URL answered, after this one had taken the request.
    pub was_redirected: bool,
    /// What a line further in made of the call.
    pub inner: Option<&'a Outcome>,
}

/// What is known of one call between its attempts.
#[derive(Debug, Default)]
pub struct Exchange {
    provider: Provider,
    repeatable: Option<bool>,
    marks_unrepeatable: bool,
    /// What the body showed when its cost was estimated, which saves a second pass.
    body_shows: Option<Repetition>,
    generated_key: Option<HeaderValue>,
    /// The latest attempt was handed to the client and has no verdict, as after a timeout.
    is_unanswered: bool,
    /// Whether any attempt that has ended may have run.
    may_have_run: bool,
    /// The same, leaving out an attempt that the server plainly rejected.
    is_in_doubt: bool,
}

impl Exchange {
    /// Begins a call, and says what it asks of the line. Without a provider, its host decides.
    /// `new_key` makes an `Idempotency-Key`, if the request is to be [given one](Self::generated_key).
    pub fn plan(
        head: Head<'_>,
        provider: Option<Provider>,
        asked: &RequestOptions,
        new_key: impl FnOnce() -> HeaderValue,
    ) -> (Self, CallOptions) {
        let provider = provider.unwrap_or_else(|| head.provider());
        let wants_key =
            asked.generate_key.unwrap_or_else(|| provider.honours_keys(head.method, head.path));
        let exchange = Self {
            provider,
            repeatable: asked.repeatable,
            marks_unrepeatable: asked.mark_unrepeatable,
            generated_key: (wants_key && !is_keyed(head)).then(new_key),
            ..Self::default()
        };
        let priority = asked.priority.or_else(|| priority(head.headers));
        let (key, route) = head.key_and_route(provider);
        let options = CallOptions {
            key,
            route,
            is_key_wide: !provider.preset().resources.is_empty(),
            priority: priority.unwrap_or(CallOptions::DEFAULT_PRIORITY),
            cost: asked.cost.unwrap_or(1),
            cost_is_declared: asked.cost.is_some(),
            max_attempts: None,
            max_wait: asked.max_wait,
            max_elapsed: asked.max_elapsed,
            deadline: asked.deadline,
            attempt_timeout: asked.attempt_timeout,
        };
        (exchange, options)
    }

    /// The preset that reads this call.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// The `Idempotency-Key` to add to the request.
    pub fn generated_key(&self) -> Option<&HeaderValue> {
        self.generated_key.as_ref()
    }

    /// Whether the body should be read for an [`estimate`](Self::estimate) before the call queues.
    pub fn counts_tokens(&self, head: Head<'_>) -> bool {
        self.body_reader().counts_tokens(head.method, head.path)
    }

    /// Reads the start of a body of `length`, and gives the call its model's key.
    pub fn estimate(
        &mut self,
        path: &str,
        (start, length): (&[u8], Option<u64>),
        options: &mut CallOptions,
    ) -> Option<Estimate> {
        let estimate = self.body_reader().estimate(path, start, length)?;
        if self.provider == Provider::Generic {
            // Nothing says that this server limits by model, but a model can fail alone anywhere.
            options.route = narrowed(options.route, estimate.model);
            return None;
        }
        options.key ^= estimate.model;
        options.is_key_wide = true;
        self.body_shows = Some(estimate.repetition).filter(|&it| it != Repetition::Unknown);
        Some(estimate)
    }

    fn body_reader(&self) -> Provider {
        if self.provider == Provider::Generic { Provider::OpenAi } else { self.provider }
    }

    /// An attempt is being handed to the client.
    pub fn on_send(&mut self) {
        self.is_in_doubt |= self.is_unanswered;
        self.may_have_run |= std::mem::replace(&mut self.is_unanswered, true);
    }

    /// Judges the attempt's response.
    pub fn on_response(
        &mut self,
        head: Head<'_>,
        response: Response<'_>,
        now: impl Fn() -> SystemTime,
    ) -> Verdict {
        let Response { status, headers, body, .. } = response;
        let keyed = status == StatusCode::CONFLICT && is_keyed(head);
        let mut reply = Reply { status, headers, body, keyed };
        if !response.has_arrived && status.is_success() && hidden::is_blank(self.provider, &reply) {
            // The answer may still follow.
            reply.body = &[];
        }
        let mut verdict = self.provider.read_with(&reply, response.refusals, now).to_act_on();
        if verdict.class == Class::Success && response.is_broken {
            verdict.class = Class::Transient;
        }
        verdict.may_have_run |= response.was_redirected;
        if let Some(inner) = response.inner {
            // That line owns the retries.
            verdict.may_have_run |= inner.may_have_run;
            verdict.is_final |= inner.gave_up.is_some();
            self.is_in_doubt |= inner.is_unknown;
        }
        // A final 4xx is the server's own word on what became of this attempt.
        let is_rejected = verdict.class == Class::Permanent && status.is_client_error();
        self.on_end(verdict.may_have_run, is_rejected);
        verdict
    }

    /// The attempt ended without a response.
    pub fn on_error(&mut self, verdict: &Verdict) {
        self.on_end(verdict.may_have_run, false);
    }

    fn on_end(&mut self, may_have_run: bool, is_rejected: bool) {
        self.is_unanswered = false;
        self.may_have_run |= may_have_run;
        self.is_in_doubt |= may_have_run && !is_rejected;
    }

    /// Whether the request may be sent again after this verdict.
    pub fn may_repeat(&self, request: &impl Request, verdict: &Verdict) -> bool {
        // An attempt can time out before the client is ready for it.
        !verdict.may_have_run
            || !self.may_have_run()
            || self.repetition(request) == Repetition::Safe
    }

    /// Whether its caller can safely repeat it, as far as is known without reading its body.
    pub fn is_safe_for_caller(&self, head: Head<'_>) -> bool {
        self.body_shows == Some(Repetition::Safe)
            || (self.generated_key.is_none()
                && self.repetition_with(head, None) == Repetition::Safe)
    }

    /// Whether only the body can tell if it may be repeated, as it tells stateless inference from a
    /// call that stores something.
    pub fn needs_body(&self, head: Head<'_>) -> bool {
        self.provider != Provider::Generic
            && self.repetition_with(head, None) == Repetition::Unknown
    }

    /// The account of a call that has ended, unless it simply went through.
    pub fn outcome(
        &mut self,
        request: &impl Request,
        (attempts, waited): (u32, Duration),
        mut gave_up: Option<GaveUp>,
    ) -> Option<Outcome> {
        let may_have_run = self.may_have_run();
        // A generated key covers our own retries only, since the caller's would get a new one.
        let is_unrepeatable = (self.marks_unrepeatable || gave_up.is_some())
            && may_have_run
            && (self.generated_key.is_some() || self.repetition(request) == Repetition::Harmful);
        gave_up.iter_mut().for_each(|gave_up| gave_up.may_have_run = may_have_run);
        let is_plain = (attempts, waited, gave_up) == (1, Duration::ZERO, None)
            && self.generated_key.is_none()
            && !is_unrepeatable;
        (!is_plain).then(|| Outcome {
            attempts,
            waited,
            gave_up,
            may_have_run,
            is_unknown: gave_up.is_some() && (self.is_in_doubt || self.is_unanswered),
            is_unrepeatable,
            generated_key: self.generated_key.take(),
        })
    }

    fn may_have_run(&self) -> bool {
        self.may_have_run || self.is_unanswered
    }

    fn repetition(&self, request: &impl Request) -> Repetition {
        match self.body_shows {
            None => request.inspect_body(|body| self.repetition_with(request.head(), body)),
            Some(Repetition::Safe) if self.repeatable.is_none() => Repetition::Safe,
            Some(shown) => match self.repetition_with(request.head(), None) {
                Repetition::Unknown => shown,
                known => known,
            },
        }
    }

    fn repetition_with(&self, head: Head<'_>, body: Option<&[u8]>) -> Repetition {
        match self.repeatable {
            Some(true) => Repetition::Safe,
            Some(false) => Repetition::Harmful,
            None => self.provider.repetition(head.method, head.path, head.headers, body),
        }
    }
}

fn is_keyed(head: Head<'_>) -> bool {
    head.headers.contains_key("idempotency-key")
}
