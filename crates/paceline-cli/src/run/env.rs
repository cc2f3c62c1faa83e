//! Which APIs to pace, and what else the program's environment needs.

use std::env::{self, VarError};
use std::ffi::OsString;

use anyhow::{Context, bail, ensure};
use paceline::http::Provider;

use crate::forward::Upstream;

/// The variables that SDKs read, each with the SDK's own default.
const SDKS: [(&str, &str, Provider); 3] = [
    ("OPENAI_BASE_URL", "https://api.openai.com/v1", Provider::OpenAi),
    ("ANTHROPIC_BASE_URL", "https://api.anthropic.com", Provider::Anthropic),
    ("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com/", Provider::Gemini),
];

pub struct Target {
    pub variable: String,
    pub url: String,
    pub provider: Provider,
}

/// The APIs given with `--env`, then those of the SDKs.
pub fn targets(flags: &[String], provider: Option<Provider>) -> anyhow::Result<Vec<Target>> {
    let mut targets: Vec<Target> = Vec::new();
    for flag in flags {
        let Some((variable, url)) = flag.split_once('=').filter(|(name, _)| is_variable(name))
        else {
            bail!("--env: expected NAME=URL, such as --env API_URL=https://api.example.com");
        };
        ensure!(
            targets.iter().all(|target| target.variable != variable),
            "--env {variable}: given twice; keep one"
        );
        let upstream = Upstream::parse(url).with_context(|| format!("--env {variable}"))?;
        let sdk = SDKS.iter().find(|(name, ..)| *name == variable).map(|(.., provider)| *provider);
        let provider = provider.or(sdk).unwrap_or_else(|| Provider::for_host(upstream.host()));
        targets.push(Target { variable: variable.into(), url: url.into(), provider });
    }
    for (variable, default, provider) in SDKS {
        if targets.iter().any(|target| target.variable == variable) {
            continue;
        }
        let url = match env::var(variable) {
            Ok(url) if !url.trim().is_empty() => url,
            Ok(_) | Err(VarError::NotPresent) => default.into(),
            Err(VarError::NotUnicode(_)) => {
                bail!("{variable}: the URL is not UTF-8; correct or unset it")
            }
        };
        targets.push(Target { variable: variable.into(), url, provider });
    }
    Ok(targets)
}

fn is_variable(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Keeps the program's calls to us, which carry keys in clear text, from a corporate proxy.
pub fn proxy_exemptions() -> [(&'static str, OsString); 2] {
    let read = |name| env::var_os(name).filter(|list| !list.is_empty());
    // Programs read one spelling and fall back on the other, so a new one must not hide the old.
    [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")].map(|(name, other)| {
        let mut list = read(name).or_else(|| read(other)).unwrap_or_default();
        // `*` means every host only when it stands alone.
        if list != "*" {
            list.push(if list.is_empty() { "127.0.0.1" } else { ",127.0.0.1" });
        }
        (name, list)
    })
}
