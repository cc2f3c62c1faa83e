//! The ways in which a call fails, with their remedies.

use std::fmt;

use http::StatusCode;
use paceline::Reason;
use paceline::http::{Error, ErrorKind, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    LeftWaiting,
    LeftRunning,
    LeftReading,
    /// The upstream's last answer, and why it was the last.
    Answered(StatusCode, Reason),
    Unanswered(ErrorKind),
    /// The line never sent it.
    Unsent(Reason),
    /// It never joined the line.
    Rejected,
    Cut,
}

impl Failure {
    pub fn of_response(status: StatusCode, outcome: Option<&Outcome>) -> Option<Self> {
        Some(Self::Answered(status, outcome?.gave_up?.reason))
    }

    pub fn of_error(error: &Error) -> Self {
        match (error.kind(), error.outcome().gave_up) {
            (ErrorKind::Refused, Some(gave_up)) => Self::Unsent(gave_up.reason),
            (kind, _) => Self::Unanswered(kind),
        }
    }

    /// Whether a client would think it worth another try.
    pub fn may_pass(self) -> bool {
        match self {
            Self::Answered(status, Reason::Permanent) => matches!(status.as_u16(), 401 | 409),
            _ => self != Self::Rejected,
        }
    }

    /// A fixed name for programs.
    pub fn code(self) -> String {
        match self {
            Self::LeftWaiting => "left_waiting",
            Self::LeftRunning => "left_running",
            Self::LeftReading => "left_reading",
            Self::Answered(status, _) => return format!("status_{}", status.as_u16()),
            Self::Unanswered(ErrorKind::Connect) => "unreachable",
            Self::Unanswered(ErrorKind::Certificate) => "certificate",
            Self::Unanswered(ErrorKind::TimedOut) => "timed_out",
            Self::Unanswered(_) => "broken",
            Self::Unsent(reason) => reason.as_str(),
            Self::Rejected => "rejected",
            Self::Cut => "cut",
        }
        .into()
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::LeftWaiting
            | Self::Unsent(Reason::MaxElapsed)
            | Self::Answered(_, Reason::MaxElapsed) => {
                "if it timed out, raise the client's timeout or start fewer calls at once"
            }
            Self::LeftRunning | Self::LeftReading => "if it timed out, raise the client's timeout",
            Self::Unsent(Reason::MaxWait) | Self::Answered(_, Reason::MaxWait) => {
                "run it again later, or raise --max-wait"
            }
            Self::Unsent(Reason::QueueFull) => "raise --max-queue",
            Self::Unsent(Reason::TooLarge) => "make the request smaller",
            Self::Answered(_, Reason::NotRepeatable) | Self::Unanswered(ErrorKind::Broken) => {
                "check whether it took effect; a rule can mark it as repeatable"
            }
            Self::Answered(status, Reason::Permanent) => match status.as_u16() {
                401 | 403 => "check the key and its permissions",
                402 | 429 => "check the account's credit and limits",
                _ => "the response says why",
            },
            Self::Unanswered(ErrorKind::Connect) => "check the URL, and that the server is up",
            Self::Unanswered(ErrorKind::Certificate) => "name its authority in SSL_CERT_FILE",
            Self::Unanswered(ErrorKind::TimedOut) => "raise --attempt-timeout or the deadline",
            Self::Unanswered(ErrorKind::OutOfDescriptors) => "each call takes two",
            Self::Unanswered(_) | Self::Rejected => "the response says why",
            Self::Answered(..) | Self::Unsent(_) | Self::Cut => "run it again later",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LeftWaiting => f.write_str("the caller left while waiting in the queue"),
            Self::LeftRunning => {
                f.write_str("the caller left after it was sent, so it may have run")
            }
            Self::LeftReading => f.write_str("the caller left before the response ended"),
            Self::Answered(status, _) if status.is_success() => {
                f.write_str("the server reported an error inside a success")
            }
            Self::Answered(status, Reason::Permanent) => {
                write!(f, "the server answered {}", status.as_u16())
            }
            Self::Answered(status, reason) => {
                write!(f, "the server answered {}, and {reason}", status.as_u16())
            }
            Self::Unanswered(kind) => kind.fmt(f),
            Self::Unsent(reason) => write!(f, "not sent, as {reason}"),
            Self::Rejected => f.write_str("paceline could not forward it"),
            Self::Cut => f.write_str("the server cut its response short"),
        }
    }
}
