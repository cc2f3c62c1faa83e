//! Tells a backlog from an upstream that is merely slow, without holding anything back.
//!
//! However slow or mixed its answers, an upstream with room answers a steady share of arrivals
//! within any given time. Under a backlog that share keeps falling while requests pile up. A step
//! in latency makes it fall only once.

use crate::Moment;

/// The fewest answers that make a window.
const SMALLEST_WINDOW: usize = 8;
/// The fewest seconds that make one, so that a busy server seldom stops to judge.
const SHORTEST_WINDOW: f64 = 0.01;
/// The latest latencies kept of a window.
const KEPT: usize = 64;
/// Latency, or the pile of requests, has grown when it is this many times what it was.
const GROWN: f64 = 1.25;
/// The share of prompt answers has fallen when it is under this much of what it was.
const FALLEN: f64 = 0.6;
/// The fall must also be this many standard deviations.
const SIGNIFICANT: f64 = 2.0;
/// Latency under this many seconds harms nobody, and scheduling alone can cause it.
const HARMLESS: f64 = 0.04;
/// Falls in a row that show overload, when under [`STEEP`] of the arrivals are answered.
const STEEP_FALLS: u32 = 2;
const STEEP: f64 = 0.7;
/// Falls that show a milder one, given a pile larger than a common pool of connections.
const MILD_FALLS: u32 = 4;
const MILD_PILE: u64 = 128;
/// The first limit's room over the concurrency that the upstream seems able to use.
const ROOM: f64 = 1.5;

/// An earlier window, against which later ones are read.
#[derive(Clone, Copy, Debug)]
struct Mark {
    /// The seconds within which most of its answers came.
    prompt: f64,
    /// The share of arrivals that were answered so promptly.
    share: f64,
    awaiting: u64,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    began: Option<Moment>,
    arrivals: usize,
    answers: usize,
    prompt_answers: usize,
    latencies: Vec<f64>,
    mark: Option<Mark>,
    falls: u32,
    /// The mean latency before the falls began.
    base: f64,
}

impl Backlog {
    pub fn on_admit(&mut self) {
        self.arrivals += 1;
    }

    /// Gives a first limit, once there is a backlog.
    pub fn on_answer(&mut self, latency: f64, awaiting: u64, now: Moment) -> Option<f64> {
        match self.latencies.get_mut(self.answers % KEPT) {
            Some(oldest) => *oldest = latency,
            None => self.latencies.push(latency),
        }
        self.answers += 1;
        self.prompt_answers += usize::from(self.mark.is_some_and(|mark| latency <= mark.prompt));
        let span = now.secs_since(*self.began.get_or_insert(now));
        // Within a fraction of one latency, answers only mirror a bunch of earlier arrivals.
        let shortest = self.mark.map_or(0.0, |mark| mark.prompt / 2.0).max(SHORTEST_WINDOW);
        if self.answers < SMALLEST_WINDOW || span < shortest {
            return None;
        }
        let limit = self.judge(awaiting, span);
        self.latencies.clear();
        (self.began, self.arrivals, self.answers, self.prompt_answers) = (Some(now), 0, 0, 0);
        limit
    }

    fn judge(&mut self, awaiting: u64, span: f64) -> Option<f64> {
        let (arrivals, answers) = (self.arrivals as f64, self.answers as f64);
        let kept = self.latencies.len();
        let rank = (kept - 1) * 3 / 4;
        let prompt = *self.latencies.select_nth_unstable_by(rank, f64::total_cmp).1;
        let answered = answers / arrivals.max(answers);
        let share = answered * (rank + 1) as f64 / kept as f64;
        let fresh = Mark { prompt, share, awaiting };
        let Some(mark) = self.mark.filter(|mark| awaiting > mark.awaiting) else {
            self.base = self.latencies.iter().sum::<f64>() / kept as f64;
            (self.mark, self.falls) = (Some(fresh), 0);
            return None;
        };
        let expected = arrivals * mark.share;
        let low = (expected * FALLEN).min(expected - SIGNIFICANT * expected.sqrt());
        let has_fallen = (self.prompt_answers as f64) < low
            && prompt > mark.prompt * GROWN
            && awaiting as f64 > mark.awaiting as f64 * GROWN;
        if !has_fallen {
            return None;
        }
        (self.mark, self.falls) = (Some(fresh), self.falls + 1);
        let is_steep = self.falls >= STEEP_FALLS && answered < STEEP;
        let is_mild = self.falls >= MILD_FALLS && awaiting > MILD_PILE;
        // By Little's law. An upstream that shares its processor answers far less than it could.
        let rate = answers.max(arrivals / 3.0) / span;
        let limit = (rate * self.base * ROOM).min(awaiting as f64);
        (prompt > HARMLESS && (is_steep || is_mild)).then_some(limit)
    }
}
