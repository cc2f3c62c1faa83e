//! The `[limits]` table.

use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;

use super::section::Section;
use crate::serve::Limits;

const KEYS: &[&str] = &[
    "max_connections",
    "max_header_size",
    "read_timeout",
    "stall_timeout",
    "max_replay_size",
    "max_body_memory",
    "shutdown_delay",
    "shutdown_grace",
];
/// About the most descriptors that Linux gives a process.
const MOST_CONNECTIONS: usize = 1_000_000;
/// hyper cannot read with less.
const LEAST_HEADER_SIZE: ByteSize = ByteSize::kib(8);
const MOST_HEADER_SIZE: ByteSize = ByteSize::mib(1);
const MOST_MEMORY: ByteSize = ByteSize::tib(1);
pub const SHORTEST_TIMEOUT: Duration = Duration::from_millis(1);
/// Anything longer is a slip, and far longer would overflow a timer.
pub const LONGEST_TIME: Duration = Duration::from_secs(86_400);

pub fn read(section: &Section) -> Result<Limits> {
    section.allow_only(KEYS, super::TOP_KEYS, "to the top of the file, above every heading")?;
    let size = |key, least, most| section.size(key, least, most);
    let time = |key, least| section.time(key, least, LONGEST_TIME);
    let (usual, nothing) = (Limits::default(), ByteSize(0));
    let limits = Limits {
        max_connections: section
            .number("max_connections", 1, MOST_CONNECTIONS)?
            .unwrap_or(usual.max_connections),
        max_header_size: size("max_header_size", LEAST_HEADER_SIZE, MOST_HEADER_SIZE)?
            .unwrap_or(usual.max_header_size),
        read_timeout: time("read_timeout", SHORTEST_TIMEOUT)?.unwrap_or(usual.read_timeout),
        stall_timeout: time("stall_timeout", SHORTEST_TIMEOUT)?.unwrap_or(usual.stall_timeout),
        max_replay_size: size("max_replay_size", nothing, MOST_MEMORY)?
            .unwrap_or(usual.max_replay_size),
        max_body_memory: size("max_body_memory", nothing, MOST_MEMORY)?
            .unwrap_or(usual.max_body_memory),
        shutdown_delay: time("shutdown_delay", Duration::ZERO)?.unwrap_or(usual.shutdown_delay),
        shutdown_grace: time("shutdown_grace", Duration::ZERO)?.unwrap_or(usual.shutdown_grace),
    };
    if limits.max_replay_size > limits.max_body_memory {
        let problem = "is above `max_body_memory`; lower it or raise that";
        return Err(section.error("max_replay_size", problem));
    }
    Ok(limits)
}
