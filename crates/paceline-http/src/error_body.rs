//! Gathers what an error says about itself, from the shapes that vendors use.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use paceline_core::{Quota, Reset};
use serde_json::Value;

use crate::classify::Meaning;
use crate::json::{self, elements};
use crate::time::{self, Clock};
use crate::wait::{self, Wait};
use crate::{codes, fields, vendors};

/// More echoed headers than any limit needs.
const MOST_ECHOED_HEADERS: usize = 32;

const CODE_MEMBERS: &[&str] = &[
    "code",
    "Code",
    "errorCode",
    "error_code",
    "ErrorCode",
    "errorType",
    "error_type",
    "__type",
    "type",
    "reason",
    "status",
    "name",
    "category",
    "error",
];
const MESSAGE_MEMBERS: &[&str] =
    &["message", "Message", "msg", "detail", "description", "error_description", "errorMessage"];

#[derive(Default)]
pub(crate) struct ErrorBody {
    /// Codes, types and reasons, most specific first.
    codes: Vec<String>,
    /// Lowercased.
    messages: Vec<String>,
    is_daily_quota: bool,
    /// Whether a code that is in no table says that calls came too fast.
    pub names_rate_limit: bool,
    /// Discord's `"global": true`.
    pub is_global: bool,
    /// Google's `RetryInfo`.
    wait: Option<Wait>,
    wait_members: Vec<wait::Member>,
    /// A problem document's `retryable`.
    pub retryable: Option<bool>,
    /// The limit headers that OpenRouter repeats in the body.
    pub echoed: HeaderMap,
    pub cost: Option<Quota>,
    /// How long that quota takes to cover the cost that was refused.
    pub refill_wait: Option<Duration>,
}

impl ErrorBody {
    pub fn parse(headers: &HeaderMap, content: &[u8]) -> Self {
        let mut body = match content.first() {
            Some(b'<') => {
                let code = xml_code(content);
                let names_rate_limit =
                    code.as_ref().is_some_and(|code| codes::names_rate_limit(code, &[]));
                Self { codes: code.into_iter().collect(), names_rate_limit, ..Self::default() }
            }
            Some(b'{' | b'[') => Self::from_json(headers, &json::parse_start(content)),
            _ => Self::default(),
        };
        let query_code = fields::first(headers, "x-amzn-query-error")
            .and_then(|value| value.split(';').next())
            .filter(|code| !code.is_empty());
        if let Some(code) = query_code.or_else(|| fields::first(headers, "x-amzn-errortype")) {
            body.codes = vec![aws_code(code).to_owned()];
        }
        body
    }

    pub fn from_json(headers: &HeaderMap, root: &Value) -> Self {
        // Google's streaming calls wrap the error in an array.
        let (whole, root) = (root, root.get(0).unwrap_or(root));
        let error = &root["error"];
        let mut body = Self::default();

        body.add_code(&error["details"]["error_code"]);
        body.add_code(error);
        let listed = elements(&error["errors"]).iter().chain(elements(&root["errors"]));
        for entry in [error, root].into_iter().chain(listed) {
            for key in ["code", "Code", "__type", "reason", "status"] {
                body.add_code(&entry[key]);
            }
            body.add_code(&entry["extensions"]["code"]);
            // A problem's type is a URI that ends in its name.
            let name = entry["type"].as_str().and_then(|uri| uri.rsplit(['/', '#']).next());
            body.codes.extend(name.map(str::to_owned));
            body.messages.extend(entry["message"].as_str().map(str::to_lowercase));
        }
        body.messages.extend(error.as_str().map(str::to_lowercase));

        body.names_rate_limit = names_rate_limit(whole);
        body.wait_members = wait::members(root);
        body.is_global = root["global"] == true || error["global"] == true;
        elements(&error["details"]).iter().for_each(|detail| body.add_google_detail(detail));
        if fields::has_media_type(headers, "application/problem+json")
            || root["cloudflare_error"] == true
        {
            body.retryable = root["retryable"].as_bool();
            // RFC 9457 has a member of the wrong type skipped.
            if root["retry_after"].is_string() {
                body.wait_members.clear();
            }
        }
        let echoed = error["metadata"]["headers"].as_object().into_iter().flatten();
        body.echoed = echoed.take(MOST_ECHOED_HEADERS).filter_map(echoed_header).collect();
        body.cost = shopify_cost(&root["extensions"]["cost"]["throttleStatus"]);
        body.refill_wait = shopify_wait(&root["extensions"]["cost"]);
        body
    }

    /// The weightiest meaning among the codes and, if `with_messages`, the messages.
    pub fn meaning(&self, with_messages: bool) -> Option<Meaning> {
        let by_code = self.codes.iter().filter_map(|code| {
            let mut known = vendors::ALL.iter().flat_map(|vendor| vendor.codes);
            let status = || code.parse().ok().filter(|status| (400..600).contains(status));
            (known.find(|(name, _)| name == code).map(|(_, meaning)| *meaning))
                .or_else(|| status().map(Meaning::LikeStatus))
        });
        let by_phrase = (vendors::ALL.iter().flat_map(|vendor| vendor.phrases))
            .filter(|(phrase, _)| with_messages && self.messages.iter().any(|m| says(m, phrase)))
            .map(|(_, meaning)| *meaning);
        let daily = self.is_daily_quota.then_some(Meaning::DailyQuota);
        by_code.chain(by_phrase).chain(daily).min_by_key(|meaning| meaning.rank())
    }

    /// Whether the server turned the request away at the door of a full queue.
    pub fn is_queue_full(&self) -> bool {
        let says_so = |text: &String| vendors::FULL_QUEUE.iter().any(|it| text.contains(it));
        self.messages.iter().any(says_so)
    }

    /// A wait that has a member to itself.
    pub fn stated_wait(&self, clock: &Clock) -> Option<Wait> {
        self.wait.max(wait::in_members(&self.wait_members, clock))
    }

    pub fn prose_wait(&self) -> Option<Wait> {
        self.messages.iter().find_map(|message| wait::in_prose(message))
    }

    fn add_code(&mut self, code: &Value) {
        match code {
            Value::String(code) => self.codes.push(aws_code(code).to_owned()),
            Value::Number(code) => self.codes.push(code.to_string()),
            _ => {}
        }
    }

    fn add_google_detail(&mut self, detail: &Value) {
        if detail["@type"].as_str().is_some_and(|name| name.ends_with("google.rpc.RetryInfo")) {
            let delay = detail["retryDelay"].as_str().and_then(time::with_units);
            self.wait = self.wait.max(delay.zip(Some("RetryInfo in the body")));
        }
        self.is_daily_quota |= elements(&detail["violations"])
            .iter()
            .filter_map(|violation| violation["quotaId"].as_str())
            .any(|id| vendors::GOOGLE_DAILY_QUOTAS.iter().any(|marker| id.contains(marker)));
    }
}

/// Whether the phrase occurs other than as the start of a number, as `limit: 0` does in `limit: 0.5`.
fn says(message: &str, phrase: &str) -> bool {
    message.split(phrase).skip(1).any(|rest| {
        !rest.strip_prefix('.').unwrap_or(rest).starts_with(|c: char| c.is_ascii_digit())
    })
}

/// AWS wraps a code as `namespace#Code:documentation`.
fn aws_code(text: &str) -> &str {
    let text = text.split_once(':').map_or(text, |(code, _)| code);
    text.rsplit_once('#').map_or(text, |(_, code)| code)
}

fn xml_code(content: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(content);
    let (code, _) = text.split_once("<Code>")?.1.split_once("</Code>")?;
    Some(code.trim().to_owned())
}

/// Of several errors each must say so, since the others may be about parts that ran.
fn names_rate_limit(root: &Value) -> bool {
    let says_so = |entry: &Value| {
        let texts = |keys: &'static [&str]| keys.iter().filter_map(|key| entry[key].as_str());
        let messages = Vec::from_iter(texts(MESSAGE_MEMBERS).map(str::to_lowercase));
        let names = texts(CODE_MEMBERS).chain(entry["extensions"]["code"].as_str());
        // A problem's type is a URI that ends in its name.
        let mut names = names.chain(entry.as_str()).filter_map(|it| it.rsplit(['/', '#']).next());
        !messages.iter().any(|message| message.contains("too large"))
            && names.any(|name| codes::names_rate_limit(name, &messages))
    };
    // Results beside the errors show that a part ran.
    let is_result = |(key, value): (&String, &Value)| {
        !["errors", "details", "messages"].contains(&key.as_str())
            && elements(value).iter().any(Value::is_object)
    };
    if root["errors"].is_array() && root.as_object().is_some_and(|all| all.iter().any(is_result)) {
        return false;
    }
    // In a list of a form's errors, a bare `name` is that of a field.
    let names_a_field = |entry: &Value| {
        entry["name"].as_str().is_some_and(|name| matches!(name, "rate_limit" | "rateLimit"))
    };
    if elements(&root["errors"]).iter().any(names_a_field) {
        return false;
    }
    let listed = [root, &root["errors"], &root["error"]["errors"]].map(elements);
    match listed.into_iter().find(|list| !list.is_empty()) {
        Some(list) if list.len() > 1 => list.iter().all(says_so),
        list => {
            let nested = ["error", "detail"].map(|key| &root[key]);
            let nested = nested.into_iter().filter(|entry| entry.is_object());
            list.into_iter().flatten().chain([root]).chain(nested).any(says_so)
        }
    }
}

fn echoed_header((name, value): (&String, &Value)) -> Option<(HeaderName, HeaderValue)> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Some((name.parse().ok()?, text.parse().ok()?))
}

fn shopify_wait(cost: &Value) -> Option<Duration> {
    let status = |key| cost["throttleStatus"][key].as_f64();
    let missing = cost["requestedQueryCost"].as_f64()? - status("currentlyAvailable")?;
    let wait = Duration::try_from_secs_f64(missing / status("restoreRate")?).ok()?;
    Some(time::round_up_to_millis(wait))
}

fn shopify_cost(status: &Value) -> Option<Quota> {
    let number = |key| status[key].as_f64().filter(|number| *number >= 0.0);
    let (remaining, limit) = (number("currentlyAvailable")?, number("maximumAvailable"));
    let refill = || Duration::try_from_secs_f64((limit? - remaining) / number("restoreRate")?).ok();
    Some(Quota {
        remaining: remaining as u64,
        limit: limit.map(|limit| limit as u64),
        reset: refill().map(Reset::FullAgain),
        window: None,
    })
}
