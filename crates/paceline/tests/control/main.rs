//! Schedules, breaker rules, live controls and keyed lines, on tokio's paused clock.

mod breaker;
mod lines;
mod live;
mod schedules;

use std::future::ready;
use std::time::Duration;

use paceline::{Class, GaveUp, Line, LineBuilder, Settings, Verdict};
use tokio::time::Instant;

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn builder(texts: &[(&str, &str)]) -> LineBuilder {
    let mut settings = Settings::default();
    texts.iter().for_each(|(name, text)| settings.set(name, text).unwrap());
    LineBuilder::from(settings).seed(1)
}

fn line(texts: &[(&str, &str)]) -> Line {
    builder(texts).build().unwrap()
}

/// One call whose every attempt has this verdict.
async fn call(line: &Line, verdict: impl Into<Verdict>) -> Option<GaveUp> {
    let verdict = verdict.into();
    let result = if verdict.class == Class::Success { Ok(()) } else { Err(()) };
    let call = line.with().judge(|_: &Result<(), ()>| verdict).call(|| ready(result));
    call.await.err().map(|error| *error.gave_up())
}

/// The milliseconds between the attempts of a call that always fails, and how it ended.
async fn gaps(line: &Line) -> (Vec<u128>, GaveUp) {
    let mut times = Vec::new();
    let call = line.call(|| {
        times.push(Instant::now());
        ready(Err::<(), ()>(()))
    });
    let end = *call.await.unwrap_err().gave_up();
    (times.windows(2).map(|pair| (pair[1] - pair[0]).as_millis()).collect(), end)
}
