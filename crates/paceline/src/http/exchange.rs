//! The HTTP rules of one call: what each attempt sends, what its result means, and whether the
//! request may be sent again. The line's driver does the waiting.

use std::future::poll_fn;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, HeaderName, HeaderValue, Request, Response};
use http_body::Body;
use paceline_core::{Class, Verdict};
use paceline_http::{Peek, Reply, has_first_event};
use tokio::time::timeout;
use tower_service::Service;
use uuid::Uuid;

use super::replay::Replay;
use super::{BoxError, Error, ErrorKind, Outcome, Provider, Unrepeatable};
use super::{RequestBody, RequestOptions, ResponseBody, transport};
use crate::Line;
use crate::driver::{Finished, Operation, drive};

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// How long a failed attempt waits for a body that decides what to do next. An error's body is
/// sent with its head, so this leaves room for a lost packet or two.
const FAILURE_PATIENCE: Duration = Duration::from_secs(2);

/// How long a 2xx is held back to see whether it hides an error. A model can take this long to
/// start, and a client that hears nothing for much longer may give up.
const SUCCESS_PATIENCE: Duration = Duration::from_secs(30);

/// Sends one request through the line, by any client.
pub(super) async fn send<S, B, R>(
    line: Line,
    provider: Option<Provider>,
    client: S,
    request: Request<B>,
) -> Result<Response<ResponseBody<R>>, Error>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Error: Into<BoxError>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Unpin,
{
    let (mut head, body) = request.into_parts();
    let options = head.extensions.remove::<RequestOptions>().unwrap_or_default();
    if head.extensions.is_empty() {
        // An emptied map would still be allocated anew for each attempt.
        head.extensions = Extensions::new();
    }
    let provider = provider.unwrap_or_else(|| Provider::for_host(head.uri.host().unwrap_or("")));
    let wants_key = options.generate_key.unwrap_or_else(|| provider.honours_keys(&head.method));
    let generated_key = (wants_key && !head.headers.contains_key(&IDEMPOTENCY_KEY)).then(new_key);
    if let Some(key) = &generated_key {
        head.headers.insert(&IDEMPOTENCY_KEY, key.clone());
    }

    let line_options = options.for_line(&head, provider);
    let mut exchange = Exchange {
        line: &line,
        lane: line_options.key,
        client,
        provider,
        head,
        body: Replay::new(body),
        repeatable: options.repeatable,
        generated_key,
        is_unanswered: false,
        may_have_run: false,
        is_in_doubt: false,
    };
    let finished = drive(&line, line_options, &mut exchange).await;
    let is_marked = options.mark_unrepeatable && exchange.is_unrepeatable_for_caller();
    let mut response = exchange.finish(finished)?;
    if is_marked {
        response.extensions_mut().insert(Unrepeatable);
    }
    Ok(response)
}

/// Drawn from the system's randomness, since a key that collides gets another call's answer.
fn new_key() -> HeaderValue {
    HeaderValue::from_str(Uuid::new_v4().hyphenated().encode_lower(&mut Uuid::encode_buffer()))
        .expect("a UUID is ASCII")
}

struct Exchange<'a, S, B> {
    line: &'a Line,
    lane: u64,
    client: S,
    provider: Provider,
    head: Parts,
    body: Replay<B>,
    repeatable: Option<bool>,
    generated_key: Option<HeaderValue>,
    /// The latest attempt was handed to the client and has no verdict, as after a timeout.
    is_unanswered: bool,
    /// Whether any attempt that has ended may have run.
    may_have_run: bool,
    /// The same, leaving out an attempt that the server plainly rejected.
    is_in_doubt: bool,
}

struct Attempt<R: Body> {
    result: Result<Response<ResponseBody<R>>, (ErrorKind, BoxError)>,
    verdict: Verdict,
}

impl<R: Body> Attempt<R> {
    fn failed(kind: ErrorKind, error: BoxError, verdict: Verdict) -> Self {
        Self { result: Err((kind, error)), verdict }
    }

    /// A final 4xx is the server's own word on what became of this attempt.
    fn is_rejected(&self) -> bool {
        self.verdict.class == Class::Permanent
            && self.result.as_ref().is_ok_and(|response| response.status().is_client_error())
    }
}

impl<S, B, R> Operation for Exchange<'_, S, B>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Error: Into<BoxError>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Unpin,
{
    type Output = Attempt<R>;

    async fn attempt(&mut self, _: u32) -> Attempt<R> {
        self.is_in_doubt |= self.is_unanswered;
        self.may_have_run |= std::mem::take(&mut self.is_unanswered);
        if let Err(error) = poll_fn(|cx| self.client.poll_ready(cx)).await {
            // By tower's contract, a service that fails to get ready is of no further use.
            let verdict = Verdict::new(Class::Permanent).never_ran();
            return Attempt::failed(ErrorKind::Connect, error.into(), verdict);
        }

        self.is_unanswered = true;
        let request = Request::from_parts(self.head.clone(), self.body.next_body());
        let result = self.client.call(request).await.map_err(Into::into);
        let mut attempt = match result {
            Ok(response) => self.read(response).await,
            Err(error) => self.sort(error),
        };
        self.is_unanswered = false;
        self.may_have_run |= attempt.verdict.may_have_run;
        self.is_in_doubt |= attempt.verdict.may_have_run && !attempt.is_rejected();

        if attempt.verdict.class.is_failure() {
            if let Some(error) = self.body.take_failure() {
                // The caller's body broke, so the failure says nothing about the server.
                attempt.verdict.class = Class::Permanent;
                attempt.result = attempt.result.or(Err((ErrorKind::RequestBody, error)));
            } else if attempt.verdict.may_have_run && self.unread_body_decides() {
                let _ = Box::pin(timeout(self.failure_patience(), self.body.record_rest())).await;
            }
        }
        attempt
    }

    fn judge(&mut self, attempt: &Attempt<R>) -> Verdict {
        attempt.verdict
    }

    fn is_repeatable(&mut self) -> bool {
        // An attempt can time out before the client is ready for it.
        let never_left = !self.may_have_run && !self.is_unanswered;
        never_left || self.body.inspect(|body| self.is_repeatable_with(body))
    }

    fn can_resend(&mut self) -> bool {
        self.body.hold_for_resend()
    }
}

impl<S, B> Exchange<'_, S, B> {
    async fn read<R>(&mut self, response: Response<R>) -> Attempt<R>
    where
        R: Body<Data = Bytes> + Unpin,
    {
        let (head, body) = response.into_parts();
        let mut body = ResponseBody::new(body);
        let patience =
            if head.status.is_success() { SUCCESS_PATIENCE } else { self.failure_patience() };
        // Peeking is boxed to keep its timer out of every healthy call's future.
        let start = match self.provider.peek(self.head.uri.path(), head.status, &head.headers) {
            Peek::Nothing => Bytes::new(),
            Peek::Body => Box::pin(body.peek(patience, |_| false)).await,
            Peek::FirstEvent => Box::pin(body.peek(patience, has_first_event)).await,
        };

        let keyed = self.head.headers.contains_key(&IDEMPOTENCY_KEY);
        let reply = Reply { status: head.status, headers: &head.headers, body: &start, keyed };
        let reading = self.provider.read(&reply, SystemTime::now);
        let mut verdict = reading.verdict;
        verdict.wait = verdict.wait.or(reading.least_wait);
        if verdict.class == Class::Success && body.is_broken() {
            verdict.class = Class::Transient;
        }
        if let Some(inner) = head.extensions.get::<Outcome>() {
            // Another line further in owns the retries.
            verdict.may_have_run |= inner.may_have_run;
            self.is_in_doubt |= inner.is_unknown;
            verdict.is_final |= inner.gave_up.is_some();
        }
        // A reply that may be retried is kept through the wait, where a slot would block the retry.
        if matches!(verdict.class, Class::Success | Class::Permanent) {
            body.occupy(|| self.line.occupy(self.lane));
        }
        Attempt { result: Ok(Response::from_parts(head, body)), verdict }
    }

    fn sort<R: Body>(&self, error: BoxError) -> Attempt<R> {
        let (kind, verdict) = transport::sort(&*error, &self.head.uri, self.body.upload_began());
        Attempt::failed(kind, error, verdict)
    }

    fn is_repeatable_with(&self, body: Option<&[u8]>) -> bool {
        let Parts { method, uri, headers, .. } = &self.head;
        self.repeatable.unwrap_or_else(|| self.provider.is_repeatable(method, uri, headers, body))
    }

    /// A generated key covers our own retries only, since the caller's would get a new one.
    fn is_unrepeatable_for_caller(&self) -> bool {
        self.may_have_run
            && (self.generated_key.is_some()
                || !self.body.inspect(|body| self.is_repeatable_with(body)))
    }

    /// Whether the server answered before reading a body that the provider needs to see, as it
    /// does to tell stateless inference from a call that stores something.
    fn unread_body_decides(&self) -> bool {
        self.provider != Provider::Generic
            && self.repeatable.is_none()
            && self.body.is_open()
            && !self.is_repeatable_with(None)
    }

    /// Well inside the attempt's own limit, which would turn a real reply into a timeout.
    fn failure_patience(&self) -> Duration {
        let settings = self.line.settings();
        let limits = [settings.attempt_timeout, settings.deadline].into_iter().flatten();
        limits.map(|limit| limit / 4).fold(FAILURE_PATIENCE, Duration::min)
    }

    fn finish<R: Body>(
        self,
        finished: Finished<Attempt<R>>,
    ) -> Result<Response<ResponseBody<R>>, Error> {
        let Finished { last, mut gave_up, attempts, waited } = finished;
        let may_have_run = self.may_have_run || self.is_unanswered;
        if let Some(gave_up) = &mut gave_up {
            gave_up.may_have_run = may_have_run;
        }
        let is_unknown = gave_up.is_some() && (self.is_in_doubt || self.is_unanswered);
        let generated_key = self.generated_key;
        let is_plain =
            attempts == 1 && waited.is_zero() && gave_up.is_none() && generated_key.is_none();
        let outcome =
            Outcome { attempts, waited, gave_up, may_have_run, is_unknown, generated_key };
        match last.map(|attempt| attempt.result) {
            Some(Ok(mut response)) => {
                self.body.detach();
                if !is_plain {
                    response.extensions_mut().insert(outcome);
                }
                Ok(response)
            }
            Some(Err((kind, source))) => Err(Error::new(kind, outcome, Some(source))),
            None if attempts == 0 => Err(Error::new(ErrorKind::Refused, outcome, None)),
            None => Err(Error::new(ErrorKind::TimedOut, outcome, None)),
        }
    }
}
