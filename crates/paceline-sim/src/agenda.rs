//! Virtual time: events in order, and callers woken by one another.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    /// A caller's timer fires.
    Timer(usize),
    /// A request, by its slot, reaches the server.
    Arrive(usize),
    /// The server has finished some request.
    Finish,
    /// A reply, by its slot, reaches the caller.
    Reply(usize),
    /// An attempt, by its caller and its number among all sends, runs out of time.
    Timeout(usize, u64),
    /// A new call arrives from outside.
    NewCall,
    /// A caller of this client is ready for its next call.
    Rested(usize),
    /// Idle callers go back to work.
    Resume,
    Neighbour,
    /// The quota changes, as in this entry of the scenario.
    Change(usize),
    /// This client's callers begin.
    Start(usize),
    /// The first client dies.
    Kill,
    /// A client's sync is due.
    Sync(usize),
    /// A client's sync reaches the ledger, or comes back.
    SyncTrip(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    /// The bits of times that are not negative sort as the times do. Ties go in order of booking.
    events: BinaryHeap<Reverse<(u64, u64, Event)>>,
    booked: u64,
    /// Clients whose lines have news for the fleet.
    news: Arc<Mutex<Vec<usize>>>,
    woken: Arc<Mutex<Vec<usize>>>,
}

struct CallerWaker {
    caller: usize,
    woken: Arc<Mutex<Vec<usize>>>,
}

impl Wake for CallerWaker {
    fn wake(self: Arc<Self>) {
        self.woken.lock().expect("one thread").push(self.caller);
    }
}

impl Agenda {
    pub fn book(&mut self, at: f64, event: Event) {
        self.booked += 1;
        self.events.push(Reverse((at.to_bits(), self.booked, event)));
    }

    pub fn next(&mut self) -> Option<(f64, Event)> {
        self.events.pop().map(|Reverse((at, _, event))| (f64::from_bits(at), event))
    }

    pub fn waker(&self, caller: usize) -> Waker {
        Arc::new(CallerWaker { caller, woken: self.woken.clone() }).into()
    }

    pub fn news_waker(&self, client: usize) -> Waker {
        Arc::new(CallerWaker { caller: client, woken: self.news.clone() }).into()
    }

    pub fn next_with_news(&self) -> Option<usize> {
        self.news.lock().expect("one thread").pop()
    }

    /// Swaps the woken callers into `callers`, which must be empty. False if there are none.
    pub fn take_woken(&self, callers: &mut Vec<usize>) -> bool {
        std::mem::swap(&mut *self.woken.lock().expect("one thread"), callers);
        !callers.is_empty()
    }
}
