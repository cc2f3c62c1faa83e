//! The dashboard in headless Chromium. Screenshots are left in `target/tmp/dashboard`.

use std::process::Stdio;
use std::time::Duration;

use http::Request;
use paceline::Line;
use paceline::fleet::Fleet;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::HOLD;
use crate::operated::Operated;
use crate::redis::Redis;
use crate::support::{Api, OK, Step, UNAVAILABLE, soon};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

/// Chromium ends with the script's stdin.
struct Browser {
    script: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Browser {
    fn open(proxy: &Operated) -> Self {
        let mut node = Command::new("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/status/browser.js"));
        node.arg(format!("http://{}/", proxy.admin)).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut script = node.spawn().expect("node must be installed");
        Self { answers: BufReader::new(script.stdout.take().unwrap()).lines(), script }
    }

    async fn act(&mut self, action: Value) -> Value {
        let stdin = self.script.stdin.as_mut().unwrap();
        stdin.write_all(format!("{action}\n").as_bytes()).await.unwrap();
        let answer = soon(self.answers.next_line()).await.unwrap().expect("the browser ended");
        let page: Value = serde_json::from_str(&answer).unwrap();
        assert_eq!(page["foreign"], json!([]));
        page
    }

    async fn page_when(&mut self, is_ready: impl Fn(&Value) -> bool) -> Value {
        let mut page = Value::Null;
        for _ in 0..600 {
            page = self.act(json!({})).await;
            if is_ready(&page) {
                return page;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("the page stayed at {page:#}");
    }

    async fn screenshot(&mut self, name: &str) {
        let path = format!("{}/dashboard/{name}.png", env!("CARGO_TARGET_TMPDIR"));
        self.act(json!({ "screenshot": path })).await;
    }
}

fn says(text: &Value, part: &str) -> bool {
    text.as_str().is_some_and(|text| text.contains(part))
}

/// The cell of `upstream` under the `column`th heading.
fn cell<'a>(page: &'a Value, upstream: &str, column: usize) -> &'a Value {
    let row = page["rows"].as_array().unwrap().iter().find(|row| row[0] == upstream);
    row.map_or(&Value::Null, |row| &row[column])
}

#[tokio::test]
#[ignore = "needs chromium, redis-server and `npm install`"]
async fn the_page_follows_a_fleet_from_healthy_to_throttled_to_down() {
    const FINE: usize = 10;
    let [sent, queued, breakers, why] = [4, 6, 7, 8];
    let mut redis = Redis::start();
    let flags = ["--redis", &redis.url()];
    let start = async |trouble: Step, settings| {
        let api = Api::start(&[vec![OK; FINE], vec![trouble]].concat()).await;
        (Operated::start(&api, settings, &flags).await, api.url())
    };
    let (mut steady, _) = start(OK, "rate = '100/s'").await;
    let (throttled, limited_api) = start(HOLD, "max_wait = '2h'").await;
    let (down, failing_api) = start(UNAVAILABLE, "max_attempts = 1").await;
    let (fleet, line) = (Fleet::connect(&redis.url(), "default").unwrap(), Line::default());
    fleet.join(MARKUP, &line);
    let mut browser = Browser::open(&steady);
    browser.page_when(|page| page["share-detail"] == "0 of 4 clients").await;

    for _ in 0..FINE {
        for proxy in [&steady, &throttled, &down] {
            assert_eq!(proxy.send(Request::get("/")).await.status(), 200);
        }
    }
    let page = browser
        .page_when(|page| {
            page["sent-detail"] == "1 client paced" && cell(page, &failing_api, sent) != "0"
        })
        .await;
    assert_eq!(json!([page["pulse"], page["share"], page["warning"]]), json!(["live", "0%", null]));
    assert_eq!(json!([page["rows"][0][0], page["images"]]), json!([MARKUP, 0]));
    browser.screenshot("healthy").await;

    throttled.send(Request::get("/").header("paceline-max-wait", "1s")).await;
    let _held = [(); 5].map(|()| throttled.begin(Request::get("/")));
    let page = browser
        .page_when(|page| page["share"] == "25%" && cell(page, &limited_api, queued) == "5")
        .await;
    assert!(
        says(cell(&page, &limited_api, why), "asked for a wait, on one route; resumes at"),
        "{page}"
    );
    assert!(says(&page["warning"], &format!("100% of clients of {limited_api} are")), "{page}");
    browser.screenshot("throttled").await;

    for _ in 0..60 {
        down.send(Request::get("/")).await;
    }
    let page = browser
        .page_when(|page| {
            page["charted_backoff"] == "50%" && cell(page, &failing_api, breakers) == "1 open"
        })
        .await;
    assert!(says(&page["warning"], "50% of clients are in backoff (2 of 4)"), "{page}");
    browser.act(json!({ "colorScheme": "dark" })).await;
    browser.screenshot("down").await;

    browser.act(json!({ "chart": MARKUP, "width": 360 })).await;
    browser.page_when(|page| page["charted_backoff"] == "0%" && page["overflows"] == false).await;
    browser.screenshot("narrow").await;

    redis.kill();
    let is_alone = |page: &Value| says(&page["notice"], "on its own");
    browser.page_when(|page| is_alone(page) && page["share"].is_null()).await;
    browser.act(json!({ "click": "#scope-process" })).await;
    let page = browser.page_when(|page| page["share-detail"] == "0 of 1 client").await;
    assert!(is_alone(&page) && page["warning"].is_null(), "{page}");
    assert_eq!(json!([page["errors"], page["images"]]), json!([[], 0]));

    steady.child.kill().await.unwrap();
    let page = browser.page_when(|page| page["pulse"] == "disconnected").await;
    assert!(says(&page["notice"], "does not answer"), "{page}");
    // Waiting closes its stdin.
    assert!(soon(browser.script.wait()).await.unwrap().success());
}
