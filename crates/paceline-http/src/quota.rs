//! Quotas that a reply reports.

mod unlisted;

use std::cmp::Reverse;
use std::time::Duration;

use http::HeaderMap;
use paceline_core::{Quota, Reset};
use sfv::{BareItem, Dictionary, Item, ListEntry};

use crate::time::{self, Clock, SECOND};
use crate::{fields, vendors};

/// Shopify's default bucket of 40 drains 2 a second.
const SHOPIFY_DRAIN_TIME: Duration = Duration::from_secs(20);
/// Reddit joins two values with a comma; a long run of them is junk that would be slow to pair.
const MOST_JOINED_VALUES: usize = 8;

/// Whether a header can start a quota. It runs on every reply, so most names end at one comparison.
#[inline]
pub fn is_quota_header(name: &str) -> bool {
    match name.as_bytes() {
        [b'x', ..] if name.starts_with("x-rate") || name.starts_with("x-shopify-shop") => true,
        [b'r', ..] if name.starts_with("ratelimit") => true,
        [b'c', b'o', b'n', b't', b'e', b'n', b't', b'-', ..] => false,
        _ if name.len() < "beta-ratelimit".len() => false,
        _ if name.contains("limit") => names_rate_limit(name) || name.contains("remaining"),
        _ => name.ends_with("quota-remaining"),
    }
}

fn names_rate_limit(name: &str) -> bool {
    name.contains("ratelimit") || name.contains("rate-limit")
}

/// Three headers that describe one quota.
#[derive(Clone, Copy)]
pub(crate) struct Family {
    /// Limit, remaining and reset.
    names: [&'static str; 3],
    is_window: bool,
    unit: Unit,
    least_remaining: u64,
    /// The limit of a quota that these headers may only be repeating.
    original: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Requests,
    Cost,
    /// Calls in flight, which say nothing of a rate.
    Concurrency,
}

impl Family {
    /// A quota whose reset is the end of a window.
    pub const fn window(names: [&'static str; 3]) -> Self {
        Self { names, is_window: true, unit: Unit::Requests, least_remaining: 0, original: None }
    }

    /// A quota that refills steadily, whose reset is when it is full again.
    pub const fn bucket(names: [&'static str; 3]) -> Self {
        Self { is_window: false, ..Self::window(names) }
    }

    pub const fn of_cost(self) -> Self {
        Self { unit: Unit::Cost, ..self }
    }

    /// For rounded counts: what a reported zero stands for.
    pub const fn at_least(self, least_remaining: u64) -> Self {
        Self { least_remaining, ..self }
    }

    /// Leaves the quota out when its limit is the same as the one in this header.
    pub const fn unless_copy_of(self, limit_name: &'static str) -> Self {
        Self { original: Some(limit_name), ..self }
    }
}

/// The tightest quota of each kind.
#[derive(Default)]
pub(crate) struct Quotas {
    pub requests: Option<Quota>,
    pub cost: Option<Quota>,
    /// Whether some window has nothing left.
    pub is_spent: bool,
    /// When the last such window ends.
    pub spent_for: Option<Duration>,
}

impl Quotas {
    pub fn read(&mut self, headers: &HeaderMap, clock: &Clock) {
        // A cached reply describes someone else's quota, some time ago.
        if fields::first(headers, "age").and_then(count).is_some_and(|age| age > 0) {
            return;
        }
        for family in vendors::ALL.iter().flat_map(|vendor| vendor.quotas) {
            self.read_family(family, headers, clock);
        }
        self.read_list(headers, "ratelimit", "ratelimit-policy");
        self.read_list(headers, "beta-ratelimit", "beta-ratelimit-policy");
        if let Some(quota) = dictionary(headers) {
            self.add_window(Unit::Requests, quota);
        }
        if let Some(quota) = shopify(headers) {
            self.add(Unit::Requests, quota);
        }
        self.read_unlisted(headers, clock);
    }

    pub fn add(&mut self, unit: Unit, new: Quota) {
        let urgency = |quota: &Quota| (quota.remaining, Reverse(quota.reset.map(span)));
        let (slot, shares) = match unit {
            Unit::Requests => (&mut self.requests, None),
            // Quotas of different sizes refill at different rates, so compare the shares that are left.
            Unit::Cost => {
                let limits = self.cost.and_then(|old| old.limit).zip(new.limit);
                (&mut self.cost, limits)
            }
            Unit::Concurrency => return,
        };
        let is_tighter = slot.is_none_or(|old| match shares {
            Some((old_limit, new_limit)) => {
                u128::from(new.remaining) * u128::from(old_limit)
                    < u128::from(old.remaining) * u128::from(new_limit)
            }
            None => urgency(&new) < urgency(&old),
        });
        if is_tighter {
            *slot = Some(new);
        }
    }

    fn add_window(&mut self, unit: Unit, quota: Quota) {
        if quota.remaining == 0 {
            self.is_spent = true;
            self.spent_for = self.spent_for.max(quota.reset.map(span));
        }
        self.add(unit, quota);
    }

    fn read_family(&mut self, family: &Family, headers: &HeaderMap, clock: &Clock) {
        let [limit_name, remaining_name, reset_name] = family.names;
        let original = family.original.and_then(|name| headers.get(name));
        if original.is_some() && original == headers.get(limit_name) {
            return;
        }
        let counts = fields::values(headers, remaining_name).take(MOST_JOINED_VALUES);
        for (index, remaining) in counts.enumerate() {
            let limit = fields::values(headers, limit_name).next();
            // Negative numbers are placeholders, and so is whatever stands beside them.
            let is_placeholder = limit.is_some_and(|limit| limit.starts_with('-'));
            let Some(remaining) = count(remaining).filter(|_| !is_placeholder) else { continue };
            let limit = limit.and_then(|limit| count(limit.split(';').next()?));
            let remaining = remaining.max(family.least_remaining.min(limit.unwrap_or(u64::MAX)));
            let reset = reset(headers, [remaining_name, reset_name], index, clock);
            if !family.is_window {
                let reset = reset.map(Reset::FullAgain);
                self.add(family.unit, Quota { remaining, limit, reset, window: None });
                continue;
            }
            // Discord's delta needs no clock; GitLab's date is a last resort.
            let named = |name| clock.until_reset(fields::first(headers, name)?);
            let reset =
                named("x-ratelimit-reset-after").or(reset).or_else(|| named("ratelimit-resettime"));
            let used = || count(fields::values(headers, "x-ratelimit-used").next()?);
            let limit = limit.or_else(|| used()?.checked_add(remaining));
            let window = limit.and_then(|limit| {
                [limit_name, "ratelimit-policy", "x-ratelimit-policy"]
                    .into_iter()
                    .find_map(|name| window_of(headers, name, limit))
            });
            let reset = reset.map(Reset::WindowEnds);
            self.add_window(family.unit, Quota { remaining, limit, reset, window });
        }
    }

    /// IETF drafts 08 and later. One malformed member voids the field.
    fn read_list(&mut self, headers: &HeaderMap, name: &'static str, policy_name: &'static str) {
        let items = fields::items(headers, name);
        if items.is_empty() {
            return;
        }
        let policies = fields::items(headers, policy_name);
        let quotas: Option<Vec<_>> = items.iter().map(|item| member(item, &policies)).collect();
        for (unit, quota) in quotas.into_iter().flatten() {
            match quota.reset {
                Some(Reset::FullAgain(_)) => self.add(unit, quota),
                _ => self.add_window(unit, quota),
            }
        }
    }
}

/// The reset beside the remaining count at `index`, or the latest when they do not pair up.
fn reset(
    headers: &HeaderMap,
    [remaining_name, reset_name]: [&'static str; 2],
    index: usize,
    clock: &Clock,
) -> Option<Duration> {
    let resets = || fields::values(headers, reset_name);
    let reset = if resets().count() == fields::values(headers, remaining_name).count() {
        clock.until_reset(resets().nth(index)?)
    } else {
        resets().filter_map(|reset| clock.until_reset(reset)).max()
    };
    reset.or_else(|| clock.until_date(fields::first(headers, reset_name)?))
}

fn member(item: &Item, policies: &[Item]) -> Option<(Unit, Quota)> {
    let remaining = natural(parameter(item, "r").or_else(|| parameter(item, "a"))?)?;
    let reset = match parameter(item, "t").or_else(|| parameter(item, "w")) {
        Some(seconds) => Some(Reset::WindowEnds(Duration::from_secs(natural(seconds)?))),
        None => None,
    };
    let name = fields::word(&item.bare_item);
    let policy = policies.iter().find(|policy| fields::word(&policy.bare_item) == name);
    let published = |key| parameter(policy?, key);
    let unit = match published("qu").and_then(fields::word) {
        None | Some("request" | "requests") => Unit::Requests,
        Some("concurrent-requests") => Unit::Concurrency,
        Some(_) => Unit::Cost,
    };
    let limit = published("q").and_then(natural);
    let quota = Quota { remaining, limit, reset, window: policy.and_then(window) };
    let bucket = published("paceline-burst").and_then(natural).and_then(|it| as_bucket(quota, it));
    Some((unit, bucket.unwrap_or(quota)))
}

/// A policy with a burst refills steadily, at its count per window.
fn as_bucket(quota: Quota, burst: u64) -> Option<Quota> {
    let interval = quota.window?.as_secs_f64() / quota.limit? as f64;
    let time_for = |tokens: u64| Duration::try_from_secs_f64(interval * tokens as f64).ok();
    let refill_time = time_for(burst).filter(|time| !time.is_zero())?;
    let remaining = quota.remaining.min(burst);
    let reset = Some(Reset::FullAgain(time_for(burst - remaining)?));
    Some(Quota { remaining, limit: Some(burst), reset, window: Some(refill_time) })
}

/// IETF draft 07: `limit=60, remaining=0, reset=14`.
fn dictionary(headers: &HeaderMap) -> Option<Quota> {
    let members: Dictionary = fields::structured(headers, "ratelimit")?;
    let number = |key: &str| match members.get(key)? {
        ListEntry::Item(item) => natural(&item.bare_item),
        ListEntry::InnerList(_) => None,
    };
    let limit = number("limit");
    Some(Quota {
        remaining: number("remaining")?,
        limit,
        reset: number("reset").map(|seconds| Reset::WindowEnds(Duration::from_secs(seconds))),
        window: limit.and_then(|limit| window_of(headers, "ratelimit-policy", limit)),
    })
}

/// `32/40`: used, over the size of a leaky bucket.
fn shopify(headers: &HeaderMap) -> Option<Quota> {
    let (used, size) = fields::first(headers, "x-shopify-shop-api-call-limit")?.split_once('/')?;
    let size: u32 = size.trim().parse().ok()?;
    let used = used.trim().parse::<u32>().ok()?.min(size);
    let reset = Some(Reset::FullAgain((SHOPIFY_DRAIN_TIME * used).checked_div(size)?));
    Some(Quota { remaining: (size - used).into(), limit: Some(size.into()), reset, window: None })
}

/// The window of the policy with this limit, in a list such as `20;w=10, 500;w=3600`.
fn window_of(headers: &HeaderMap, name: &'static str, limit: u64) -> Option<Duration> {
    fields::lines(headers, name).find(|line| line.contains(';'))?;
    let policies = fields::items(headers, name);
    policies.iter().filter(|policy| natural(&policy.bare_item) == Some(limit)).find_map(window)
}

fn window(policy: &Item) -> Option<Duration> {
    natural(parameter(policy, "w")?).filter(|seconds| *seconds > 0).map(Duration::from_secs)
}

fn parameter<'a>(item: &'a Item, key: &str) -> Option<&'a BareItem> {
    item.params.get(key)
}

fn natural(item: &BareItem) -> Option<u64> {
    i64::from(item.as_integer()?).try_into().ok()
}

/// A count that may be written as a decimal. Rounding up keeps a part from reading as none.
fn count(text: &str) -> Option<u64> {
    let number = time::decimal(text, SECOND)?;
    Some(number.as_secs() + u64::from(number.subsec_nanos() > 0))
}

fn span((Reset::WindowEnds(span) | Reset::FullAgain(span)): Reset) -> Duration {
    span
}
