//! The `[upstream.NAME]` tables and their rules.

use anyhow::Result;
use http::Method;
use paceline::Settings;
use paceline::http::{Provider, RequestOptions};

use super::TOP_KEYS;
use super::section::Section;
use crate::forward::Upstream;
use crate::proxy::rules::{Pattern, check_path};

/// Each queued call holds a connection, so the queue must fill, and shed by priority, before the
/// limit on connections turns urgent callers away.
const DEFAULT_QUEUE: u32 = 4096;
const LEAST_URGENT: usize = 7;

pub const API_KEYS: &[&str] = &["url", "prefix", "provider", "token_rate", "rule"];
const RULE_KEYS: &[&str] = &["method", "path", "priority", "repeatable", "generate_key"];
const RULE_SETTINGS: &[&str] =
    &["rate", "burst", "max_concurrency", "max_wait", "attempt_timeout", "deadline"];
const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];

pub struct Api {
    pub name: String,
    pub upstream: Upstream,
    /// Without a trailing slash, so empty for the root.
    pub prefix: String,
    pub provider: Option<Provider>,
    pub settings: Settings,
    pub rules: Vec<RuleEntry>,
}

pub struct RuleEntry {
    pub name: String,
    pub methods: Vec<Method>,
    pub path: Pattern,
    pub options: RequestOptions,
    /// Holds its rate, burst and concurrency.
    pub ceilings: Settings,
}

impl Api {
    pub fn new(name: &str, upstream: Upstream) -> Self {
        let mut settings = Settings::default();
        settings.max_queue = DEFAULT_QUEUE;
        let (name, prefix) = (name.to_owned(), String::new());
        Self { name, upstream, prefix, provider: None, settings, rules: Vec::new() }
    }

    pub fn provider(&self) -> Provider {
        self.provider.unwrap_or_else(|| Provider::for_host(self.upstream.host()))
    }

    pub(super) fn read(name: &str, section: &Section) -> Result<Self> {
        let known = [API_KEYS, Settings::NAMES].concat();
        section.allow_only(&known, TOP_KEYS, "to the top of the file, above every heading")?;
        let missing = || section.error("url", "missing; add url = \"https://api.example.com\"");
        let mut api = Self::new(name, section.take("url", Upstream::parse)?.ok_or_else(missing)?);
        api.prefix = section.take("prefix", parse_prefix)?.unwrap_or_default();
        api.provider = section.take("provider", str::parse)?;
        // The flag's name for `cost_rate`.
        section.take("token_rate", |text| {
            api.settings.set("cost_rate", text).map_err(|error| error.problem().to_owned())
        })?;
        section.fill(&mut api.settings, Settings::NAMES)?;
        for (name, rule) in section.named("rule")? {
            api.rules.push(read_rule(name, &rule, &api.prefix)?);
        }
        Ok(api)
    }
}

fn parse_prefix(text: &str) -> Result<String, &'static str> {
    check_path(text)?;
    if text.contains('*') {
        return Err("a prefix has no wildcard; write one such as \"/openai\"");
    }
    Ok(text.trim_end_matches('/').to_owned())
}

fn read_rule(name: &str, section: &Section, prefix: &str) -> Result<RuleEntry> {
    let (known, misplaced) = ([RULE_KEYS, RULE_SETTINGS].concat(), [API_KEYS, Settings::NAMES]);
    section.allow_only(&known, &misplaced.concat(), "under [upstream.NAME], above its rules")?;
    let mut ceilings = Settings::default();
    section.fill(&mut ceilings, RULE_SETTINGS)?;
    let path = section.take("path", |text| match text.strip_prefix(prefix) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            Pattern::parse(if rest.is_empty() { "/" } else { rest })
        }
        _ if prefix.is_empty() => Pattern::parse(text),
        _ => Err("write the path as clients send it, starting with the upstream's prefix"),
    })?;
    let options = RequestOptions {
        priority: section.number("priority", 0, LEAST_URGENT)?.map(|priority| priority as u8),
        repeatable: section.flag("repeatable")?,
        generate_key: section.flag("generate_key")?,
        max_wait: ceilings.max_wait,
        attempt_timeout: ceilings.attempt_timeout,
        deadline: ceilings.deadline,
        ..RequestOptions::default()
    };
    let (methods, path) =
        (section.list("method", parse_method)?, path.unwrap_or_else(Pattern::any));
    Ok(RuleEntry { name: name.to_owned(), methods, path, options, ceilings })
}

/// Any word is a method to HTTP, but an unheard-of one is a slip that would never match.
fn parse_method(text: &str) -> Result<Method, String> {
    let known = METHODS.iter().find(|name| name.eq_ignore_ascii_case(text));
    let method = known.and_then(|name| name.parse().ok());
    method.ok_or_else(|| format!("write one of {}, or a list of them", METHODS.join(", ")))
}
