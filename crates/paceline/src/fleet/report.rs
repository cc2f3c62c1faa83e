//! What a member tells the fleet about itself: numbers, fixed codes and the names of its lines.
//!
//! Members of different versions share a fleet, so unknown fields are ignored and missing ones
//! take their defaults.

use serde::{Deserialize, Serialize};

use crate::{BreakerState, Line, Snapshot, WaitCause};

/// The state of one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemberReport {
    /// Which side of an API it is on.
    pub role: Role,
    /// One for each API that it calls.
    pub lines: Vec<LineReport>,
}

impl MemberReport {
    /// Whether any of its lines is backing off.
    pub fn backing_off(&self) -> bool {
        self.lines.iter().any(|line| line.backing_off)
    }
}

/// Which side of an API a member is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It calls APIs.
    #[default]
    Client,
    /// It guards one.
    Gateway,
    /// A role that this version does not know.
    #[serde(other)]
    Other,
}

/// The state of one line. The fields are those of [`Snapshot`], which explains them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct LineReport {
    /// The name that the member gave the line. Read from Redis, it is outside text.
    pub name: String,
    pub backing_off: bool,
    pub paced: bool,
    #[serde(with = "BreakerName")]
    pub breaker: BreakerState,
    pub calls: u64,
    pub attempts: u64,
    pub retries: u64,
    pub gave_up: u64,
    pub queued: u64,
    pub sleeping: u64,
    pub in_flight: u64,
    pub allowed_rate: Option<f64>,
    pub sends_per_second: f64,
    pub retries_per_second: f64,
    /// Travels as its code.
    #[serde(with = "code")]
    pub waiting: Option<WaitCause>,
    pub resumes_in_seconds: Option<f64>,
    /// `route`, `key` or `line`: which calls a stop holds.
    pub waiting_scope: Option<String>,
}

impl LineReport {
    /// The line as it is now. Its recent rates are current if it is read about once a second.
    pub(super) fn of(name: &str, line: &Line) -> Self {
        Self::from_snapshot(name, &line.snapshot())
    }

    /// A gateway's upstream, which has traffic but no line.
    #[doc(hidden)]
    pub fn of_gateway(name: &str, sends_per_second: f64, queued: u64, in_flight: u64) -> Self {
        Self { name: name.to_owned(), sends_per_second, queued, in_flight, ..Self::default() }
    }

    /// The line as it was at `snapshot`.
    #[doc(hidden)]
    pub fn from_snapshot(name: &str, snapshot: &Snapshot) -> Self {
        Self {
            name: name.to_owned(),
            backing_off: snapshot.backing_off,
            paced: snapshot.paced,
            breaker: snapshot.breaker,
            calls: snapshot.calls,
            attempts: snapshot.attempts,
            retries: snapshot.retries,
            gave_up: snapshot.gave_up,
            queued: snapshot.queued as u64,
            sleeping: snapshot.sleeping as u64,
            in_flight: snapshot.in_flight,
            allowed_rate: snapshot.allowed_rate,
            sends_per_second: snapshot.sends_per_second,
            retries_per_second: snapshot.retries_per_second,
            waiting: snapshot.waiting,
            waiting_scope: snapshot.stall.map(|stall| stall.scope.as_str().to_owned()),
            resumes_in_seconds: snapshot.resumes_in.map(|wait| wait.as_secs_f64()),
        }
    }
}

/// How a breaker's state is written, in a report and in the binary's status.
#[doc(hidden)]
#[derive(Serialize, Deserialize)]
#[serde(remote = "BreakerState", rename_all = "snake_case")]
pub enum BreakerName {
    Closed,
    Open,
    HalfOpen,
}

mod code {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::WaitCause;

    pub fn serialize<S: Serializer>(cause: &Option<WaitCause>, to: S) -> Result<S::Ok, S::Error> {
        cause.map(WaitCause::as_str).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<WaitCause>, D::Error> {
        Ok(Option::<String>::deserialize(from)?.as_deref().and_then(WaitCause::from_code))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_survives_the_trip_and_carries_its_reason_as_a_code() {
        let line = Line::default();
        line.open_breaker();
        let report = MemberReport { role: Role::Client, lines: vec![LineReport::of("api", &line)] };
        let text = serde_json::to_string(&report).unwrap();
        assert!(text.contains(r#""waiting":"breaker_open""#), "{text}");
        assert_eq!(serde_json::from_str::<MemberReport>(&text).unwrap(), report);
        assert!(report.backing_off());
    }

    #[test]
    fn a_report_from_another_version_is_read_as_far_as_it_is_known() {
        let text = r#"{"role":"x","new":1,"lines":[{"calls":3,"waiting":"x","new":[]}]}"#;
        let lines = vec![LineReport { calls: 3, ..LineReport::default() }];
        let read: MemberReport = serde_json::from_str(text).unwrap();
        assert_eq!(read, MemberReport { role: Role::Other, lines });
    }
}
