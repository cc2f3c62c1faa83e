//! What a client asks of the proxy in its request headers.

use http::HeaderMap;
use http::header::HeaderName;
use paceline::http::RequestOptions;

use crate::serve::Problem;

const MAX_WAIT: HeaderName = HeaderName::from_static("paceline-max-wait");
const COST: HeaderName = HeaderName::from_static("paceline-cost");
/// Sent by the OpenAI and Anthropic SDKs, which retry by themselves.
pub const RETRY_COUNT: HeaderName = HeaderName::from_static("x-stainless-retry-count");

/// Reads the options and removes the headers that are ours.
pub fn take(headers: &mut HeaderMap) -> Result<RequestOptions, Problem> {
    let max_wait = consume(headers, MAX_WAIT, |text| paceline::parse_duration(text).ok()).map_err(
        |Invalid| {
            Problem::bad_request(
                "paceline-max-wait must be one duration with a unit, such as 500ms or 2m",
            )
        },
    )?;
    let cost = consume(headers, COST, |text| text.parse().ok()).map_err(|Invalid| {
        Problem::bad_request("paceline-cost must be one whole number, such as 1200")
    })?;
    let mut options = RequestOptions::default().max_wait(max_wait).cost(cost);
    options.mark_unrepeatable = headers.contains_key(RETRY_COUNT);
    Ok(options)
}

struct Invalid;

fn consume<T>(
    headers: &mut HeaderMap,
    name: HeaderName,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, Invalid> {
    let mut values = headers.get_all(&name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    let parsed = value.to_str().ok().and_then(parse).filter(|_| values.next().is_none());
    headers.remove(name);
    parsed.map(Some).ok_or(Invalid)
}
