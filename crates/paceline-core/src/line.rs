//! The shared line: a gate for healthy calls, and a lock for the rest.

use std::sync::{OnceLock, PoisonError};

use crate::ceiling::Ceiling;
use crate::gate::{Gate, Stripe};
use crate::state::State;
use crate::sync::{AtomicU64, Mutex, Ordering};
use crate::{BreakerListener, Clock, Reason, SettingError, Settings, Snapshot};

/// What all calls to one API share. It decides; it never sleeps or sends.
///
/// A driver makes a [`Call`](crate::Call) for each call and carries out its steps.
#[derive(Debug)]
pub struct Line {
    settings: Edition,
    pub(crate) ceiling: Ceiling,
    gate: Gate,
    /// The key that the gate serves. It never changes once the gate has opened.
    gate_key: AtomicU64,
    state: Mutex<State>,
    pub(crate) listeners: Vec<BreakerListener>,
}

/// Settings, and any that have replaced them. Calls borrow them, so the old ones must stay.
#[derive(Debug)]
struct Edition {
    settings: Settings,
    next: OnceLock<Box<Edition>>,
}

impl AsRef<Line> for Line {
    #[inline]
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Line {
    /// A line whose random choices all follow from `seed`.
    ///
    /// # Errors
    /// A setting is unusable.
    pub fn new(settings: Settings, seed: u64) -> Result<Self, SettingError> {
        settings.validate()?;
        Ok(Self {
            ceiling: Ceiling::new(settings.rate, settings.burst),
            gate: Gate::closed(),
            gate_key: AtomicU64::new(0),
            state: Mutex::new(State::new(&settings, seed)),
            listeners: Vec::new(),
            settings: Edition { settings, next: OnceLock::new() },
        })
    }

    /// The settings that the line was made with, or last [given](Self::reconfigure).
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.latest().settings
    }

    #[inline]
    fn latest(&self) -> &Edition {
        let mut edition = &self.settings;
        while let Some(next) = edition.next.get() {
            edition = next;
        }
        edition
    }

    /// Replaces the settings, also for calls that already wait, and keeps all that was learned.
    /// It is for a rare change, such as an edited file: each leaves a few hundred bytes behind.
    ///
    /// # Errors
    /// A setting is unusable.
    pub fn reconfigure(&self, settings: Settings, clock: &impl Clock) -> Result<(), SettingError> {
        settings.validate()?;
        let (rate, burst) = (settings.rate, settings.burst);
        self.locked(clock, |state| {
            let old = self.latest();
            state.reconfigure(&old.settings, &settings);
            let _ = old.next.set(Box::new(Edition { settings, next: OnceLock::new() }));
        });
        self.ceiling.set_burst(burst.into());
        self.set_rate(rate, clock)
    }

    /// The line's totals and present state.
    pub fn snapshot(&self, clock: &impl Clock) -> Snapshot {
        self.locked(clock, |state| state.snapshot(&self.ceiling))
    }

    /// Refuses every waiting and future call. Running attempts go on, but are not retried.
    pub fn close(&self, clock: &impl Clock) {
        self.close_for(Reason::Closed, clock);
    }

    /// Takes an extra concurrency slot for a running attempt, to outlast its verdict, as a
    /// streamed reply does. Returns false, and takes none, when no limit is in force.
    pub fn occupy(&self, key: u64, clock: &impl Clock) -> bool {
        // The gate is open only while there is no limit, set or learned.
        !self.gate.stripe().looks_open()
            && self.locked(clock, |state| {
                let is_limited = state.max_concurrency.or(state.concurrency.limit()).is_some();
                if is_limited {
                    state.occupy(key);
                }
                is_limited
            })
    }

    /// Frees a slot that [`occupy`](Self::occupy) took.
    pub fn vacate(&self, key: u64, clock: &impl Clock) {
        self.update(clock, |state| state.vacate(key));
    }

    /// Corrects the `cost_rate` ceiling for a send that was estimated wrongly.
    pub fn settle_cost(&self, estimate: u64, actual: u64, clock: &impl Clock) {
        self.update(clock, |state| {
            if let Some(bucket) = &mut state.cost_ceiling {
                // As when sending, no one call takes more than the bucket holds.
                let [taken, owed] = [estimate, actual].map(|cost| (cost as f64).min(bucket.size));
                bucket.take(owed - taken, state.now);
            }
        });
    }

    /// Lets a first attempt go without the lock, if the line is healthy.
    #[inline(always)]
    pub(crate) fn try_pass(&self, key: u64, clock: &impl Clock) -> bool {
        let stripe = self.gate.stripe();
        // A send taken from the ceiling is lost if the gate then closes, which errs on the safe side.
        stripe.looks_open()
            && self.gate_key.load(Ordering::Relaxed) == key
            && (!self.ceiling.is_set() || stripe.spend_prepaid() || self.pay(stripe, clock))
            && stripe.start()
    }

    /// Takes a send from the ceiling, and any that it can spare for this thread's next calls.
    #[inline(never)]
    fn pay(&self, stripe: &Stripe, clock: &impl Clock) -> bool {
        self.ceiling.take_ahead(clock.now()).map(|spare| stripe.prepay(spare)).is_ok()
    }

    /// Records the success of an attempt that passed the gate, if the line is still healthy.
    #[inline(always)]
    pub(crate) fn try_succeed(&self) -> bool {
        self.gate.stripe().succeed()
    }

    /// Changes the state, then lets through whatever the change allows.
    pub(crate) fn update<T>(&self, clock: &impl Clock, change: impl FnOnce(&mut State) -> T) -> T {
        self.locked(clock, |state| {
            let result = change(state);
            state.dispatch(&self.ceiling, None);
            result
        })
    }

    /// Runs `work` on a state that counts everything that passed the gate.
    pub(crate) fn locked<T>(&self, clock: &impl Clock, work: impl FnOnce(&mut State) -> T) -> T {
        let now = clock.now();
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.advance_to(now);
        if std::mem::take(&mut state.gate_is_open) {
            state.count_passed(self.gate.close());
        }
        let result = work(&mut state);
        state.fleet_on_unlock();
        if let Some(key) = state.healthy_key() {
            self.gate_key.store(key, Ordering::Relaxed);
            self.gate.open();
            state.gate_is_open = true;
        }
        let to_wake = std::mem::take(&mut state.queue.to_wake);
        let breaker = state.breaker.state();
        let must_tell = !self.listeners.is_empty() && state.breaker_changes.note(breaker);
        drop(state);
        to_wake.into_iter().for_each(std::task::Waker::wake);
        if must_tell {
            self.tell_listeners();
        }
        result
    }

    #[cold]
    fn tell_listeners(&self) {
        let next = || {
            let state = &mut *self.state.lock().unwrap_or_else(PoisonError::into_inner);
            state.breaker_changes.take(state.breaker.state())
        };
        while let Some(change) = next() {
            self.listeners.iter().for_each(|listener| listener.tell(change));
        }
    }
}
