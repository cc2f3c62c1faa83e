//! The flags that `proxy` and `run` share.

use anyhow::anyhow;
use paceline::Settings;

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
}

impl LineFlags {
    pub fn settings(&self, default_profile: &str) -> anyhow::Result<Settings> {
        let given = [
            ("profile", self.profile.as_deref().or(Some(default_profile))),
            ("rate", self.rate.as_deref()),
            ("max_wait", self.max_wait.as_deref()),
            ("max_attempts", self.max_attempts.as_deref()),
            ("attempt_timeout", self.attempt_timeout.as_deref()),
            ("max_concurrency", self.max_concurrency.as_deref()),
        ];
        let mut settings = Settings::default();
        for (name, value) in given {
            let Some(value) = value else { continue };
            let set = settings.set(name, value);
            set.map_err(|error| {
                anyhow!("--{}: {}", name.replace('_', "-"), redact(error.problem(), value))
            })?;
        }
        Ok(settings)
    }
}
