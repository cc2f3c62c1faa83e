//! Plain operations, through `call` and the attribute.

use std::hint::black_box;
use std::sync::LazyLock;

use backon::Retryable;
use paceline::Line;

use crate::peers::{BACKOFF, Failed, Peers};
use crate::row::{Row, Target, awaiting, blocking, leak};

#[inline]
pub fn work() -> Result<u64, Failed> {
    black_box(Ok(1))
}

pub async fn ready() -> Result<u64, Failed> {
    work()
}

static LINE: LazyLock<Line> = LazyLock::new(Line::default);

#[paceline::retry(line = LINE)]
async fn on_line() -> Result<u64, Failed> {
    ready().await
}

#[paceline::retry]
async fn alone() -> Result<u64, Failed> {
    ready().await
}

pub fn rows() -> Vec<Row> {
    let (line, peers) = (leak(Line::default()), leak(Peers::new()));
    let row = |name, ours, theirs| Row::new(name, Target::Ratio(0.5), ours, theirs);
    let stack = || awaiting(async || peers.call(ready).await);
    vec![
        row("call", awaiting(async || line.call(ready).await), stack()),
        row(
            "call_blocking",
            blocking(|| line.call_blocking(work)),
            blocking(|| peers.call_blocking(work)),
        ),
        row("retry on a line", awaiting(on_line), stack()),
        row(
            "retry, beside backon alone",
            awaiting(alone),
            awaiting(async || ready.retry(BACKOFF).await),
        ),
    ]
}
