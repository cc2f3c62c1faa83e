//! The HTTP rules of one call: what each attempt sends, what its result means, and whether the
//! request may be sent again. The line's driver does the waiting.

use std::cell::RefCell;
use std::future::poll_fn;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::request::Parts;
use http::{Extensions, HeaderName, HeaderValue, Request, Response, Uri};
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
///
/// It is no `async fn`, which would hold the request twice over in its future.
#[inline]
pub(super) fn send<S, B, R>(
    line: Line,
    provider: Option<Provider>,
    client: S,
    request: Request<B>,
) -> impl Future<Output = Result<Response<ResponseBody<R>>, Error>>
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
    let provider = provider.unwrap_or_else(|| provider_for(&head.uri));
    let wants_key = options.generate_key.unwrap_or_else(|| provider.honours_keys(&head.method));
    let generated_key = (wants_key && !head.headers.contains_key(&IDEMPOTENCY_KEY)).then(new_key);
    if let Some(key) = &generated_key {
        head.headers.insert(&IDEMPOTENCY_KEY, key.clone());
    }

    let line_options = options.for_line(&head, provider);
    let mut exchange = Exchange {
        lane: line_options.key,
        client,
        provider,
        head,
        body: Replay::new(body),
        repeatable: options.repeatable,
        generated_key,
        last: None,
        is_unanswered: false,
        may_have_run: false,
        is_in_doubt: false,
    };
    let marks_unrepeatable = options.mark_unrepeatable;
    async move {
        let finished = drive(&line, &line_options, &mut exchange).await;
        if marks_unrepeatable
            && exchange.is_unrepeatable_for_caller()
            && let Some(Ok(response)) = &mut exchange.last
        {
            response.extensions_mut().insert(Unrepeatable);
        }
        exchange.finish(finished)
    }
}

/// Most requests go where the thread's last one went, which saves a search of every preset.
fn provider_for(uri: &Uri) -> Provider {
    thread_local!(static LAST: RefCell<(String, Provider)> = RefCell::default());
    let Some(authority) = uri.authority() else { return Provider::Generic };
    // Userinfo is a secret, and is not to be kept.
    if authority.as_str().contains('@') {
        return Provider::for_host(authority.host());
    }
    LAST.with_borrow_mut(|(known, provider)| {
        if known != authority.as_str() {
            authority.as_str().clone_into(known);
            *provider = Provider::for_host(authority.host());
        }
        *provider
    })
}

/// Well inside the attempt's own limit, which would turn a real reply into a timeout.
fn failure_patience(line: &Line) -> Duration {
    let settings = line.settings();
    let limits = [settings.attempt_timeout, settings.deadline].into_iter().flatten();
    limits.map(|limit| limit / 4).fold(FAILURE_PATIENCE, Duration::min)
}

/// Drawn from the system's randomness, since a key that collides gets another call's answer.
fn new_key() -> HeaderValue {
    HeaderValue::from_str(Uuid::new_v4().hyphenated().encode_lower(&mut Uuid::encode_buffer()))
        .expect("a UUID is ASCII")
}

type Answer<R> = Result<Response<ResponseBody<R>>, (ErrorKind, BoxError)>;

struct Exchange<S, B, R: Body> {
    lane: u64,
    client: S,
    provider: Provider,
    head: Parts,
    body: Replay<B>,
    repeatable: Option<bool>,
    generated_key: Option<HeaderValue>,
    /// The latest attempt's result, unless nothing was sent or that attempt timed out.
    last: Option<Answer<R>>,
    /// The latest attempt was handed to the client and has no verdict, as after a timeout.
    is_unanswered: bool,
    /// Whether any attempt that has ended may have run.
    may_have_run: bool,
    /// The same, leaving out an attempt that the server plainly rejected.
    is_in_doubt: bool,
}

impl<S, B, R> Operation for Exchange<S, B, R>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>, Error: Into<BoxError>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    R: Body<Data = Bytes> + Unpin,
{
    async fn attempt(&mut self, line: &Line, verdict: &mut Verdict) {
        self.last = None;
        self.is_in_doubt |= self.is_unanswered;
        self.may_have_run |= std::mem::take(&mut self.is_unanswered);
        if let Err(error) = poll_fn(|cx| self.client.poll_ready(cx)).await {
            // By tower's contract, a service that fails to get ready is of no further use.
            *verdict = Verdict::new(Class::Permanent).never_ran();
            self.last = Some(Err((ErrorKind::Connect, error.into())));
            return;
        }

        self.is_unanswered = true;
        let failure = {
            match self
                .client
                .call(Request::from_parts(self.head.clone(), self.body.next_body()))
                .await
            {
                Ok(response) => {
                    self.last = Some(Ok(response.map(ResponseBody::new)));
                    None
                }
                Err(error) => Some(error.into()),
            }
        };
        match failure {
            None => self.read(line, verdict).await,
            Some(error) => *verdict = self.sort(error),
        }
        self.is_unanswered = false;
        self.may_have_run |= verdict.may_have_run;
        self.is_in_doubt |= verdict.may_have_run && !self.is_rejected(verdict);

        if verdict.class.is_failure() {
            if let Some(error) = self.body.take_failure() {
                // The caller's body broke, so the failure says nothing about the server.
                verdict.class = Class::Permanent;
                self.last =
                    self.last.take().map(|last| last.or(Err((ErrorKind::RequestBody, error))));
            } else if verdict.may_have_run && self.unread_body_decides() {
                let _ = Box::pin(timeout(failure_patience(line), self.body.record_rest())).await;
            }
        }
    }

    fn discard(&mut self) {
        self.last = None;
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

impl<S, B, R: Body<Data = Bytes> + Unpin> Exchange<S, B, R> {
    /// Judges the latest response.
    async fn read(&mut self, line: &Line, verdict: &mut Verdict) {
        let Some(Ok(response)) = &mut self.last else { return };
        let status = response.status();
        let patience =
            || if status.is_success() { SUCCESS_PATIENCE } else { failure_patience(line) };
        // Peeking is boxed to keep its timer out of every healthy call's future.
        let start = match self.provider.peek(self.head.uri.path(), status, response.headers()) {
            Peek::Nothing => Bytes::new(),
            Peek::Body => Box::pin(response.body_mut().peek(patience(), |_| false)).await,
            Peek::FirstEvent => {
                Box::pin(response.body_mut().peek(patience(), has_first_event)).await
            }
        };

        let keyed = self.head.headers.contains_key(&IDEMPOTENCY_KEY);
        let reply = Reply { status, headers: response.headers(), body: &start, keyed };
        let reading = self.provider.read(&reply, SystemTime::now);
        *verdict = reading.verdict;
        verdict.wait = verdict.wait.or(reading.least_wait);
        if verdict.class == Class::Success && response.body().is_broken() {
            verdict.class = Class::Transient;
        }
        if let Some(inner) = response.extensions().get::<Outcome>() {
            // Another line further in owns the retries.
            verdict.may_have_run |= inner.may_have_run;
            self.is_in_doubt |= inner.is_unknown;
            verdict.is_final |= inner.gave_up.is_some();
        }
        // A reply that may be retried is kept through the wait, where a slot would block the retry.
        if matches!(verdict.class, Class::Success | Class::Permanent) {
            response.body_mut().occupy(|| line.occupy(self.lane));
        }
    }

    fn sort(&mut self, error: BoxError) -> Verdict {
        let (kind, verdict) = transport::sort(&*error, &self.head.uri, self.body.upload_began());
        self.last = Some(Err((kind, error)));
        verdict
    }

    /// A final 4xx is the server's own word on what became of this attempt.
    fn is_rejected(&self, verdict: &Verdict) -> bool {
        verdict.class == Class::Permanent
            && matches!(&self.last, Some(Ok(response)) if response.status().is_client_error())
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

    #[inline]
    fn finish(&mut self, finished: Finished) -> Result<Response<ResponseBody<R>>, Error> {
        let Finished { mut gave_up, attempts, waited } = finished;
        let may_have_run = self.may_have_run || self.is_unanswered;
        if let Some(gave_up) = &mut gave_up {
            gave_up.may_have_run = may_have_run;
        }
        let is_unknown = gave_up.is_some() && (self.is_in_doubt || self.is_unanswered);
        let generated_key = self.generated_key.take();
        let is_plain =
            attempts == 1 && waited.is_zero() && gave_up.is_none() && generated_key.is_none();
        let outcome =
            Outcome { attempts, waited, gave_up, may_have_run, is_unknown, generated_key };
        match self.last.take() {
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
