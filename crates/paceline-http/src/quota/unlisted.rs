//! Families of quota headers that no table lists, found by the shape of their names.

use std::time::Duration;

use http::HeaderMap;
use paceline_core::{Quota, Reset};

use super::{MOST_JOINED_VALUES, Quotas, Unit, count, is_quota_header, names_rate_limit};
use crate::time::{self, Clock, MILLISECOND, SECOND};
use crate::{fields, vendors};

/// More families than any API sends.
const MOST_FAMILIES: usize = 16;
/// Words for a period in a header's name, and its seconds.
const PERIODS: [(&[&str], u64); 4] = [
    (&["second", "secondly", "sec", "1s"], 1),
    (&["minute", "minutely", "min", "minlimit", "appminlimit", "1m"], 60),
    (&["hour", "hourly", "hourlimit", "1h"], 3600),
    (&["day", "daily", "daylimit", "1d"], 86_400),
];
/// What a quota can count that is neither calls nor the tokens that we estimate.
const OTHER_UNITS: [&str; 8] =
    ["output", "completion", "cost", "point", "complexity", "byte", "size", "weight"];

struct Found<'a> {
    name: &'a str,
    quota: Quota,
    /// When a window that names no reset is likely to end.
    likely_end: Option<Duration>,
}

impl Quotas {
    pub(super) fn read_unlisted(&mut self, headers: &HeaderMap, clock: &Clock) {
        let names = headers.keys().map(|name| name.as_str()).filter(|name| is_unlisted(name));
        let mut found = Vec::new();
        for name in names {
            if found.len() >= MOST_FAMILIES {
                break;
            } else if name.contains("remaining") {
                found.extend(by_remaining(headers, name, clock));
            } else if let Some(stem) = name.strip_suffix("-usage").or(name.strip_suffix("-used")) {
                found.extend(by_usage(headers, name, stem, clock));
            } else {
                found.extend(by_parameters(headers, name, clock));
            }
        }
        found.sort_by_key(|it| it.quota.reset.is_none());
        found.iter().for_each(|it| self.add_found(it));
    }

    fn add_found(&mut self, &Found { name, quota, likely_end }: &Found) {
        let is_other_unit = OTHER_UNITS.iter().any(|unit| name.contains(unit));
        let (unit, known) = if is_other_unit || name.contains("tokens") {
            (Unit::Cost, self.cost)
        } else {
            (Unit::Requests, self.requests)
        };
        // A count with no reset sets no pace, so it must not displace one that does.
        let would_displace = quota.reset.is_none() && known.is_some_and(|it| it.reset.is_some());
        if quota.limit == Some(0) || (quota.remaining > 0 && (is_other_unit || would_displace)) {
            return;
        }
        if matches!(quota.reset, Some(Reset::FullAgain(_))) {
            return self.add(unit, quota);
        }
        // Kong repeats its tightest quota in the IETF's headers, which have the true reset.
        let is_copy = known.is_some_and(|it| (it.remaining, it.limit) == (0, quota.limit));
        if quota.remaining == 0 && !(would_displace && is_copy) {
            self.spent_for = self.spent_for.max(likely_end);
        }
        self.add_window(unit, quota);
    }
}

fn is_unlisted(name: &str) -> bool {
    let mut listed = vendors::ALL.iter().flat_map(|vendor| vendor.quotas);
    is_quota_header(name)
        && !matches!(name, "ratelimit" | "beta-ratelimit")
        // Those of Anthropic's that the table leaves out are left out on purpose.
        && !name.starts_with("anthropic-")
        && !listed.any(|family| family.names.contains(&name))
        && !name.contains("concurren")
}

/// `X-RateLimit-Remaining-Minute` or `X-Acme-RateLimit-Daily-Remaining`, and the headers whose
/// names have another word in the place of `Remaining`.
fn by_remaining<'a>(headers: &HeaderMap, name: &'a str, clock: &Clock) -> Option<Found<'a>> {
    let sibling = |word: &str| fields::first(headers, &name.replacen("-remaining", word, 1));
    let remaining = count(fields::first(headers, name)?)?;
    let limit = ["-limit", "-max", "-total", ""].into_iter().find_map(sibling);
    if limit.is_some_and(|limit| limit.starts_with('-')) {
        return None;
    }
    let reset = ["-reset-after", "-reset", "-resets"].into_iter().find_map(sibling);
    let reset = reset.and_then(|text| match time::with_units(text) {
        // OpenAI's way to write a span, which goes with its buckets.
        Some(span) => Some(Reset::FullAgain(span)),
        None => clock.until_reset(text).map(Reset::WindowEnds),
    });
    let interval = [("-interval-milliseconds", MILLISECOND), ("-interval", SECOND)]
        .into_iter()
        .find_map(|(word, unit)| time::decimal(sibling(word)?, unit))
        .filter(|interval| !interval.is_zero());
    let period = period(name);
    let window = interval.or(period).filter(|_| !matches!(reset, Some(Reset::FullAgain(_))));
    // Without a time, `X-Storage-Quota-Remaining` is not about rate.
    if !names_rate_limit(name) && reset.is_none() && window.is_none() {
        return None;
    }
    let likely_end = (remaining == 0 && reset.is_none())
        .then(|| interval.or_else(|| Some(clock.until_next(period?))))
        .flatten();
    let quota = Quota { remaining, limit: limit.and_then(count), reset, window };
    Some(Found { name, quota, likely_end })
}

/// `X-RateLimit-Usage: 314,27536` beside `X-RateLimit-Limit: 600,30000`.
fn by_usage<'a>(headers: &HeaderMap, name: &'a str, stem: &str, clock: &Clock) -> Vec<Found<'a>> {
    if headers.contains_key(format!("{stem}-remaining")) {
        return Vec::new();
    }
    let (limit_name, reset_name) = (format!("{stem}-limit"), format!("{stem}-reset"));
    let pairs = fields::values(headers, name).zip(fields::values(headers, &limit_name));
    let found = |(index, (used, limit))| {
        let limit = count(limit)?;
        let remaining = limit.saturating_sub(count(used)?);
        let reset = fields::values(headers, &reset_name).nth(index);
        let reset = reset.and_then(|text| clock.until_reset(text)).map(Reset::WindowEnds);
        let quota = Quota { remaining, limit: Some(limit), reset, window: None };
        Some(Found { name, quota, likely_end: None })
    };
    pairs.take(MOST_JOINED_VALUES).enumerate().filter_map(found).collect()
}

/// `Acme-RateLimit-Search: total=100; remaining=99; resets=41`.
fn by_parameters<'a>(headers: &HeaderMap, name: &'a str, clock: &Clock) -> Option<Found<'a>> {
    let line = fields::first(headers, name)?;
    let parameter = |keys: &[&str]| {
        let mut pairs = line.split([';', ',']).filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(key, _)| keys.contains(key)).map(|(_, value)| value)
    };
    let remaining = count(parameter(&["remaining"])?)?;
    let limit = parameter(&["limit", "total"]).and_then(count);
    let reset = parameter(&["reset", "resets"]).and_then(|text| clock.until_reset(text));
    let quota = Quota { remaining, limit, reset: reset.map(Reset::WindowEnds), window: None };
    Some(Found { name, quota, likely_end: None })
}

fn period(name: &str) -> Option<Duration> {
    // After a number, as in `10-second`, the word is only a unit.
    let mut words = name.split('-').take_while(|word| word.parse::<u32>().is_err());
    let named = words.find_map(|word| PERIODS.iter().find(|(names, _)| names.contains(&word)));
    named.map(|&(_, seconds)| Duration::from_secs(seconds))
}
