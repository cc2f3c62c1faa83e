//! How clients begin, and how one dies.

use super::Engine;
use crate::agenda::Event;
use crate::scenario::Load;
use crate::strategy::Attempts;

impl<A: Attempts, F: Fn(usize) -> A> Engine<'_, A, F> {
    pub(super) fn start_callers(&mut self) {
        let job = &self.scenario.job;
        let Load::Callers(each) = job.load else { return };
        let count = each.saturating_mul(job.clients).min(self.released - self.started);
        for index in 0..count {
            self.start_call((index % job.clients) as usize);
        }
    }

    pub(super) fn stagger_clients(&mut self) {
        let job = &self.scenario.job;
        for client in 0..job.clients as usize {
            let at = if client == 0 { 0.0 } else { job.stagger * self.arrivals.f64() };
            self.agenda.book(at, Event::Start(client));
        }
    }

    pub(super) fn start_client(&mut self, client: usize) {
        let Load::Callers(each) = self.scenario.job.load else { return };
        for _ in 0..each.min(self.released - self.started) {
            self.start_call(client);
        }
    }

    /// Its calls go back to the pool.
    pub(super) fn kill_first_client(&mut self) {
        // Nothing is left to take them up once the pool is empty.
        if self.started == self.released {
            return;
        }
        self.allowances[0] = 0;
        self.fleet.iter_mut().for_each(|fleet| fleet.kill(0));
        for caller in self.callers.iter_mut().filter(|caller| caller.client == 0) {
            caller.awaiting = None;
            self.started -= u32::from(caller.attempts.take().is_some());
        }
    }
}
