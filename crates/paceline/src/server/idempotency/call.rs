//! Runs a keyed request in a task of its own, which finishes whether or not the client stays.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{Response, StatusCode};
use http_body::{Body, Frame};
use paceline_core::Class;
use paceline_http::{Provider, Reply, says_not_run};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::answers::{self, Answer};
use super::body::{BoxError, IdempotencyBody, Piece, Recording, Whole};
use super::claim::{Claim, Ending};
use super::identity::Identity;
use super::jar::Sent;
use super::{IdempotencyLayer, outcome};
use crate::server::NotRun;

/// How long a reply of unknown length is held back in the hope of storing it first.
const STREAM_PATIENCE: Duration = Duration::from_millis(250);
/// The same for a declared length, which says that the reply is ready and only has to arrive.
const LENGTH_PATIENCE: Duration = Duration::from_secs(5);
/// How long a call goes on without its client. A model may think for ten minutes.
const ORPHAN_LIMIT: Duration = Duration::from_secs(30 * 60);
/// How many frames a client may fall behind while they are recorded, and so bounded in size.
const BACKLOG: usize = 1_024;

/// The caller's end of a call.
pub(super) struct Waiter {
    head: oneshot::Receiver<Response<Option<Whole>>>,
    pieces: mpsc::Receiver<Piece>,
}

/// The call's end. A response without a body is followed by pieces.
pub(super) struct Client {
    head: Option<oneshot::Sender<Response<Option<Whole>>>>,
    pieces: mpsc::Sender<Piece>,
}

pub(super) fn channel() -> (Client, Waiter) {
    let (head, pieces) = (oneshot::channel(), mpsc::channel(BACKLOG));
    (Client { head: Some(head.0), pieces: pieces.0 }, Waiter { head: head.1, pieces: pieces.1 })
}

impl Waiter {
    pub async fn response<R>(self) -> Response<IdempotencyBody<R>> {
        let response = self.head.await.unwrap_or_else(|_| answers::unknown().map(Some));
        response.map(|whole| match whole {
            Some(whole) => IdempotencyBody::held(whole),
            None => IdempotencyBody::relayed(self.pieces),
        })
    }
}

impl Client {
    fn answer(&mut self, answer: Answer) {
        self.send_head(answer.map(Some));
    }

    fn send_head(&mut self, response: Response<Option<Whole>>) {
        if let Some(head) = self.head.take() {
            let _ = head.send(response);
        }
    }

    async fn send(&self, piece: Piece) {
        let _ = self.pieces.send(piece).await;
    }

    async fn caught_up(&self) {
        let _ = self.pieces.reserve_many(BACKLOG).await;
    }
}

/// `call` is polled only once the key is claimed, and yields `None` if the service failed.
pub(super) async fn run<R>(
    layer: &IdempotencyLayer,
    identity: Identity,
    sent: Sent,
    call: impl Future<Output = Option<Response<R>>>,
    mut client: Client,
) where
    R: Body<Data = Bytes, Error: Into<BoxError>>,
{
    let mut claim = Claim::new(layer, &identity);
    if let Some(answer) = claim.take(identity, &sent).await {
        drop(call);
        client.answer(answer);
        return claim.close().await;
    }
    let pieces = client.pieces.clone();
    let relayed = catch_panic(async {
        let Some(response) = call.await else { return Err("the service failed".into()) };
        relay(layer, response, sent, &mut claim, &mut client).await
    });
    let result = tokio::select! {
        biased;
        result = relayed => result,
        () = async { pieces.closed().await; sleep(ORPHAN_LIMIT).await } => {
            Err("the client left long ago".into())
        }
    };
    match result {
        Ok(()) => tokio::join!(client.send(None), claim.close()),
        Err(error) => {
            claim.settle(Ending::Unknown).await;
            if client.head.is_some() {
                layer.shared.counts.unknown.fetch_add(1, Relaxed);
                client.answer(answers::unknown());
            }
            tokio::join!(client.send(Some(Err(error))), claim.close())
        }
    };
}

/// How far a reply got before the client had to be answered.
enum Start {
    Complete,
    Slow,
    /// It cannot be stored. The frame that showed this is not in the recording.
    Unstorable(Option<Frame<Bytes>>),
    Cut(BoxError),
}

async fn relay<R>(
    layer: &IdempotencyLayer,
    response: Response<R>,
    sent: Sent,
    claim: &mut Claim<'_>,
    client: &mut Client,
) -> Result<(), BoxError>
where
    R: Body<Data = Bytes, Error: Into<BoxError>>,
{
    let (mut head, body) = response.into_parts();
    let mut body = pin!(body);
    let mut recording = Recording::new(layer.max_reply_size, &layer.shared.reply_memory);
    let status = head.status;
    let is_storable =
        !status.is_informational() && body.size_hint().lower() <= layer.max_reply_size as u64;
    let start = if is_storable {
        let patience = patience(&head, &*body);
        timeout(patience, gather(body.as_mut(), &mut recording)).await.unwrap_or(Start::Slow)
    } else {
        Start::Unstorable(None)
    };

    let is_refusal = ran_nothing(&head, recording.data());
    if is_refusal {
        claim.settle(Ending::Release).await;
    } else {
        answers::mark_final(status, &mut head.headers);
        if let Some(repeat) = sent.after(&head.headers, layer) {
            claim.extend_to(repeat).await;
        }
    }
    drop(sent);
    let (is_recording, unrecorded) = match start {
        Start::Complete => {
            let whole = recording.into_whole();
            let reply = outcome::reply(status, head.headers.clone(), &whole);
            claim.settle(Ending::Reply(reply, status)).await;
            client.answer(Response::from_parts(head, whole));
            return Ok(());
        }
        Start::Cut(error) => {
            if is_refusal {
                client.send_head(Response::from_parts(head, None));
            }
            return Err(error);
        }
        Start::Slow => (!is_refusal, None),
        Start::Unstorable(frame) => {
            claim.settle(Ending::NotKept(status)).await;
            (false, frame)
        }
    };

    let headers = head.headers.clone();
    client.send_head(Response::from_parts(head, None));
    let mut gathered = recording.copy();
    for frame in std::iter::from_fn(|| gathered.next_frame()).chain(unrecorded) {
        client.send(Some(Ok(frame))).await;
    }
    let mut recording = is_recording.then_some(recording);
    while let Some(frame) = next_frame(body.as_mut()).await? {
        if recording.as_mut().is_some_and(|recording| recording.push(&frame).is_err()) {
            recording = None;
            claim.settle(Ending::NotKept(status)).await;
        }
        if recording.is_none() {
            client.caught_up().await;
        }
        client.send(Some(Ok(frame))).await;
    }
    if let Some(recording) = recording {
        let reply = outcome::reply(status, headers, &recording.into_whole());
        claim.settle(Ending::Reply(reply, status)).await;
    }
    Ok(())
}

/// How long the reply may be held back. Events flow at once.
fn patience(head: &Parts, body: &impl Body) -> Duration {
    const EVENTS: &[u8] = b"text/event-stream";
    let media_type =
        head.headers.get(CONTENT_TYPE).and_then(|it| it.as_bytes().get(..EVENTS.len()));
    if media_type.is_some_and(|it| it.eq_ignore_ascii_case(EVENTS)) {
        Duration::ZERO
    } else if body.size_hint().exact().is_some() || head.headers.contains_key(CONTENT_LENGTH) {
        LENGTH_PATIENCE
    } else {
        STREAM_PATIENCE
    }
}

async fn gather<R>(mut body: Pin<&mut R>, recording: &mut Recording) -> Start
where
    R: Body<Data = Bytes, Error: Into<BoxError>>,
{
    loop {
        match next_frame(body.as_mut()).await {
            Ok(Some(frame)) if recording.push(&frame).is_ok() => {}
            Ok(Some(frame)) => return Start::Unstorable(Some(frame)),
            Ok(None) => return Start::Complete,
            Err(error) => return Start::Cut(error),
        }
    }
}

pub(super) async fn next_frame<B>(mut body: Pin<&mut B>) -> Result<Option<Frame<Bytes>>, BoxError>
where
    B: Body<Data = Bytes, Error: Into<BoxError>>,
{
    // A body that is always ready must not keep timers and other tasks from running.
    tokio::task::coop::consume_budget().await;
    poll_fn(|cx| body.as_mut().poll_frame(cx).map_err(Into::into)).await.transpose()
}

fn ran_nothing(head: &Parts, body: &[u8]) -> bool {
    // To a payment API, 402 is a charge that was tried and declined: a result like any other.
    let may_be_refusal = head.status.as_u16() >= 400 && head.status != StatusCode::PAYMENT_REQUIRED;
    // A 401 was not applied (RFC 9110, 15.5.2). Stored, it would block the key's rightful owner.
    head.extensions.get::<NotRun>().is_some()
        || says_not_run(&head.headers)
        || head.status == StatusCode::UNAUTHORIZED
        || may_be_refusal && reads_as_refusal(head, body)
}

fn reads_as_refusal(head: &Parts, body: &[u8]) -> bool {
    let reply = Reply { status: head.status, headers: &head.headers, body, keyed: true };
    let verdict = Provider::Generic.read(&reply, SystemTime::now).verdict;
    // A service with keys of its own says that an earlier request is still running. Stored, that
    // would hide its result. A bare 409 can be any conflict.
    let is_still_running = head.status == StatusCode::CONFLICT
        && verdict.class == Class::Transient
        && (verdict.wait.is_some() || !body.is_empty());
    is_still_running || !verdict.may_have_run
}

async fn catch_panic(future: impl Future<Output = Result<(), BoxError>>) -> Result<(), BoxError> {
    let mut future = pin!(future);
    poll_fn(|cx| {
        catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(cx)))
            .unwrap_or_else(|_| Poll::Ready(Err("the service panicked".into())))
    })
    .await
}
