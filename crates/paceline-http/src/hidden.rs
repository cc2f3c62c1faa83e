//! Errors that hide in a 2xx reply, and how much of a body is worth reading.

use http::{HeaderMap, StatusCode};
use memchr::memmem;
use serde_json::Value;

use crate::classify::Meaning;
use crate::error_body::ErrorBody;
use crate::{BODY_LIMIT, Provider, Reply, decode, events, fields, json};

/// A 2xx document this large holds results, so decompressing or scanning it is wasted work.
const DOCUMENT_LIMIT: usize = 16 * 1024;
const FIRST_LOOK: usize = 64;

/// How much of a body to buffer before calling [`Provider::read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peek {
    /// The status and headers say it all.
    Nothing,
    /// Up to [`BODY_LIMIT`] bytes, or the end.
    Body,
    /// An event stream: until [`has_first_event`](crate::has_first_event), within the same limit.
    FirstEvent,
}

/// Where a preset's errors can hide under a 2xx status.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hiding {
    Nowhere,
    Streams,
    /// Also in the JSON answer to an inference call.
    StreamsAndJson,
    GraphQl,
}

pub(crate) struct HiddenError {
    pub body: ErrorBody,
    /// The status that the error stands for when its code is not known.
    pub status: u16,
    /// Whether results came with it, which proves that the request ran.
    pub after_output: bool,
}

impl Provider {
    /// How much of this reply's body [`read`](Self::read) needs. `path` is the request's.
    #[inline]
    #[doc(hidden)]
    pub fn peek(self, path: &str, status: StatusCode, headers: &HeaderMap) -> Peek {
        if status.as_u16() >= 400 {
            Peek::Body
        } else if status != StatusCode::OK || self.preset().hiding == Hiding::Nowhere {
            Peek::Nothing
        } else {
            self.peek_success(path, headers)
        }
    }

    fn peek_success(self, path: &str, headers: &HeaderMap) -> Peek {
        let hiding = self.preset().hiding;
        if hiding != Hiding::GraphQl && fields::has_media_type(headers, "text/event-stream") {
            // Our zstd decoder holds its output back, and a stream must not stall.
            let is_prompt = |coding| matches!(coding, "identity" | "gzip" | "deflate" | "br");
            let is_readable = fields::values(headers, "content-encoding").all(is_prompt);
            return if is_readable { Peek::FirstEvent } else { Peek::Nothing };
        }
        let length = || fields::first(headers, "content-length")?.parse::<usize>().ok();
        let may_hide = hiding != Hiding::Streams
            && self.rule_for(path).is_some()
            && fields::has_media_type(headers, "application/json")
            && length().is_none_or(|length| length < DOCUMENT_LIMIT);
        if may_hide { Peek::Body } else { Peek::Nothing }
    }
}

/// Whether an inference reply holds only what keeps a connection open while the model is busy:
/// blank lines, or a stream's comments.
pub(crate) fn is_blank(provider: Provider, reply: &Reply) -> bool {
    if provider.preset().hiding != Hiding::StreamsAndJson || reply.body.is_empty() {
        return false;
    }
    let is_stream = fields::has_media_type(reply.headers, "text/event-stream");
    let is_filler = |bytes: &[u8]| {
        let mut lines = bytes.split(|byte| matches!(byte, b'\n' | b'\r'));
        lines.all(|line| line.trim_ascii().is_empty() || (is_stream && line.starts_with(b":")))
    };
    // A short look settles nearly every reply, without decompressing it twice.
    let start = decode::content(reply.headers, reply.body, FIRST_LOOK);
    is_filler(&start) && {
        let content = decode::content(reply.headers, reply.body, BODY_LIMIT);
        content.len().max(reply.body.len()) < BODY_LIMIT && is_filler(&content)
    }
}

pub(crate) fn find(provider: Provider, reply: &Reply) -> Option<HiddenError> {
    let (hiding, headers) = (provider.preset().hiding, reply.headers);
    if fields::has_media_type(headers, "text/event-stream") {
        let streams = matches!(hiding, Hiding::Streams | Hiding::StreamsAndJson);
        return streams.then(|| in_stream(reply)).flatten();
    }
    let content = decode::content(headers, reply.body, DOCUMENT_LIMIT);
    let content = decode::trimmed(&content);
    if content.len() >= DOCUMENT_LIMIT {
        return None;
    }
    if content.starts_with(b"<") {
        return in_xml(headers, content);
    }
    if !mentions_error(content) {
        return None;
    }
    let root = json::parse_start(content);
    if root["ok"] == false && root["error"].is_string() {
        // Slack
        let body = ErrorBody::from_json(headers, &root);
        return Some(HiddenError { body, status: 400, after_output: false });
    }
    // A stored object, such as a failed job, has an `error` too, yet fetching it worked.
    let is_answer = root["id"].is_null() || root["choices"].is_array();
    if hiding == Hiding::StreamsAndJson && is_answer {
        let error = in_inference(headers, &root)?;
        return Some(HiddenError { after_output: !root["choices"][0].is_null(), ..error });
    }
    in_graphql(headers, &root)
}

/// Whether an `error` or `errors` member holds anything. Quotes inside JSON strings are escaped,
/// so generated text cannot match.
fn mentions_error(content: &[u8]) -> bool {
    memmem::find_iter(content, b"\"error").any(|start| {
        let rest = &content[start + b"\"error".len()..];
        let value = (rest.strip_prefix(b"\"").or(rest.strip_prefix(b"s\"")))
            .and_then(|rest| rest.trim_ascii_start().strip_prefix(b":"));
        value.is_some_and(|v| matches!(v.trim_ascii_start().first(), Some(b'{' | b'[' | b'"')))
    })
}

fn in_stream(reply: &Reply) -> Option<HiddenError> {
    let content = decode::content(reply.headers, reply.body, BODY_LIMIT);
    memmem::find(&content, b"error")?;
    events::events(&content).enumerate().find_map(|(index, event)| {
        let is_named = event.name == b"error";
        if !is_named && !event.data.iter().any(|line| memmem::find(line, b"\"error\"").is_some()) {
            return None;
        }
        let root = json::parse_start(&event.data.join(&b'\n'));
        let error = if is_named || root["type"] == "error" {
            unknown_failure(reply.headers, &root)
        } else if root["type"] == "response.failed" {
            HiddenError { after_output: true, ..unknown_failure(reply.headers, &root["response"]) }
        } else {
            in_inference(reply.headers, &root)?
        };
        Some(HiddenError { after_output: error.after_output || index > 0, ..error })
    })
}

fn in_inference(headers: &HeaderMap, root: &Value) -> Option<HiddenError> {
    let has_error = |holder: &&Value| match &holder["error"] {
        Value::Object(members) => !members.is_empty(),
        Value::String(message) => !message.is_empty(),
        _ => false,
    };
    let holder = [root, &root["choices"][0]].into_iter().find(has_error)?;
    Some(unknown_failure(headers, holder))
}

fn unknown_failure(headers: &HeaderMap, holder: &Value) -> HiddenError {
    HiddenError { body: ErrorBody::from_json(headers, holder), status: 500, after_output: false }
}

/// Only throttling counts: other GraphQL errors are part of the answer.
fn in_graphql(headers: &HeaderMap, root: &Value) -> Option<HiddenError> {
    root["errors"].as_array()?;
    let body = ErrorBody::from_json(headers, root);
    let after_output =
        root["data"].as_object().is_some_and(|data| data.values().any(|field| !field.is_null()));
    matches!(body.meaning(true), Some(Meaning::Throttled | Meaning::SecondaryLimit))
        .then_some(HiddenError { body, status: 429, after_output })
}

/// S3's `CompleteMultipartUpload` answers 200 first, and may then send an `Error` document.
fn in_xml(headers: &HeaderMap, content: &[u8]) -> Option<HiddenError> {
    let mut tags = content.split(|byte| *byte == b'<').skip(1);
    let root = tags.find(|tag| !tag.starts_with(b"?"))?;
    root.starts_with(b"Error>").then(|| HiddenError {
        body: ErrorBody::parse(headers, content),
        status: 400,
        after_output: false,
    })
}
