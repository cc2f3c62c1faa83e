//! Many members of one fleet in one process, for `bench/run fleet`. It prints its calls so far.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use paceline::fleet::{Fleet, FleetState};
use paceline::{Line, Rate};
use tokio::time::{interval, sleep};

/// Shared by all members, and too high to hold any back.
const PER_SECOND: u32 = 1_000_000;
const JOIN_PATIENCE: Duration = Duration::from_secs(10);
const PRINT_EVERY: Duration = Duration::from_millis(100);
/// It ends by itself after a minute, should nobody end it.
const PRINTS: u32 = 600;

#[derive(Parser)]
struct Args {
    redis: String,
    members: usize,
    /// Each member's calls a second.
    calls: u32,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut members = Vec::new();
    for _ in 0..args.members {
        let fleet = Fleet::connect(&args.redis, "crowd")?;
        let line = Line::builder().rate(Rate::per_second(PER_SECOND)).build()?;
        fleet.join("api", &line);
        members.push((fleet, line));
    }
    for (fleet, line) in &members {
        let state = fleet.wait_until_joined(JOIN_PATIENCE);
        ensure!(state == FleetState::Connected, "a member did not join: {state:?}");
        tokio::spawn(keep_calling(line.clone(), Duration::from_secs(1) / args.calls.max(1)));
    }
    for _ in 0..PRINTS {
        println!("calls {}", members.iter().map(|(_, line)| line.snapshot().calls).sum::<u64>());
        sleep(PRINT_EVERY).await;
    }
    Ok(())
}

async fn keep_calling(line: Line, gap: Duration) {
    let mut ticks = interval(gap);
    while line.call(|| async { Ok::<_, std::io::Error>(()) }).await.is_ok() {
        ticks.tick().await;
    }
}
