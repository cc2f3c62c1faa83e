//! The `[upstream.NAME]` tables and their rules.

use anyhow::Result;
use http::StatusCode;
use paceline::http::{Provider, RequestOptions};
use paceline::{Profile, Settings};

use super::api::{Side, read_priority};
use super::section::Section;
use crate::forward::Upstream;
use crate::routing::Selector;

/// Each queued call holds a connection, so the queue must fill, and shed by priority, before the
/// limit on connections turns urgent callers away.
const DEFAULT_QUEUE: u32 = 4096;

const KEYS: &[&str] = &["provider", "refusal_status", "token_rate"];
const RULE_KEYS: &[&str] = &["priority", "repeatable", "generate_key"];
const RULE_SETTINGS: &[&str] =
    &["rate", "burst", "max_concurrency", "max_wait", "attempt_timeout", "deadline"];

/// What the proxy does for one upstream.
pub struct Proxied {
    pub provider: Option<Provider>,
    pub refusal_status: Vec<StatusCode>,
    pub settings: Settings,
    pub rules: Vec<RuleEntry>,
}

pub struct RuleEntry {
    pub name: String,
    pub selector: Selector,
    pub options: RequestOptions,
    /// Holds its rate, burst and concurrency.
    pub ceilings: Settings,
}

impl Default for Proxied {
    fn default() -> Self {
        let mut settings = Settings::default();
        settings.max_queue = DEFAULT_QUEUE;
        Self { provider: None, refusal_status: Vec::new(), settings, rules: Vec::new() }
    }
}

impl Proxied {
    fn read_over(mut self, section: &Section) -> Result<Self> {
        self.provider = section.take("provider", str::parse)?;
        self.refusal_status = section.list("refusal_status", parse_refusal_status)?;
        // The flag's name for `cost_rate`.
        section.take("token_rate", |text| {
            self.settings.set("cost_rate", text).map_err(|error| error.problem().to_owned())
        })?;
        section.fill(&mut self.settings, Settings::NAMES)?;
        Ok(self)
    }

    pub fn provider_for(&self, upstream: &Upstream) -> Provider {
        self.provider.unwrap_or_else(|| Provider::for_host(upstream.host()))
    }
}

pub fn parse_refusal_status(text: &str) -> Result<StatusCode, &'static str> {
    let is_error = |status: &StatusCode| status.is_client_error() || status.is_server_error();
    text.trim().parse().ok().filter(is_error).ok_or("write a status from 400 to 599, such as 503")
}

impl Side for Proxied {
    type Other = super::gateway::Gated;
    const COMMAND: &str = "proxy";
    const HEADING: &str = "upstream";

    fn keys() -> Vec<&'static str> {
        [KEYS, Settings::NAMES].concat()
    }

    fn rule_keys() -> Vec<&'static str> {
        [RULE_KEYS, RULE_SETTINGS].concat()
    }

    fn read(section: &Section) -> Result<Self> {
        Self::default().read_over(section)
    }

    fn add_rule(&mut self, name: &str, selector: Selector, section: &Section) -> Result<()> {
        let mut ceilings = Settings::default();
        section.fill(&mut ceilings, RULE_SETTINGS)?;
        let options = RequestOptions::default()
            .priority(read_priority(section)?)
            .repeatable(section.flag("repeatable")?)
            .generate_key(section.flag("generate_key")?)
            .max_wait(ceilings.max_wait)
            .attempt_timeout(ceilings.attempt_timeout)
            .deadline(ceilings.deadline);
        self.rules.push(RuleEntry { name: name.to_owned(), selector, options, ceilings });
        Ok(())
    }
}

/// The same tables as `run` reads them: for a job, whose requests name their own hosts.
pub struct Hosted(pub Proxied);

impl Default for Hosted {
    fn default() -> Self {
        let mut settings = Settings::default();
        settings.profile = Profile::Bulk;
        Self(Proxied { settings, ..Proxied::default() })
    }
}

impl Side for Hosted {
    type Other = super::gateway::Gated;
    const COMMAND: &str = "run";
    const HEADING: &str = Proxied::HEADING;
    const ROUTES_BY_PREFIX: bool = false;

    fn keys() -> Vec<&'static str> {
        Proxied::keys()
    }

    fn rule_keys() -> Vec<&'static str> {
        Proxied::rule_keys()
    }

    fn read(section: &Section) -> Result<Self> {
        Self::default().0.read_over(section).map(Self)
    }

    fn add_rule(&mut self, name: &str, selector: Selector, section: &Section) -> Result<()> {
        self.0.add_rule(name, selector, section)
    }
}
