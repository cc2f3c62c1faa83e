//! The shared line: a gate for healthy calls, and a lock for the rest.

use std::sync::{OnceLock, PoisonError};
use std::task::Waker;

use super::gate::Gate;
use super::listener::Changes;
use super::scheduler::Scheduler;
use super::sync::Mutex;
use super::{BreakerListener, CallOptions, Target};
use crate::limit::Under;
use crate::types::{
    ABOVE_ZERO, BreakerState, Clock, Rate, Reason, SettingError, Settings, Snapshot,
};

/// What all calls to one API share. It decides; it never sleeps or sends.
///
/// A driver makes a [`Call`](super::Call) for each call and carries out its steps.
#[derive(Debug)]
pub struct Line {
    settings: Edition,
    gate: Gate,
    locked: Mutex<Locked>,
    listeners: Vec<BreakerListener>,
}

#[derive(Debug)]
struct Locked {
    scheduler: Scheduler,
    /// The key that the gate is open for.
    gate_target: Option<Target>,
    breaker_changes: Changes,
}

/// Settings, and any that have replaced them. Calls borrow them, so the old ones must stay.
#[derive(Debug)]
struct Edition {
    settings: Settings,
    next: OnceLock<Box<Edition>>,
}

/// A slot that [`Line::occupy`] took.
#[derive(Clone, Copy, Debug)]
pub struct Occupied {
    target: Target,
    under: Under,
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
        let scheduler = Scheduler::new(&settings, seed);
        Ok(Self {
            gate: Gate::closed(),
            locked: Mutex::new(Locked {
                scheduler,
                gate_target: None,
                breaker_changes: Changes::default(),
            }),
            listeners: Vec::new(),
            settings: Edition { settings, next: OnceLock::new() },
        })
    }

    /// Adds listeners for changes of the breaker's state.
    #[must_use]
    pub fn with_listeners(mut self, listeners: Vec<BreakerListener>) -> Self {
        self.listeners.extend(listeners);
        self
    }

    /// The settings that the line was made with, or last [given](Self::reconfigure).
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.latest().settings
    }

    /// Replaces the settings, also for calls that already wait, and keeps all that was learned.
    /// It is for a rare change, such as an edited file: each leaves a few hundred bytes behind.
    ///
    /// # Errors
    /// A setting is unusable.
    pub fn reconfigure(&self, settings: Settings, clock: &impl Clock) -> Result<(), SettingError> {
        settings.validate()?;
        self.update(clock, |scheduler| {
            scheduler.configure(&settings);
            let _ = self.latest().next.set(Box::new(Edition { settings, next: OnceLock::new() }));
        });
        Ok(())
    }

    /// The line's totals and present state.
    pub fn snapshot(&self, clock: &impl Clock) -> Snapshot {
        self.locked(clock, Scheduler::snapshot)
    }

    /// Refuses every waiting and future call. Running attempts go on, but are not retried.
    pub fn close(&self, clock: &impl Clock) {
        self.close_for(Reason::Closed, clock);
    }

    /// Like [`close`](Self::close), with the reason that calls are given.
    pub fn close_for(&self, reason: Reason, clock: &impl Clock) {
        self.update(clock, |scheduler| scheduler.close(reason));
    }

    /// Holds all sends, or lets them go again. Waiting calls still obey their limits.
    pub fn set_paused(&self, is_paused: bool, clock: &impl Clock) {
        self.update(clock, |scheduler| scheduler.set_paused(is_paused));
    }

    /// Replaces or removes the ceiling on sends, also for calls that already wait.
    ///
    /// # Errors
    /// The rate is not above zero.
    pub fn set_rate(&self, rate: Option<Rate>, clock: &impl Clock) -> Result<(), SettingError> {
        if rate.is_some_and(|rate| !rate.is_valid()) {
            return Err(SettingError::new("rate", ABOVE_ZERO));
        }
        self.update(clock, |scheduler| {
            let now = scheduler.now();
            scheduler.ceilings().rate.set(rate, self.settings().burst.into(), now);
        });
        Ok(())
    }

    /// Corrects the `cost_rate` ceiling for a send that was estimated wrongly.
    pub fn settle_cost(&self, estimate: u64, actual: u64, clock: &impl Clock) {
        self.update(clock, |scheduler| {
            let now = scheduler.now();
            scheduler.ceilings().cost.settle(estimate as f64, actual as f64, now);
        });
    }

    /// Opens the breaker until [`reset_breaker`](Self::reset_breaker).
    pub fn open_breaker(&self, clock: &impl Clock) {
        self.update(clock, |scheduler| scheduler.open_breaker());
    }

    /// Closes the breaker, and forgets its failures.
    pub fn reset_breaker(&self, clock: &impl Clock) {
        self.update(clock, Scheduler::reset_breakers);
    }

    /// The state of the breaker.
    pub fn breaker_state(&self, clock: &impl Clock) -> BreakerState {
        self.locked(clock, |scheduler| scheduler.breaker_state())
    }

    /// Whether a new line in this one's place would let nothing through that this one holds back.
    pub fn can_be_forgotten(&self, clock: &impl Clock) -> bool {
        self.locked(clock, |scheduler| scheduler.can_be_forgotten())
    }

    /// Takes an extra concurrency slot for a running attempt, to outlast its verdict, as a
    /// streamed reply does. Returns false, and takes none, when no limit is in force.
    pub fn occupy(&self, options: &CallOptions, clock: &impl Clock) -> Option<Occupied> {
        // The gate is open only while there is no limit, set or learned.
        let target = Some(options.target()).filter(|_| !self.gate.looks_open())?;
        let (target, under) = self.locked(clock, |scheduler| scheduler.occupy(target))?;
        Some(Occupied { target, under })
    }

    /// Frees a slot that [`occupy`](Self::occupy) took.
    pub fn vacate(&self, slot: Occupied, clock: &impl Clock) {
        self.update(clock, |scheduler| scheduler.vacate(slot.target, slot.under));
    }

    #[inline]
    pub(super) fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Changes the state, then lets through whatever the change allows.
    pub(super) fn update<T>(
        &self,
        clock: &impl Clock,
        change: impl FnOnce(&mut Scheduler) -> T,
    ) -> T {
        self.locked(clock, |scheduler| {
            let result = change(scheduler);
            scheduler.dispatch(None);
            result
        })
    }

    /// Runs `work` on a scheduler that has counted everything that passed the gate.
    pub(super) fn locked<T>(
        &self,
        clock: &impl Clock,
        work: impl FnOnce(&mut Scheduler) -> T,
    ) -> T {
        let now = clock.now();
        let mut guard = self.locked.lock().unwrap_or_else(PoisonError::into_inner);
        let Locked { scheduler, gate_target, breaker_changes } = &mut *guard;
        scheduler.advance_to(now);
        if let Some(target) = gate_target.take() {
            scheduler.count_passed(target, self.gate.close());
        }
        let result = work(scheduler);
        *gate_target = scheduler.healthy_target().inspect(|target| self.gate.open(target.id()));
        let to_wake = scheduler.take_wakers();
        let must_tell =
            !self.listeners.is_empty() && breaker_changes.note(scheduler.breaker_state());
        drop(guard);
        to_wake.into_iter().for_each(Waker::wake);
        if must_tell {
            self.tell_listeners();
        }
        result
    }

    #[inline]
    fn latest(&self) -> &Edition {
        let mut edition = &self.settings;
        while let Some(next) = edition.next.get() {
            edition = next;
        }
        edition
    }

    #[cold]
    fn tell_listeners(&self) {
        let next = || {
            let locked = &mut *self.locked.lock().unwrap_or_else(PoisonError::into_inner);
            locked.breaker_changes.take(locked.scheduler.breaker_state())
        };
        while let Some(change) = next() {
            self.listeners.iter().for_each(|listener| listener.tell(change));
        }
    }
}
