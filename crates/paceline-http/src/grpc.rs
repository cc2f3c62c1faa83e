//! gRPC statuses, and the pushback that comes with them (gRFC A6).

use std::time::Duration;

use http::HeaderMap;
use paceline_core::Class;

use crate::{Reading, fields};

/// Reads a gRPC status from its code, its message and its metadata.
pub fn read_grpc(code: u32, message: &str, metadata: &HeaderMap) -> Reading {
    // Code 8 is also given when a message or a disk runs out of room, perhaps after the work is done.
    const ROOM: [&str; 6] = ["large", "size", "disk", "space", "storage", "memory"];
    let is_about_room = || {
        let message = message.to_lowercase().replace("%20", " ");
        let mut words = message.split(|c: char| !c.is_alphabetic());
        words.any(|word| ROOM.iter().any(|room| word.starts_with(room)))
    };
    let mut reading = match code {
        0 => return Reading::new(Class::Success, "the gRPC status is OK"),
        8 if is_about_room() => Reading::new(Class::Permanent, "the gRPC call ran out of room"),
        8 => Reading::new(Class::RateLimited, "RESOURCE_EXHAUSTED is a refusal for rate"),
        14 => Reading::new(Class::Overloaded, "UNAVAILABLE does not promise that nothing ran"),
        4 => Reading::new(Class::TimedOut, "the gRPC deadline passed"),
        1 | 2 | 10 | 13 => Reading::new(Class::Transient, "the gRPC failure may pass"),
        _ => {
            return Reading::new(
                Class::Permanent,
                "the same request would get the same gRPC status",
            );
        }
    };
    match fields::first(metadata, "grpc-retry-pushback-ms").map(str::parse) {
        Some(Ok(millis)) => {
            reading.verdict.wait = Some(Duration::from_millis(millis));
            reading.wait_source = Some("grpc-retry-pushback-ms");
        }
        // A negative or malformed pushback asks for no retry.
        Some(Err(_)) => reading.verdict.is_final = true,
        None => {}
    }
    reading
}

/// A call that fails before its first message has its status among the headers.
pub(crate) fn in_headers(headers: &HeaderMap) -> Option<Reading> {
    let code = fields::first(headers, "grpc-status")?.parse().ok().filter(|&code| code != 0)?;
    Some(read_grpc(code, fields::first(headers, "grpc-message").unwrap_or_default(), headers))
}
