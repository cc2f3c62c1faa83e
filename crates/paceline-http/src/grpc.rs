//! gRPC statuses, and the pushback that comes with them (gRFC A6).

use std::time::Duration;

use http::HeaderMap;
use paceline_core::Class;

use crate::{Reading, fields};

/// Reads a gRPC status from its code, its message and its metadata.
pub fn read_grpc(code: u32, message: &str, metadata: &HeaderMap) -> Reading {
    // The same code is given to a message that is too large, which may be the answer.
    let is_about_size = || ["larger", "large", "size"].iter().any(|word| message.contains(word));
    let mut reading = match code {
        0 => return Reading::new(Class::Success, "the gRPC status is OK"),
        8 if is_about_size() => Reading::new(Class::Permanent, "a gRPC message is too large"),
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
