//! Ceilings on some of a line's calls.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use paceline_core::{CallOptions, GaveUp, SettingError, Settings};

use crate::attempts::Attempts;
use crate::driver::NAME;
use crate::line::{Shared, Slot};
use crate::{Attempt, Line};

/// How long a call keeps the line's turn for its send to come due. Enough for a late timer.
const LONGEST_HOLD: Duration = Duration::from_millis(20);

/// A rate and a concurrency for only those requests that carry it as an extension.
///
/// Requests wait for it by priority, outside the line's queue, so others pass them. The wait
/// counts against `max_wait`, but not against the attempt timeout or the server's health. The
/// rate counts every send. A slot lasts from a call's first attempt to the end of its response.
/// Only [`PaceLayer`](crate::http::PaceLayer) reads it. Clones are the same throttle.
///
/// ```
/// use paceline::{Rate, Settings, http::Throttle};
///
/// let mut settings = Settings::default();
/// settings.rate = Some(Rate::per_minute(30));
/// let searches = Throttle::new(&settings)?;
/// let request = http::Request::get("https://api.example.com/search").extension(searches.clone());
/// # Ok::<(), paceline::SettingError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Throttle(Arc<Gates>);

#[derive(Debug)]
struct Gates {
    slots: Option<Line>,
    pace: Option<Pace>,
}

#[derive(Debug)]
struct Pace {
    /// Lets calls on to the line.
    entry: Line,
    /// Counts real sends, since calls that the line has held would otherwise leave it together.
    exit: Line,
}

impl Throttle {
    /// Takes `rate`, `burst`, `max_concurrency`, `max_queue` and `profile` from `settings`.
    ///
    /// # Errors
    /// One of those is unusable.
    pub fn new(settings: &Settings) -> Result<Self, SettingError> {
        let gate = || Line::builder().profile(settings.profile).max_queue(settings.max_queue);
        let slots = settings.max_concurrency.map(|most| gate().max_concurrency(most).build());
        let pace = settings.rate.map(|rate| {
            let gate = gate().rate(rate).burst(settings.burst);
            Ok(Pace { entry: gate.clone().build()?, exit: gate.build()? })
        });
        Ok(Self(Arc::new(Gates { slots: slots.transpose()?, pace: pace.transpose()? })))
    }

    /// How many calls wait for it.
    pub fn queued(&self) -> usize {
        self.queues().map(|line| line.snapshot().queued).sum()
    }

    /// Refuses every waiting and future call.
    pub fn close(&self) {
        self.queues().for_each(Line::close);
    }

    /// The line that keeps calls to the rate.
    #[cfg(feature = "redis")]
    pub(crate) fn rate_gate(&self) -> Option<&Line> {
        self.0.pace.as_ref().map(|pace| &pace.entry)
    }

    fn queues(&self) -> impl Iterator<Item = &Line> {
        self.0.slots.iter().chain(self.0.pace.iter().map(|pace| &pace.entry))
    }

    /// Waits until both the throttle and `line` let `call` make its next attempt.
    pub(crate) async fn turn(
        &self,
        line: &Line,
        call: &mut Attempts<&Shared>,
        slot: &mut Option<Slot>,
    ) -> Result<Attempt, GaveUp> {
        if let (Some(slots), None) = (&self.0.slots, &slot) {
            *slot = pass(slots, line, call).await?;
        }
        let Some(pace) = &self.0.pace else { return poll_fn(|cx| call.poll_turn(cx)).await };
        loop {
            pass(&pace.entry, line, call).await?;
            let attempt = poll_fn(|cx| call.poll_turn(cx)).await?;
            let mut send = pace.exit.attempts(NAME, CallOptions::default());
            if let Ok(Ok(_)) = tokio::time::timeout(LONGEST_HOLD, send.turn()).await {
                return Ok(attempt);
            }
            call.hand_back();
        }
    }
}

/// Queues at `gate` with the patience that `call` has left. Returns a slot, if it has any.
async fn pass(
    gate: &Line,
    line: &Line,
    call: &mut Attempts<&Shared>,
) -> Result<Option<Slot>, GaveUp> {
    let mut wait = gate.attempts(NAME, call.options_elsewhere());
    let turn = wait.turn().await;
    call.count_wait(wait.waited());
    match turn {
        Ok(_) => Ok(gate.occupy(CallOptions::default().key)),
        Err(refusal) => {
            let gave_up = call.refuse(&refusal);
            line.shared.hooks.giving_up(NAME, &gave_up);
            Err(gave_up)
        }
    }
}
