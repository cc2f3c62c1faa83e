//! A driver in virtual time. It polls a call only when it is woken or its moment
//! arrives, so a lost wake-up leaves the call waiting and fails the test.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};
pub use std::time::Duration;

pub use paceline_core::Class::*;
pub use paceline_core::*;

pub const BULK: (&str, &str) = ("profile", "bulk");
pub const LATENCY: Duration = ms(100);
/// More steps than this at one moment are a hot loop.
const MOST_STEPS_AT_ONCE: u32 = 1_000_000;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn options(change: impl FnOnce(&mut CallOptions)) -> CallOptions {
    let mut options = CallOptions::default();
    change(&mut options);
    options
}

pub fn reply(verdict: impl Into<Verdict>) -> (Duration, Verdict) {
    (LATENCY, verdict.into())
}

pub fn wait(class: Class, wait: Duration) -> Verdict {
    Verdict::new(class).with_wait(wait)
}

pub struct Shared {
    pub line: Line,
    now: Cell<Moment>,
    pub clock_reads: Cell<u64>,
}

struct Handle(Rc<Shared>);

impl AsRef<Line> for Handle {
    fn as_ref(&self) -> &Line {
        &self.0.line
    }
}

impl Clock for Handle {
    fn now(&self) -> Moment {
        self.0.clock_reads.update(|reads| reads + 1);
        self.0.now.get()
    }
}

struct Bell(usize, mpsc::Sender<usize>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).ok();
    }
}

/// One attempt, as the server sees it.
#[derive(Clone, Copy, Debug)]
pub struct Sent {
    /// Counted from 0 over the whole line.
    pub index: usize,
    pub call: usize,
    pub attempt: u32,
    pub key: u64,
    pub route: u32,
    pub at: Duration,
    /// This attempt included.
    pub in_flight: usize,
}

struct Caller {
    call: Option<Call<Handle>>,
    options: CallOptions,
    waker: Waker,
    due: Moment,
    running: Option<Verdict>,
    end: Option<(Duration, Option<GaveUp>)>,
}

type Server = Box<dyn FnMut(Sent) -> (Duration, Verdict)>;

pub struct Sim {
    pub shared: Rc<Shared>,
    pub sends: Vec<Sent>,
    /// Each verdict, with its call and the number of sends before it.
    pub replies: Vec<(Duration, usize, usize, Verdict)>,
    pub wakes: usize,
    server: Server,
    callers: Vec<Caller>,
    timers: BTreeSet<(Moment, usize)>,
    bells: (mpsc::Sender<usize>, mpsc::Receiver<usize>),
    in_flight: usize,
    backlog: usize,
    /// The route of a job's call, by its number.
    pub routes: fn(usize) -> u32,
}

impl Sim {
    pub fn new(
        settings: &[(&str, &str)],
        server: impl FnMut(Sent) -> (Duration, Verdict) + 'static,
    ) -> Self {
        Self::seeded(1, settings, server)
    }

    pub fn seeded(
        seed: u64,
        texts: &[(&str, &str)],
        server: impl FnMut(Sent) -> (Duration, Verdict) + 'static,
    ) -> Self {
        let mut settings = Settings::default();
        texts.iter().for_each(|(name, text)| settings.set(name, text).unwrap());
        let line = Line::new(settings, seed).unwrap();
        Self {
            shared: Rc::new(Shared { line, now: Cell::default(), clock_reads: Cell::new(0) }),
            sends: Vec::new(),
            replies: Vec::new(),
            wakes: 0,
            server: Box::new(server),
            callers: Vec::new(),
            timers: BTreeSet::new(),
            bells: mpsc::channel(),
            in_flight: 0,
            backlog: 0,
            routes: |_| 0,
        }
    }

    pub fn serve(&mut self, server: impl FnMut(Sent) -> (Duration, Verdict) + 'static) {
        self.server = Box::new(server);
    }

    pub fn moment(&self) -> Moment {
        self.shared.now.get()
    }

    pub fn now(&self) -> Duration {
        self.moment() - Moment::ZERO
    }

    pub fn snapshot(&self) -> Snapshot {
        self.shared.line.snapshot(&self.moment())
    }

    pub fn start_with(&mut self, options: CallOptions) -> usize {
        let id = self.add(options);
        self.poll(id);
        id
    }

    fn add(&mut self, options: CallOptions) -> usize {
        let id = self.callers.len();
        let call = Some(Call::new(Handle(self.shared.clone()), options));
        let waker = Arc::new(Bell(id, self.bells.0.clone())).into();
        let due = Moment::NEVER;
        self.callers.push(Caller { call, options, waker, due, running: None, end: None });
        id
    }

    pub fn start(&mut self, count: usize) {
        (0..count).for_each(|_| _ = self.start_with(self.next_options()));
    }

    fn next_options(&self) -> CallOptions {
        options(|it| it.route = (self.routes)(self.calls()))
    }

    /// Starts `callers` that make `calls` in all, each one after another.
    pub fn job(&mut self, callers: usize, calls: usize) {
        self.backlog = calls - callers;
        self.start(callers);
    }

    /// Runs one more call, and all others, to the end.
    pub fn call(&mut self, options: CallOptions) -> Option<GaveUp> {
        let id = self.start_with(options);
        self.finish();
        self.gave_up(id)
    }

    pub fn cancel(&mut self, id: usize) {
        self.set_timer(id, Moment::NEVER);
        self.in_flight -= usize::from(self.callers[id].running.take().is_some());
        self.callers[id].call = None;
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.moment() + span;
        self.run_while(|sim| sim.timers.first().is_some_and(|&(due, _)| due <= end));
        self.shared.now.set(end);
    }

    /// Runs until every call has ended, and checks that nothing is left behind.
    pub fn finish(&mut self) {
        self.run_while(|_| true);
        assert_eq!(self.callers.iter().position(|caller| caller.call.is_some()), None, "stuck");
        let Snapshot { in_flight, queued, sleeping, .. } = self.snapshot();
        assert_eq!((in_flight, queued, sleeping), (0, 0, 0));
    }

    pub fn run_while(&mut self, go_on: impl Fn(&Self) -> bool) {
        let mut steps = 0;
        loop {
            steps += 1;
            assert!(steps < MOST_STEPS_AT_ONCE && self.sends.len() < 500_000, "hot loop");
            if let Ok(id) = self.bells.1.try_recv() {
                self.wakes += 1;
                self.poll(id);
            } else if let Some(&(due, id)) = self.timers.first().filter(|_| go_on(self)) {
                if due > self.moment() {
                    self.shared.now.set(due);
                    steps = 0;
                }
                self.report(id);
                self.poll(id);
            } else {
                return;
            }
        }
    }

    pub fn calls(&self) -> usize {
        self.callers.len()
    }

    pub fn ended_at(&self, id: usize) -> Duration {
        self.callers[id].end.expect("the call has ended").0
    }

    pub fn gave_up(&self, id: usize) -> Option<GaveUp> {
        self.callers[id].end.expect("the call has ended").1
    }

    pub fn reason(&self, id: usize) -> Option<Reason> {
        self.gave_up(id).map(|gave_up| gave_up.reason)
    }

    pub fn lost(&self) -> u64 {
        self.snapshot().gave_up
    }

    pub fn times(&self) -> Vec<Duration> {
        self.sends.iter().map(|sent| sent.at).collect()
    }

    pub fn order(&self) -> Vec<usize> {
        self.sends.iter().map(|sent| sent.call).collect()
    }

    pub fn sent_in(&self, span: std::ops::Range<Duration>) -> usize {
        self.sends.iter().filter(|sent| span.contains(&sent.at)).count()
    }

    /// Whether a good call avoids the lock, which is never taken without reading the clock.
    pub fn is_lock_free(&mut self) -> bool {
        let before = self.shared.clock_reads.get();
        self.call(CallOptions::default()).is_none() && self.shared.clock_reads.get() == before
    }

    fn set_timer(&mut self, id: usize, due: Moment) {
        self.timers.remove(&(std::mem::replace(&mut self.callers[id].due, due), id));
        if due != Moment::NEVER {
            self.timers.insert((due, id));
        }
    }

    fn poll(&mut self, id: usize) {
        let (now, at) = (self.moment(), self.now());
        let Caller { call: Some(call), running: None, waker, options, .. } = &mut self.callers[id]
        else {
            return;
        };
        match call.poll(waker) {
            Step::Wait { resume_at, give_up_at, .. } => {
                self.set_timer(id, resume_at.min(give_up_at))
            }
            Step::Stop(gave_up) => self.end(id, Some(gave_up)),
            Step::Send { timeout } => {
                self.in_flight += 1;
                let (index, attempt, in_flight) =
                    (self.sends.len(), call.attempts(), self.in_flight);
                let CallOptions { key, route, .. } = *options;
                let sent = Sent { index, call: id, attempt, key, route, at, in_flight };
                self.sends.push(sent);
                let (latency, verdict) = match ((self.server)(sent), timeout) {
                    ((latency, _), Some(most)) if latency > most => (most, TimedOut.into()),
                    (reply, _) => reply,
                };
                self.callers[id].running = Some(verdict);
                self.set_timer(id, now + latency);
            }
        }
    }

    fn report(&mut self, id: usize) {
        let Some(verdict) = self.callers[id].running.take() else { return };
        self.in_flight -= 1;
        self.replies.push((self.now(), id, self.sends.len(), verdict));
        match self.callers[id].call.as_mut().unwrap().report(&verdict) {
            Next::Done => self.end(id, None),
            Next::Stop(gave_up) => self.end(id, Some(gave_up)),
            Next::Retry { .. } => {}
        }
    }

    fn end(&mut self, id: usize, gave_up: Option<GaveUp>) {
        self.cancel(id);
        self.callers[id].end = Some((self.now(), gave_up));
        if self.backlog > 0 {
            self.backlog -= 1;
            let next = self.add(self.next_options());
            self.callers[next].waker.wake_by_ref();
        }
    }
}

/// Gives `verdict` to the first `count` sends, and success to the rest.
pub fn first(count: usize, verdict: impl Into<Verdict>) -> impl Fn(Sent) -> (Duration, Verdict) {
    let verdict = verdict.into();
    move |sent| if sent.index < count { reply(verdict) } else { reply(Success) }
}

pub fn always(verdict: impl Into<Verdict>) -> impl Fn(Sent) -> (Duration, Verdict) {
    first(usize::MAX, verdict)
}

/// A refusal from a server that keeps a slot for this call alone.
pub fn turn(span: Duration) -> Verdict {
    let mut verdict = wait(RateLimited, span);
    let (reset, window) = (Some(Reset::FullAgain(span)), Some(secs(1)));
    verdict.requests = Some(Quota { remaining: 0, limit: Some(5), reset, window });
    verdict
}
