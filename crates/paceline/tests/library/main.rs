//! The calling API and the attribute, as a user's program sees them.

mod attribute;
mod blocking;
mod calling;
mod events;
#[cfg(feature = "reqwest")]
mod judges;
#[cfg(feature = "metrics")]
mod metrics;
mod misuse;
mod signatures;
mod waiting;

use std::time::Duration;

use paceline::{Line, LineBuilder};

const SECOND: Duration = Duration::from_secs(1);

fn build(builder: LineBuilder) -> Line {
    builder.seed(1).build().unwrap()
}

/// Counts an attempt, and fails unless it is at least the `nth`.
fn succeed_on(nth: u32, attempts: &mut u32) -> std::io::Result<u32> {
    *attempts += 1;
    if *attempts < nth {
        Err(std::io::Error::other(format!("failure {attempts}")))
    } else {
        Ok(*attempts)
    }
}
