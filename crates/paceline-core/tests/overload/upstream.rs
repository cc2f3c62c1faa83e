//! Model upstreams. Only `Thrashing` and `Collapsing` drop the work of a client that has left.

use std::collections::{BTreeSet, HashMap, VecDeque};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Workers behind an unbounded queue.
    Fifo,
    /// All requests share the workers.
    Sharing,
    /// A request's time is set on arrival, and grows with the square of the crowding.
    Thrashing,
    /// As `Sharing`, but throughput halves at five times the workers, and ends at a quarter.
    Collapsing,
    /// As `Collapsing`, but it goes on with abandoned work.
    Stubborn,
    /// Answers 503 when all workers are busy.
    Refusing,
}

pub struct Upstream {
    kind: Kind,
    /// Zero is an outage, in which requests hang or are refused.
    pub workers: usize,
    /// The work that a request running all along would have had, in nanoseconds.
    progress: f64,
    /// By the progress at which each is done.
    running: BTreeSet<(u64, usize)>,
    done_at: HashMap<usize, u64>,
    queued: VecDeque<(usize, f64)>,
}

impl Upstream {
    pub fn new(kind: Kind, workers: usize) -> Self {
        Self {
            kind,
            workers,
            progress: 0.0,
            running: BTreeSet::new(),
            done_at: HashMap::new(),
            queued: VecDeque::new(),
        }
    }

    /// False if it is refused.
    pub fn accept(&mut self, id: usize, work: f64) -> bool {
        if self.kind == Kind::Refusing && self.running.len() >= self.workers {
            return false;
        }
        let slowdown = if self.kind == Kind::Thrashing { self.crowding().powi(2) } else { 1.0 };
        self.queued.push_back((id, work * slowdown));
        self.start();
        true
    }

    pub fn start(&mut self) {
        while self.kind != Kind::Fifo || self.running.len() < self.workers {
            let Some((id, work)) = self.queued.pop_front() else { return };
            let done = (self.progress + work * 1e9) as u64;
            self.running.insert((done, id));
            self.done_at.insert(id, done);
        }
    }

    fn crowding(&self) -> f64 {
        (self.running.len() as f64 / self.workers as f64).max(1.0)
    }

    fn speed(&self) -> f64 {
        let crowding = self.crowding();
        match self.kind {
            Kind::Fifo | Kind::Refusing | Kind::Thrashing => 1.0,
            Kind::Sharing => 1.0 / crowding,
            Kind::Collapsing | Kind::Stubborn => (4.0 / (3.0 + crowding)).max(0.25) / crowding,
        }
    }

    /// Seconds until the next request is done.
    pub fn next_done(&self) -> f64 {
        let left = |&(done, _): &(u64, usize)| (done as f64 - self.progress).max(0.0) / 1e9;
        self.running.first().map_or(f64::INFINITY, |first| left(first) / self.speed())
    }

    pub fn advance(&mut self, secs: f64) {
        self.progress += secs * 1e9 * self.speed();
    }

    pub fn abandon(&mut self, id: usize) {
        let cancels = matches!(self.kind, Kind::Thrashing | Kind::Collapsing);
        if let Some(done) = self.done_at.remove(&id).filter(|_| cancels) {
            self.running.remove(&(done, id));
        }
    }

    pub fn finish(&mut self) -> usize {
        let (_, id) = self.running.pop_first().unwrap();
        self.start();
        id
    }
}
