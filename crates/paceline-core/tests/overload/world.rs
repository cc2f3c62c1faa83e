//! Clients, the door and an upstream, in virtual time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use paceline_core::{Admission, Ending, Entry, Moment, Permit, Waiting};

use crate::upstream::{Kind, Upstream};

pub const URGENT: u8 = 1;
/// Seconds for a refusal to come back from the upstream.
const REFUSAL_TRIP: f64 = 0.0005;

pub fn exponential(rng: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - rng.f64()).ln()
}

/// Seconds of work for a request that starts at the given time.
pub type Work = Box<dyn Fn(&mut Rng, f64) -> f64>;

pub struct Scenario {
    pub kind: Kind,
    /// From each of these times on, this many workers.
    pub workers: Vec<(f64, usize)>,
    pub work: Work,
    /// From each of these times on, this many arrivals a second.
    pub rates: Vec<(f64, f64)>,
    /// Requests that arrive together, and when.
    pub burst: (f64, usize),
    /// Whether each of the burst is followed by another as soon as it ends.
    pub is_closed_loop: bool,
    /// The share of requests that fail whatever the load, and the seconds that this takes.
    pub failures: (f64, f64),
    /// Seconds for which a body goes on after its head.
    pub streaming: f64,
    pub patience: f64,
    pub secs: f64,
}

#[derive(Debug, Default)]
pub struct Request {
    pub arrived: f64,
    pub priority: u8,
    pub queued_for: f64,
    pub succeeded: Option<f64>,
    pub was_shed: bool,
    waiting: Option<Waiting>,
    permit: Option<Permit>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Workers(usize),
    Arrives,
    Late(usize),
    Leaves(usize),
    Fails(usize),
    BodyEnds,
}

struct Bell(usize, mpsc::Sender<usize>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).unwrap();
    }
}

pub struct World<'a> {
    scenario: &'a Scenario,
    pub door: Admission,
    pub requests: Vec<Request>,
    upstream: Upstream,
    events: BinaryHeap<Reverse<(Moment, Event)>>,
    bell: mpsc::Sender<usize>,
    rng: Rng,
    now: f64,
}

impl Scenario {
    pub fn run(&self, seed: u64) -> World<'_> {
        let (bell, woken) = mpsc::channel();
        let mut world = World {
            scenario: self,
            door: Admission::new(None, Duration::from_millis(500), seed).unwrap(),
            requests: Vec::new(),
            upstream: Upstream::new(self.kind, self.workers[0].1),
            events: BinaryHeap::new(),
            bell,
            rng: Rng::with_seed(seed),
            now: 0.0,
        };
        self.workers.iter().for_each(|&(at, count)| world.after(at, Event::Workers(count)));
        (0..self.burst.1).for_each(|_| world.after(self.burst.0, Event::Arrives));
        let mut arrival = 0.0;
        while world.now < self.secs {
            let due = |Reverse((at, _)): &Reverse<(Moment, Event)>| at.secs_since(Moment::ZERO);
            let event = world.events.peek().map_or(f64::INFINITY, due);
            let done = world.now + world.upstream.next_done();
            let next = event.min(done).min(arrival);
            world.upstream.advance(next - world.now);
            world.now = next;
            if next == done {
                let id = world.upstream.finish();
                world.end(id, Ending::Answered);
            } else if next == event {
                let Reverse((_, event)) = world.events.pop().unwrap();
                world.handle(event);
            } else {
                world.handle(Event::Arrives);
                let rate = self.rates.iter().rfind(|rate| rate.0 <= next).map_or(0.0, |r| r.1);
                arrival += exponential(&mut world.rng, 1.0 / rate);
            }
            woken.try_iter().for_each(|id| world.poll(id, false));
        }
        world
    }
}

impl World<'_> {
    /// Successes a second, from `since` to the end.
    pub fn goodput(&self, since: f64) -> f64 {
        let counted = self.requests.iter().filter(|request| request.succeeded >= Some(since));
        counted.count() as f64 / (self.scenario.secs - since)
    }

    fn moment(&self) -> Moment {
        Moment::ZERO.plus_secs(self.now)
    }

    fn after(&mut self, secs: f64, event: Event) {
        self.events.push(Reverse((self.moment().plus_secs(secs), event)));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Workers(count) => {
                self.upstream.workers = count;
                self.upstream.start();
            }
            Event::Arrives => {
                let (id, priority) = (self.requests.len(), [URGENT, 3, 3][self.rng.usize(..3)]);
                self.requests.push(Request { arrived: self.now, priority, ..Request::default() });
                self.after(self.scenario.patience, Event::Leaves(id));
                let entry = self.door.enter(0, || priority, self.moment());
                if let Entry::Queued(waiting) = &entry {
                    self.events.push(Reverse((waiting.deadline(), Event::Late(id))));
                }
                self.follow(id, entry);
                self.poll(id, false);
            }
            Event::Late(id) => self.poll(id, true),
            Event::Leaves(id) => match self.requests[id].waiting.take() {
                Some(waiting) => self.door.leave(waiting),
                None => {
                    self.upstream.abandon(id);
                    self.end(id, Ending::Abandoned);
                }
            },
            Event::Fails(id) => self.end(id, Ending::Failed),
            Event::BodyEnds => self.door.release(0),
        }
    }

    fn poll(&mut self, id: usize, is_late: bool) {
        if let Some(waiting) = self.requests[id].waiting.take() {
            let waker = Waker::from(Arc::new(Bell(id, self.bell.clone())));
            self.follow(id, self.door.poll(waiting, &waker, is_late, self.moment()));
        }
    }

    fn follow(&mut self, id: usize, entry: Entry) {
        let request = &mut self.requests[id];
        request.queued_for = self.now - request.arrived;
        match entry {
            Entry::Queued(waiting) => request.waiting = Some(waiting),
            Entry::Shed(_) => request.was_shed = true,
            Entry::Admitted(permit) => {
                request.permit = Some(permit);
                let work = (self.scenario.work)(&mut self.rng, self.now);
                if self.rng.f64() < self.scenario.failures.0 {
                    self.after(self.scenario.failures.1, Event::Fails(id));
                } else if !self.upstream.accept(id, work) {
                    self.after(REFUSAL_TRIP, Event::Fails(id));
                }
            }
        }
    }

    fn end(&mut self, id: usize, ending: Ending) {
        let Some(permit) = self.requests[id].permit.take() else { return };
        self.door.report(permit, ending, self.moment());
        let is_success = ending == Ending::Answered;
        self.requests[id].succeeded = is_success.then_some(self.now);
        self.after(if is_success { self.scenario.streaming } else { 0.0 }, Event::BodyEnds);
        if self.scenario.is_closed_loop {
            self.after(0.0, Event::Arrives);
        }
    }
}
