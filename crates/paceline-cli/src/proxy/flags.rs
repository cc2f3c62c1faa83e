//! The flags that `proxy` and `run` share.

use anyhow::anyhow;
use http::StatusCode;
use paceline::Settings;

use crate::config::proxy::{Proxied, parse_refusal_status};
use crate::usage::redact;

#[derive(clap::Args)]
#[command(next_help_heading = "Pacing and retries")]
pub struct LineFlags {
    /// `standard` fails fast in an outage, `bulk` waits it out [default: standard; bulk for `run`]
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// A ceiling such as 40/s or 500/min [default: learned from the API]
    #[arg(long, allow_hyphen_values = true)]
    rate: Option<String>,
    /// A ceiling on tokens, such as 90000/min [default: learned from the API]
    #[arg(long, value_name = "RATE", allow_hyphen_values = true)]
    token_rate: Option<String>,
    /// How long a call may queue and sleep, such as 2m [default: 60s; 10m in bulk]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    max_wait: Option<String>,
    /// The most sends of one call [default: 5 failures, not counting refusals for rate]
    #[arg(long, value_name = "N")]
    max_attempts: Option<String>,
    /// How long one attempt may wait for a response [default: no limit]
    #[arg(long, value_name = "DURATION", allow_hyphen_values = true)]
    attempt_timeout: Option<String>,
    /// The most calls in flight at once [default: no limit]
    #[arg(long, value_name = "N")]
    max_concurrency: Option<String>,
    /// The most calls that may queue; the least urgent is shed first [default: 4096; 1000000 for `run`]
    #[arg(long, value_name = "N")]
    max_queue: Option<String>,
    /// A status, such as 503, that the API sends only to refuse a call for rate without running it (repeatable)
    #[arg(long, value_name = "STATUS", value_delimiter = ',', value_parser = parse_refusal_status)]
    pub refusal_status: Vec<StatusCode>,
}

impl LineFlags {
    pub fn settings(&self, default_profile: &str) -> anyhow::Result<Settings> {
        let mut settings = Settings::default();
        settings.set("profile", default_profile)?;
        self.set(&mut settings)?;
        Ok(settings)
    }

    /// Overrides an upstream's table with the flags that were given.
    pub fn apply(&self, side: &mut Proxied) -> anyhow::Result<()> {
        if !self.refusal_status.is_empty() {
            side.refusal_status.clone_from(&self.refusal_status);
        }
        self.set(&mut side.settings)
    }

    fn set(&self, settings: &mut Settings) -> anyhow::Result<()> {
        let given = [
            ("profile", self.profile.as_deref()),
            ("rate", self.rate.as_deref()),
            ("cost_rate", self.token_rate.as_deref()),
            ("max_wait", self.max_wait.as_deref()),
            ("max_attempts", self.max_attempts.as_deref()),
            ("attempt_timeout", self.attempt_timeout.as_deref()),
            ("max_concurrency", self.max_concurrency.as_deref()),
            ("max_queue", self.max_queue.as_deref()),
        ];
        for (name, value) in given {
            let Some(value) = value else { continue };
            let set = settings.set(name, value);
            set.map_err(|error| {
                let flag = name.replace("cost", "token").replace('_', "-");
                anyhow!("--{flag}: {}", redact(error.problem(), value))
            })?;
        }
        Ok(())
    }
}
