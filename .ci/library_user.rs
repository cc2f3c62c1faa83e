//! The program of a fresh crate that depends on paceline. `.ci/install` runs it.

use std::cell::Cell;
use std::io::{Error, ErrorKind, Result};

fn succeed_on_third(attempts: &Cell<u32>) -> Result<u32> {
    attempts.set(attempts.get() + 1);
    if attempts.get() < 3 {
        Err(Error::from(ErrorKind::ConnectionReset))
    } else {
        Ok(attempts.take())
    }
}

#[paceline::retry(max_attempts = 3, base = "10ms")]
fn with_attribute(attempts: &Cell<u32>) -> Result<u32> {
    succeed_on_third(attempts)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let attempts = Cell::new(0);
    let line = paceline::Line::default();
    assert_eq!(line.call(|| async { succeed_on_third(&attempts) }).await.unwrap(), 3);
    assert_eq!(line.call_blocking(|| succeed_on_third(&attempts)).unwrap(), 3);
    assert_eq!(with_attribute(&attempts).unwrap(), 3);
}
