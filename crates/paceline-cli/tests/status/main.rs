//! `paceline status` and the dashboard, against real proxies.

mod dashboard;
mod fleet;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/operated.rs"]
mod operated;
mod process;
#[path = "../../../paceline/tests/support/redis.rs"]
mod redis;
#[allow(dead_code, reason = "shared with the proxy's tests")]
#[path = "../proxy/support.rs"]
mod support;

use http::Request;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use operated::{Operated, until};
use support::{Api, Step, finish, paceline, soon};

/// Longer than any test.
const HOLD: Step = Step::Reply(429, &[("retry-after", "3000")], "");

async fn status(flags: &[&str]) -> String {
    let (code, said, error) = finish(paceline().arg("status").args(flags)).await;
    assert_eq!(code, Some(0), "{error}");
    said
}

async fn json_when(flags: &[&str], is_ready: impl Fn(&Value) -> bool) -> Value {
    let flags = [flags, &["--json"]].concat();
    until(async || Some(serde_json::from_str(&status(&flags).await).unwrap()).filter(&is_ready))
        .await
}

/// A proxy whose line the server has told to wait, with no call left in it.
async fn held_proxy(flags: &[&str]) -> Operated {
    let proxy = Operated::start(&Api::start(&[HOLD]).await, "", flags).await;
    let head = Request::get("/hunter2").header("authorization", "Bearer hunter2");
    assert_eq!(proxy.send(head).await.status(), 429);
    proxy
}

/// The cells of the table's row for `name`.
fn row<'a>(said: &'a str, name: &str) -> Vec<&'a str> {
    let line = said.lines().find(|line| line.starts_with(name)).expect(said);
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect()
}

/// `paceline status --watch`, piped.
struct Watch {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Watch {
    fn start(flags: &[&str]) -> Self {
        let mut child = paceline().args(["status", "--watch"]).args(flags).spawn().unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    async fn line_with(&mut self, text: &str) -> String {
        soon(async {
            loop {
                let line = self.lines.next_line().await.unwrap().expect("the watch ended");
                assert!(!line.contains(char::is_control), "{line:?}");
                if line.contains(text) {
                    return line;
                }
            }
        })
        .await
    }
}
