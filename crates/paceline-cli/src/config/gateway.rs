//! The `[gateway.NAME]` tables and their rules.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use http::HeaderName;
use ipnet::IpNet;
use paceline::server::{QuotaBuilder, QuotaLayer};
use paceline::{Rate, SettingError};

use super::api::{Side, read_priority};
use super::limits::{LONGEST_TIME, SHORTEST_TIMEOUT};
use super::section::Section;
use crate::priority::{Priorities, Rule};
use crate::routing::Selector;

const KEYS: &[&str] = &[
    "rate",
    "burst",
    "total_rate",
    "total_burst",
    "key",
    "trust_proxies",
    "max_concurrency",
    "max_wait",
    "timeout",
    "priority",
    "trust_priority",
    "idempotency",
    "key_ttl",
    "max_store_size",
    "max_reply_size",
    "max_request_size",
    "ignore_headers",
    "accept_key_loss",
    "preserve_host",
];
const RULE_KEYS: &[&str] = &["priority", "trust_priority", "rate", "burst", "key"];
const SHORTEST_TTL: Duration = Duration::from_secs(1);
/// A year; anything longer is a slip.
const LONGEST_TTL: Duration = Duration::from_secs(365 * 86_400);
/// Within what both stores take as one value.
const LARGEST_BODY: ByteSize = ByteSize::mib(256);

/// What the gateway does for one upstream. What is `None` keeps the layer's own default.
#[derive(Default)]
pub struct Gated {
    pub client: Allowance,
    pub total: Allowance,
    pub key: Option<Key>,
    pub trusted_proxies: Vec<IpNet>,
    pub max_concurrency: Option<u32>,
    pub max_wait: Option<Duration>,
    pub timeout: Option<Duration>,
    pub priorities: Priorities,
    pub store: Option<Store>,
    pub key_ttl: Option<Duration>,
    pub max_store_size: Option<usize>,
    pub max_reply_size: Option<usize>,
    pub max_request_size: Option<usize>,
    pub ignored_headers: Vec<HeaderName>,
    pub accepts_key_loss: bool,
    pub preserves_host: Option<bool>,
    /// The name of each rule, and what it is for.
    pub rules: Vec<(String, Selector)>,
    pub quota_rules: Vec<QuotaRule>,
}

pub struct QuotaRule {
    pub name: String,
    pub selector: Selector,
    pub client: Allowance,
    pub key: Option<Key>,
}

#[derive(Clone, Default)]
pub struct Allowance {
    pub rates: Vec<Rate>,
    burst: Option<u32>,
}

impl Allowance {
    /// A burst is by default its rate's own count, so that `500/min` allows 500 at once. One that
    /// is given is for the fastest rate.
    fn limits(&self) -> Vec<(Rate, u32)> {
        let mut rates = self.rates.clone();
        rates.sort_by(|a, b| b.as_per_second().total_cmp(&a.as_per_second()));
        let mut given = self.burst;
        let limit = |rate: Rate| (rate, given.take().unwrap_or((rate.count as u32).max(1)));
        rates.into_iter().map(limit).collect()
    }

    /// The layers that meter this for each client and `total` for all, fastest first.
    pub fn layers(&self, total: &Self) -> impl Iterator<Item = LayerLimits> {
        let (each, all) = (self.limits(), total.limits());
        (0..each.len().max(all.len())).map(move |index| LayerLimits {
            each: each.get(index).copied(),
            all: all.get(index).copied(),
        })
    }

    /// Only the layer knows the range of quotas that it can meter.
    fn check(&self, total: &Self) -> Result<(), SettingError> {
        self.layers(total).try_for_each(|limits| limits.builder().build().map(drop))
    }

    /// Takes over what flags give.
    pub fn set(&mut self, rates: &[Rate], burst: Option<u32>) {
        if !rates.is_empty() {
            self.rates = rates.to_vec();
        }
        self.burst = burst.or(self.burst);
    }

    pub fn lacks_rate(&self) -> bool {
        self.burst.is_some() && self.rates.is_empty()
    }

    fn read(section: &Section, rate: &str, burst: &str) -> Result<Self> {
        let read = Self {
            rates: section.list(rate, parse_rate)?,
            burst: section.take(burst, parse_count)?,
        };
        if read.lacks_rate() {
            return Err(section.error(burst, format!("limits nothing alone; add `{rate}`")));
        }
        Ok(read)
    }
}

/// One quota layer's rate and burst, for each client and for all together.
#[derive(Clone, Copy, Debug)]
pub struct LayerLimits {
    each: Option<(Rate, u32)>,
    all: Option<(Rate, u32)>,
}

impl LayerLimits {
    pub fn builder(self) -> QuotaBuilder {
        let mut quota = QuotaLayer::builder();
        if let Some((rate, burst)) = self.each {
            quota = quota.per_client(rate, burst);
        }
        if let Some((rate, burst)) = self.all {
            quota = quota.total(rate, burst);
        }
        quota
    }
}

/// What tells clients apart.
#[derive(Clone, Debug)]
pub enum Key {
    Peer,
    Header(HeaderName),
}

impl Key {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let header = text.strip_prefix("header:").and_then(|name| name.trim().parse().ok());
        let key = header.map(Self::Header).or((text == "peer").then_some(Self::Peer));
        key.ok_or("write peer or header:NAME, such as header:authorization")
    }
}

/// Where idempotency keys are kept. A URL may hold a password, so neither is ever shown.
#[derive(Clone, PartialEq)]
pub enum Store {
    Sqlite(PathBuf),
    Redis(String),
}

impl Store {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FIX: &str = "write a file's path, or a URL such as redis://127.0.0.1:6379";
        // `host:6379` or a mistyped URL would become a private file, which guards no fleet.
        let is_address = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        match url::Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "redis" | "rediss") => {
                url.has_host().then(|| Self::Redis(text.to_owned())).ok_or(FIX)
            }
            _ if text.starts_with('$') || text.contains("${") => {
                Err("this looks like a variable that was not expanded; in a file, write ${NAME}")
            }
            _ if text.is_empty() || text.contains("://") || is_address => Err(FIX),
            _ => Ok(Self::Sqlite(text.into())),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "SQLite",
            Self::Redis(_) => "Redis",
        }
    }
}

pub fn parse_rate(text: &str) -> Result<Rate, String> {
    text.parse().map_err(|error: SettingError| error.problem().to_owned())
}

pub fn parse_count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|&count| count > 0).ok_or("write a whole number from 1 to 4294967295")
}

pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.or(Err("write an address or a network, such as 10.0.0.0/8"))
}

impl Side for Gated {
    type Other = super::proxy::Proxied;
    const COMMAND: &str = "gateway";
    const HEADING: &str = "gateway";

    fn keys() -> Vec<&'static str> {
        KEYS.to_vec()
    }

    fn rule_keys() -> Vec<&'static str> {
        RULE_KEYS.to_vec()
    }

    fn read(section: &Section) -> Result<Self> {
        let side = Self {
            client: Allowance::read(section, "rate", "burst")?,
            total: Allowance::read(section, "total_rate", "total_burst")?,
            key: section.take("key", Key::parse)?,
            trusted_proxies: section.list("trust_proxies", parse_network)?,
            max_concurrency: section.take("max_concurrency", parse_count)?,
            max_wait: section.time("max_wait", Duration::ZERO, LONGEST_TIME)?,
            timeout: section.time("timeout", SHORTEST_TIMEOUT, LONGEST_TIME)?,
            priorities: Priorities {
                usual: read_priority(section)?,
                trusts_claims: section.flag("trust_priority")?.unwrap_or(false),
                rules: Vec::new(),
            },
            store: section.take("idempotency", Store::parse)?,
            key_ttl: section.time("key_ttl", SHORTEST_TTL, LONGEST_TTL)?,
            max_store_size: section.size("max_store_size", ByteSize::mib(1), ByteSize::tib(1))?,
            max_reply_size: section.size("max_reply_size", ByteSize(0), LARGEST_BODY)?,
            max_request_size: section.size("max_request_size", ByteSize(0), LARGEST_BODY)?,
            ignored_headers: section.list("ignore_headers", |name| {
                name.parse().or(Err("write the name of a header or a cookie"))
            })?,
            accepts_key_loss: section.flag("accept_key_loss")?.unwrap_or(false),
            preserves_host: section.flag("preserve_host")?,
            rules: Vec::new(),
            quota_rules: Vec::new(),
        };
        let key = if section.has("rate") { "rate" } else { "total_rate" };
        side.client.check(&side.total).map_err(|error| section.error(key, error))?;
        Ok(side)
    }

    fn add_rule(&mut self, name: &str, selector: Selector, section: &Section) -> Result<()> {
        let (priority, trusts_claims) = (read_priority(section)?, section.flag("trust_priority")?);
        let (client, key) =
            (Allowance::read(section, "rate", "burst")?, section.take("key", Key::parse)?);
        let (has_priority, has_quota) =
            (priority.is_some() || trusts_claims.is_some(), !client.rates.is_empty());
        if key.is_some() && !has_quota {
            return Err(section.error("key", "limits nothing alone; add `rate`"));
        }
        if !has_priority && !has_quota {
            let problem = "missing; add one from 0, the most urgent, to 7, or add a `rate`";
            return Err(section.error("priority", problem));
        }
        if has_priority {
            self.priorities.rules.push(Rule {
                selector: selector.clone(),
                priority,
                trusts_claims,
            });
        }
        if has_quota {
            client.check(&Allowance::default()).map_err(|error| section.error("rate", error))?;
            let (name, selector) = (name.to_owned(), selector.clone());
            self.quota_rules.push(QuotaRule { name, selector, client, key });
        }
        self.rules.push((name.to_owned(), selector));
        Ok(())
    }
}
