//! A client's decisions: which call goes next, and when.

mod breaker;
mod call;
mod ceiling;
mod coverage;
mod fleet;
mod gate;
mod guard;
mod health;
mod line;
mod listener;
mod member;
#[cfg(all(test, loom))]
mod model;
mod options;
mod recent;
mod scheduler;
mod scope;
mod scopes;
mod slow_start;
mod status;
mod sync;
mod target;
mod throttle;
mod waiting;

pub use call::{Call, Next, Step};
pub use line::{Line, Occupied};
pub use listener::BreakerListener;
pub use member::Member;
pub use options::CallOptions;
use target::Target;
pub use throttle::{Throttle, ThrottleSlot};
