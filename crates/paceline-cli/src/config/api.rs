//! What the proxy's and the gateway's tables have in common: a URL, a prefix and rules.

use anyhow::Result;
use http::Method;

use super::TOP_KEYS;
use super::section::Section;
use crate::forward::Upstream;
use crate::routing::{Pattern, Selector, check_path};

const LEAST_URGENT: usize = 7;

pub const API_KEYS: &[&str] = &["url", "prefix", "rule"];
const SELECTOR_KEYS: &[&str] = &["method", "path"];
const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"];

/// The settings that one of the two commands has for an upstream.
pub trait Side: Default {
    type Other: Side;
    const COMMAND: &str;
    /// Its tables are `[HEADING.NAME]`.
    const HEADING: &str;
    /// Whether a request's path chooses the upstream. If not, its URL does.
    const ROUTES_BY_PREFIX: bool = true;

    fn keys() -> Vec<&'static str>;
    fn rule_keys() -> Vec<&'static str>;
    fn read(section: &Section) -> Result<Self>;
    fn add_rule(&mut self, name: &str, selector: Selector, section: &Section) -> Result<()>;
}

pub struct Api<S> {
    pub name: String,
    pub upstream: Upstream,
    /// Without a trailing slash, so empty for the root.
    pub prefix: String,
    pub side: S,
}

impl<S: Side> Api<S> {
    pub fn new(name: &str, upstream: Upstream) -> Self {
        Self { name: name.to_owned(), upstream, prefix: String::new(), side: S::default() }
    }

    /// Whether no request could tell the two apart.
    pub(super) fn clashes_with(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.upstream, &other.upstream);
        match S::ROUTES_BY_PREFIX {
            true => self.prefix == other.prefix,
            false => ours.has_origin_of(theirs) && ours.base_path() == theirs.base_path(),
        }
    }

    pub(super) fn read(name: &str, section: &Section) -> Result<Self> {
        let known = [API_KEYS, &S::keys()].concat();
        refuse_other_side::<S>(section, &known, &S::Other::keys())?;
        section.allow_only(&known, TOP_KEYS, "to the top of the file, above every heading")?;
        let missing = || section.error("url", "missing; add url = \"https://api.example.com\"");
        let upstream = section.take("url", Upstream::parse)?.ok_or_else(missing)?;
        let prefix = section.take("prefix", parse_prefix)?.unwrap_or_default();
        let mut side = S::read(section)?;
        let rule_keys = [SELECTOR_KEYS, &S::rule_keys()].concat();
        let home = format!("under [{}.NAME], above its rules", S::HEADING);
        for (name, rule) in section.named("rule")? {
            let ours = [&rule_keys[..], &known].concat();
            refuse_other_side::<S>(&rule, &ours, &S::Other::rule_keys())?;
            rule.allow_only(&rule_keys, &known, &home)?;
            side.add_rule(name, read_selector(&rule, &prefix)?, &rule)?;
        }
        Ok(Self { name: name.to_owned(), upstream, prefix, side })
    }
}

pub(super) fn refuse_other_side<S: Side>(
    section: &Section,
    ours: &[&str],
    theirs: &[&str],
) -> Result<()> {
    let Some(key) = theirs.iter().find(|key| section.has(key) && !ours.contains(key)) else {
        return Ok(());
    };
    let (this, other) = (S::COMMAND, S::Other::COMMAND);
    let (heading, other_heading) = (S::HEADING, S::Other::HEADING);
    let problem = format!(
        "belongs to `paceline {other}`, which reads [{other_heading}.NAME] tables; `paceline {this}` reads [{heading}.NAME]"
    );
    Err(section.error(key, problem))
}

pub(super) fn read_priority(section: &Section) -> Result<Option<u8>> {
    Ok(section.number("priority", 0, LEAST_URGENT)?.map(|priority| priority as u8))
}

fn parse_prefix(text: &str) -> Result<String, &'static str> {
    check_path(text)?;
    if text.contains('*') {
        return Err("a prefix has no wildcard; write one such as \"/openai\"");
    }
    Ok(text.trim_end_matches('/').to_owned())
}

fn read_selector(section: &Section, prefix: &str) -> Result<Selector> {
    let path = section.take("path", |text| match text.strip_prefix(prefix) {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => {
            Pattern::parse(if rest.is_empty() { "/" } else { rest })
        }
        _ if prefix.is_empty() => Pattern::parse(text),
        _ => Err("write the path as clients send it, starting with the upstream's prefix"),
    })?;
    let methods = section.list("method", parse_method)?;
    Ok(Selector { methods, path: path.unwrap_or_else(Pattern::any) })
}

/// Any word is a method to HTTP, but an unheard-of one is a slip that would never match.
fn parse_method(text: &str) -> Result<Method, String> {
    let known = METHODS.iter().find(|name| name.eq_ignore_ascii_case(text));
    let method = known.and_then(|name| name.parse().ok());
    method.ok_or_else(|| format!("write one of {}, or a list of them", METHODS.join(", ")))
}
