//! Plain operations, through `call` and the attribute.

use std::future::poll_fn;
use std::hint::black_box;
use std::sync::LazyLock;
use std::task::Poll;

use backon::{BlockingRetryable, Retryable};
use paceline::Line;

use crate::peers::{BACKOFF, Failed, LOW_RATE, Peers, limited_line, line_at};
use crate::row::{Row, awaiting, blocking, leak};

#[inline]
pub fn work() -> Result<u64, Failed> {
    black_box(Ok(1))
}

pub async fn ready() -> Result<u64, Failed> {
    work()
}

/// Is pending once, so that a timeout must arm its timer.
async fn yielding() -> Result<u64, Failed> {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(work());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

static LINE: LazyLock<Line> = LazyLock::new(Line::default);

#[paceline::retry(line = LINE)]
fn on_line_blocking() -> Result<u64, Failed> {
    work()
}

#[paceline::retry(line = LINE)]
async fn on_line() -> Result<u64, Failed> {
    ready().await
}

#[paceline::retry]
fn alone_blocking() -> Result<u64, Failed> {
    work()
}

#[paceline::retry]
async fn alone() -> Result<u64, Failed> {
    ready().await
}

pub fn rows() -> Vec<Row> {
    let (line, limited, peers) = (leak(Line::default()), leak(limited_line()), leak(Peers::new()));
    let (slow, slow_peers) = (leak(line_at(LOW_RATE)), leak(Peers::at(LOW_RATE)));
    let row = Row::new;
    vec![
        row(
            "call_blocking",
            0.5,
            blocking(|| line.call_blocking(work)),
            blocking(|| peers.call_blocking(work)),
        ),
        row(
            "call",
            0.5,
            awaiting(async || line.call(ready).await),
            awaiting(async || peers.call(ready).await),
        ),
        row(
            "retry(line), sync",
            0.5,
            blocking(on_line_blocking),
            blocking(|| peers.call_blocking(work)),
        ),
        row(
            "retry(line), async",
            0.5,
            awaiting(on_line),
            awaiting(async || peers.call(ready).await),
        ),
        row(
            "retry, sync, beside backon alone",
            0.5,
            blocking(alone_blocking),
            blocking(|| work.retry(BACKOFF).call()),
        ),
        row(
            "retry, async, beside backon alone",
            0.5,
            awaiting(alone),
            awaiting(async || ready.retry(BACKOFF).await),
        ),
        row(
            "call_blocking, rate",
            0.6,
            blocking(|| limited.call_blocking(work)),
            blocking(|| peers.call_blocking_limited(work)),
        ),
        row(
            "call, rate and timeout",
            0.6,
            awaiting(async || limited.call(ready).await),
            awaiting(async || peers.call_limited(ready).await),
        ),
        row(
            "call_blocking, low rate",
            0.6,
            blocking(|| slow.call_blocking(work)),
            blocking(|| slow_peers.call_blocking_limited(work)),
        ),
        row(
            "call, low rate and timeout",
            0.6,
            awaiting(async || slow.call(ready).await),
            awaiting(async || slow_peers.call_limited(ready).await),
        ),
        row(
            "call, low rate and armed timeout",
            1.0,
            awaiting(async || slow.call(yielding).await),
            awaiting(async || slow_peers.call_limited(yielding).await),
        ),
        row(
            "call, rate and armed timeout",
            1.0,
            awaiting(async || limited.call(yielding).await),
            awaiting(async || peers.call_limited(yielding).await),
        ),
    ]
}
