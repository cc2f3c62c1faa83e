//! Gathers what an error says about itself, from the shapes that vendors use.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use paceline_core::{Quota, Reset};
use serde_json::Value;

use crate::classify::Meaning;
use crate::json::{self, elements};
use crate::time::{self, SECOND};
use crate::wait::{self, Wait};
use crate::{fields, vendors};

/// More echoed headers than any limit needs.
const MOST_ECHOED_HEADERS: usize = 32;

#[derive(Default)]
pub(crate) struct ErrorBody {
    /// Codes, types and reasons, most specific first.
    codes: Vec<String>,
    /// Lowercased.
    messages: Vec<String>,
    is_daily_quota: bool,
    wait: Option<Wait>,
    /// A problem document's `retryable`.
    pub retryable: Option<bool>,
    /// The limit headers that OpenRouter repeats in the body.
    pub echoed: HeaderMap,
    pub cost: Option<Quota>,
}

impl ErrorBody {
    pub fn parse(headers: &HeaderMap, content: &[u8]) -> Self {
        let mut body = match content.first() {
            Some(b'<') => {
                Self { codes: xml_code(content).into_iter().collect(), ..Self::default() }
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
        let root = root.get(0).unwrap_or(root);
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

        body.wait = seconds(&root["retry_after"]).zip(Some("retry_after in the body"));
        elements(&error["details"]).iter().for_each(|detail| body.add_google_detail(detail));
        if fields::has_media_type(headers, "application/problem+json")
            || root["cloudflare_error"] == true
        {
            body.retryable = root["retryable"].as_bool();
        }
        let echoed = error["metadata"]["headers"].as_object().into_iter().flatten();
        body.echoed = echoed.take(MOST_ECHOED_HEADERS).filter_map(echoed_header).collect();
        body.cost = shopify_cost(&root["extensions"]["cost"]["throttleStatus"]);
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

    pub fn wait(&self) -> Option<Wait> {
        self.wait.or_else(|| self.messages.iter().find_map(|message| wait::in_prose(message)))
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

/// A float prints as the shortest decimal that reads back the same, which is the one that was sent.
fn seconds(number: &Value) -> Option<Duration> {
    time::decimal(&number.as_f64()?.to_string(), SECOND)
}

fn echoed_header((name, value): (&String, &Value)) -> Option<(HeaderName, HeaderValue)> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    Some((name.parse().ok()?, text.parse().ok()?))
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
