//! The tuned values of the concurrency limiter, and of a server's evidence of overload.

/// The chance that the knee lies under the level that is held, low enough to see its flat side.
pub const HOLD_ODDS: f64 = 0.35;
/// The chance that the knee lies under a trial's level; bolder trials overload more than they teach.
pub const TRIAL_ODDS: f64 = 0.8;
/// The relative error of latency at which a round ends; rough, as the curve pools rounds.
pub const PRECISION: f64 = 0.12;
/// No round is more precise than this, since its answers are not independent.
pub const LEAST_ERROR: f64 = 0.03;
/// The share of a change of level that is doubted in the next round, as stragglers blur it.
pub const CARRY_OVER: f64 = 0.25;
/// Under this spread of latency, answers come in waves, and their own mean beats Little's law.
pub const EVEN: f64 = 0.15;
/// About the standard errors by which new rounds must miss the curve before it is forgotten.
pub const SURPRISE: f64 = 3.0;
/// A client minds no mean latency under this share of its timeout: few replies take twice the mean.
pub const ROOMY: f64 = 0.5;
/// A first limit is at most this share of the pile, so that its effect is plain.
pub const FIRST_SHARE: f64 = 0.3;
/// The same for a client, whose pile has already timed out: too high a limit costs another collapse.
pub const CLIENT_FIRST_SHARE: f64 = 0.2;
/// The log of the likelihood ratio that counts as evidence; the tests are repeated, so it is high.
pub const SUSPECT: f64 = 8.0;
/// The same, to shed with no sign yet that holding back helps.
pub const CERTAIN: f64 = 11.0;
/// Requests must be this many times slower than others, which drift does not explain.
pub const SLOWER: f64 = 1.15;
/// Load has surged at this many times the usual, whose own measure is rough.
pub const SURGE: f64 = 1.5;
