//! Hooks, `tracing` events and seeds.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use paceline::{Class, Line, LineBuilder, Reason};

use crate::{build, succeed_on};

#[test]
fn hooks_run_before_each_wait_and_on_giving_up() {
    let ((retried, retries), (ended, ends)) = (mpsc::channel(), mpsc::channel());
    let builder = Line::builder()
        .on_retry(move |it| retried.send((it.name, it.attempt, it.reason)).unwrap())
        .on_give_up(move |name, it| ended.send((name, it.attempts, it.reason)).unwrap());
    let (line, mut errors) = (build(builder.max_attempts(3).skip_waits()), Vec::new());
    let call = line.with().name("load").on_retry(|error, _| errors.push(error.copied()));
    call.call_blocking_with(|attempt| Err::<(), _>(attempt.number)).unwrap_err();
    assert_eq!(errors, [Some(1), Some(2)]);
    assert_eq!(Vec::from_iter(retries.try_iter()), [1, 2].map(|n| ("load", n, Class::Transient)));
    assert_eq!(Vec::from_iter(ends.try_iter()), [("load", 3, Reason::Attempts)]);
}

#[test]
fn a_seed_repeats_the_jitter_and_no_seed_does_not() {
    fn delays(builder: LineBuilder) -> Vec<Duration> {
        let (line, mut delays) = (builder.skip_waits().build().unwrap(), Vec::new());
        let call = line.with().on_retry(|_, retry| delays.push(retry.delay));
        call.call_blocking(|| Err::<(), _>(())).unwrap_err();
        delays
    }
    assert_eq!(delays(Line::builder().seed(7)), delays(Line::builder().seed(7)));
    assert_ne!(delays(Line::builder()), delays(Line::builder()));
}

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn tracing_warns_of_a_retry_then_reports_giving_up() {
    #[paceline::retry(max_attempts = 2, base = "1ms", jitter = "none")]
    fn traced_by_default() -> io::Result<u32> {
        succeed_on(9, &mut 0)
    }
    #[paceline::retry(when = |_| false)]
    fn traced_as_permanent() -> io::Result<u32> {
        succeed_on(9, &mut 0)
    }
    #[paceline::retry(name = "traced by name", max_attempts = 1)]
    fn named() -> io::Result<u32> {
        succeed_on(9, &mut 0)
    }
    // Global, since a scoped subscriber races with other tests over tracing's cache of interest.
    tracing_subscriber::fmt().with_writer(|| Log).with_ansi(false).without_time().init();
    traced_by_default().unwrap_err();
    traced_as_permanent().unwrap_err();
    named().unwrap_err();
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("traced")).map(str::trim).collect();
    // A permanent error, such as a 404, is below the default level.
    let [warning, error, named] = lines[..] else { panic!("{lines:?}") };
    assert_eq!(
        warning,
        r#"WARN paceline: retrying operation="traced_by_default" attempt=1 delay=1ms reason="transient""#
    );
    assert!(
        error.starts_with(r#"ERROR paceline: giving up operation="traced_by_default" attempt=2"#)
    );
    assert!(error.ends_with(r#"reason="attempts""#), "{error}");
    assert!(named.contains(r#"operation="traced by name" attempt=1"#), "{named}");
}
