//! Runs one job under one strategy.

mod clients;
mod network;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::task::Waker;

use fastrand::Rng;
use paceline_core::quota::Held;
use paceline_core::{BreakerState, Class, Line, Moment, SettingError, Verdict};

use self::network::Flight;
use crate::agenda::{Agenda, Event};
use crate::fleet::Fleet;
use crate::gateway::Gateway;
use crate::record::{Ending, Record};
use crate::rivals::{Rival, RivalCall};
use crate::scenario::{Load, Scenario};
use crate::server::Server;
use crate::strategy::{Attempts, SimLine, Strategy, Turn};

/// Timers fire on the next whole millisecond, as tokio's do.
const TICKS_PER_SECOND: f64 = 1e3;
/// A run that has made this many requests for each call is going nowhere; the rest count as lost.
const MOST_REQUESTS_PER_CALL: u64 = 200;
/// A caller whose call was turned away unsent rests as long as a call takes, up to this long.
/// It thus offers no less than its normal load, and cannot use up the job in an instant.
const LONGEST_REST_SECS: f64 = 1.0;

/// Runs the scenario's job under `strategy`. The same seed gives the same record.
///
/// # Errors
/// The scenario's policy is unusable.
pub fn simulate(
    scenario: &Scenario,
    strategy: Strategy,
    seed: u64,
) -> Result<Record, SettingError> {
    simulate_until(scenario, strategy, seed, f64::INFINITY)
}

/// The same, but stopped at `until` if the job has not ended.
pub(crate) fn simulate_until(
    scenario: &Scenario,
    strategy: Strategy,
    seed: u64,
    until: f64,
) -> Result<Record, SettingError> {
    let mut rng = Rng::with_seed(seed);
    let seeds: Vec<u64> = (0..scenario.job.clients).map(|_| rng.u64(..)).collect();
    let gateway = Gateway::new(scenario, strategy, seed)?;
    if strategy == Strategy::Paceline {
        let lines = seeds.iter().map(|&seed| {
            let core = Line::new(scenario.policy.clone(), seed)?;
            Ok(SimLine { core, now: Cell::new(Moment::ZERO) })
        });
        let lines = lines.collect::<Result<Vec<_>, _>>()?;
        let mut engine =
            Engine::new(scenario, seed, rng, gateway, |client: usize| lines[client].call());
        let sharing = scenario.job.sharing.as_ref();
        engine.fleet = sharing.map(|sharing| Fleet::new(sharing, &lines, &engine.agenda, seed));
        Ok(engine.run(until))
    } else {
        // A job starts anywhere within a second of the clock that its clients share.
        let clock = Rng::with_seed(seed.rotate_left(16)).f64();
        let rival =
            |&seed| RefCell::new(Rival::new(strategy, scenario.unlimited_attempts, clock, seed));
        let rivals: Vec<_> = seeds.iter().map(rival).collect();
        Ok(Engine::new(scenario, seed, rng, gateway, |client: usize| {
            RivalCall::new(&rivals[client])
        })
        .run(until))
    }
}

struct Caller<A> {
    client: usize,
    waker: Waker,
    attempts: Option<A>,
    call: u32,
    began: f64,
    has_sent: bool,
    /// The number of the attempt whose reply it awaits.
    awaiting: Option<u64>,
    /// Its earliest booked timer.
    timer: f64,
    /// Its latest booked timer, which may be left from an earlier call.
    last_timer: f64,
}

struct Engine<'a, A, F> {
    scenario: &'a Scenario,
    server: Server<'a>,
    gateway: Option<Gateway>,
    fleet: Option<Fleet<'a>>,
    /// The flights that the gateway holds.
    held: HashMap<usize, Held>,
    new_call: F,
    agenda: Agenda,
    rng: Rng,
    /// Apart from `rng`, so that every strategy meets the same arrivals.
    arrivals: Rng,
    now: f64,
    callers: Vec<Caller<A>>,
    free_callers: Vec<usize>,
    flights: Vec<Flight>,
    free_flights: Vec<usize>,
    sent: u64,
    started: u32,
    /// Callers start no call beyond this many.
    released: u32,
    /// How many more calls each client may begin.
    allowances: Vec<u32>,
    record: Record,
}

impl<'a, A: Attempts, F: Fn(usize) -> A> Engine<'a, A, F> {
    fn new(
        scenario: &'a Scenario,
        seed: u64,
        mut rng: Rng,
        gateway: Option<Gateway>,
        new_call: F,
    ) -> Self {
        let job = &scenario.job;
        let shares = vec![0; job.clients as usize];
        Self {
            scenario,
            server: Server::new(&scenario.api, seed),
            gateway,
            fleet: None,
            allowances: job.allowances(),
            held: HashMap::new(),
            new_call,
            agenda: Agenda::default(),
            arrivals: rng.fork(),
            rng,
            now: 0.0,
            callers: Vec::new(),
            free_callers: Vec::new(),
            flights: Vec::new(),
            free_flights: Vec::new(),
            sent: 0,
            started: 0,
            released: job.calls_before_idle(),
            record: Record {
                calls: job.calls,
                shares,
                first_reply: f64::INFINITY,
                ..Record::default()
            },
        }
    }

    fn run(mut self, until: f64) -> Record {
        let Scenario { api, job, .. } = self.scenario;
        for (index, change) in api.changes.iter().enumerate() {
            self.agenda.book(change.at, Event::Change(index));
        }
        if api.neighbour > 0.0 {
            self.agenda.book(0.0, Event::Neighbour);
        }
        if let Some(at) = job.kill_at {
            self.agenda.book(at, Event::Kill);
        }
        match job.load {
            Load::Callers(_) if job.stagger > 0.0 => self.stagger_clients(),
            Load::Callers(_) => self.start_callers(),
            Load::Arrivals(_) => self.agenda.book(0.0, Event::NewCall),
        }
        let mut woken = Vec::new();
        while self.record.endings.len() < job.calls as usize
            && self.sent < MOST_REQUESTS_PER_CALL * u64::from(job.calls)
        {
            if self.agenda.take_woken(&mut woken) {
                woken.drain(..).for_each(|caller| self.advance(caller));
            } else if let Some(fleet) = &mut self.fleet
                && let Some(client) = self.agenda.next_with_news()
            {
                fleet.on_news(client, self.now, &mut self.agenda);
            } else if let Some((now, event)) = self.agenda.next().filter(|next| next.0 <= until) {
                self.now = now;
                self.handle(event);
            } else {
                break;
            }
        }
        Record { ledger: self.fleet.map(|fleet| fleet.work), ..self.record }
    }

    fn handle(&mut self, event: Event) {
        let (api, job, now) = (&self.scenario.api, &self.scenario.job, self.now);
        match event {
            Event::Timer(caller) if self.callers[caller].timer == now => {
                self.callers[caller].timer = f64::INFINITY;
                self.advance(caller);
            }
            Event::Timer(_) => {}
            Event::Arrive(slot) => self.arrive(slot),
            Event::Finish => self.server.limiter.finish(),
            Event::Reply(slot) => {
                let Flight { caller, number, verdict, .. } = self.flights[slot];
                self.free_flights.push(slot);
                self.record.first_reply = self.record.first_reply.min(now);
                self.settle(caller, number, &verdict);
            }
            Event::Timeout(caller, number) => self.settle(caller, number, &Class::TimedOut.into()),
            Event::NewCall => {
                self.start_call((self.started % job.clients) as usize);
                if let (Load::Arrivals(rate), true) = (job.load, self.started < job.calls) {
                    self.book_at_random(rate, Event::NewCall);
                }
            }
            Event::Rested(client) if self.started < self.released => self.start_call(client),
            Event::Rested(_) => {}
            Event::Resume => {
                self.released = job.calls;
                self.start_callers();
            }
            Event::Neighbour => {
                if self.server.limiter.admit(now, api.charges_refusals) {
                    self.agenda.book(now + api.latency, Event::Finish);
                }
                self.book_at_random(api.neighbour, Event::Neighbour);
            }
            Event::Change(index) => self.server.limiter.scale(api.changes[index].factor, now),
            Event::Start(client) => self.start_client(client),
            Event::Kill => self.kill_first_client(),
            Event::Sync(client) => {
                self.fleet.iter_mut().for_each(|it| it.start(client, now, &mut self.agenda))
            }
            Event::SyncTrip(client) => {
                self.fleet.iter_mut().for_each(|it| it.end_trip(client, now, &mut self.agenda))
            }
        }
    }

    fn book_at_random(&mut self, rate: f64, event: Event) {
        self.agenda.book(self.now - (1.0 - self.arrivals.f64()).ln() / rate, event);
    }

    fn start_call(&mut self, client: usize) {
        let Some(left) = self.allowances[client].checked_sub(1) else { return };
        self.allowances[client] = left;
        let index = self.free_callers.pop().unwrap_or_else(|| {
            let (waker, timer) = (self.agenda.waker(self.callers.len()), f64::INFINITY);
            let caller = Caller {
                client,
                waker,
                attempts: None,
                call: 0,
                began: 0.0,
                has_sent: false,
                awaiting: None,
                timer,
                last_timer: 0.0,
            };
            self.callers.push(caller);
            self.callers.len() - 1
        });
        let caller = &mut self.callers[index];
        (caller.client, caller.call, caller.began) = (client, self.started, self.now);
        caller.has_sent = false;
        caller.attempts = Some((self.new_call)(client));
        self.started += 1;
        // Not polled from here, so that a run of instant refusals cannot recurse.
        caller.waker.wake_by_ref();
    }

    fn advance(&mut self, index: usize) {
        let caller = &mut self.callers[index];
        let (Some(attempts), None) = (&mut caller.attempts, caller.awaiting) else { return };
        match attempts.poll(self.now, &caller.waker) {
            Turn::Send => self.send(index),
            Turn::GiveUp => self.end_call(index, false),
            Turn::Wait(None) => {}
            Turn::Wait(Some(until)) => {
                let tick = ((until.max(self.now) * TICKS_PER_SECOND + 1e-3).floor() + 1.0)
                    / TICKS_PER_SECOND;
                // An earlier timer polls again, and this one is booked then.
                if tick >= caller.timer {
                    return;
                }
                // So does a leftover one, which keeps distant give-ups from filling the agenda.
                if self.now < caller.last_timer && caller.last_timer <= tick {
                    caller.timer = caller.last_timer;
                } else {
                    caller.last_timer = caller.last_timer.max(tick);
                    caller.timer = tick;
                    self.agenda.book(tick, Event::Timer(index));
                }
            }
        }
    }

    fn settle(&mut self, index: usize, number: u64, verdict: &Verdict) {
        let caller = &mut self.callers[index];
        if caller.awaiting.take_if(|awaited| *awaited == number).is_none() {
            return;
        }
        let Some(attempts) = &mut caller.attempts else { return };
        let goes_on = attempts.report(self.now, verdict);
        if verdict.class.is_failure()
            && let Some(line) = attempts.snapshot()
        {
            if line.breaker != BreakerState::Closed {
                self.record.breaker_opened.get_or_insert(self.now);
            }
            self.record.was_limited |=
                line.rate.is_some() || line.concurrency.is_some() || line.queued > 0;
        }
        if goes_on {
            self.advance(index);
        } else {
            self.end_call(index, verdict.class == Class::Success);
        }
    }

    fn end_call(&mut self, index: usize, succeeded: bool) {
        let (job, caller) = (&self.scenario.job, &mut self.callers[index]);
        let (client, has_sent) = (caller.client, caller.has_sent);
        caller.attempts = None;
        self.free_callers.push(index);
        self.record.endings.push(Ending { at: self.now, took: self.now - caller.began, succeeded });
        if self.started < self.released {
            self.record.shares[client] += u32::from(succeeded);
            match job.load {
                Load::Callers(_) if has_sent => self.start_call(client),
                Load::Callers(_) => {
                    let api = &self.scenario.api;
                    let rest = (api.latency + api.round_trip).min(LONGEST_REST_SECS);
                    self.agenda.book(self.now + rest, Event::Rested(client));
                }
                Load::Arrivals(_) => {}
            }
        } else if let Some(idle) = job.idle
            && self.record.endings.len() == self.released as usize
        {
            self.agenda.book(self.now + idle, Event::Resume);
        }
    }
}
