//! The APIs that a program finds through a variable holding their base URL.

use std::env::{self, VarError};

use anyhow::{Context, bail, ensure};
use paceline::http::Provider;

use crate::forward::Upstream;

/// The variables that SDKs read. To set one that the user has not would change where calls go.
const SDKS: [(&str, Provider); 3] = [
    ("OPENAI_BASE_URL", Provider::OpenAi),
    ("ANTHROPIC_BASE_URL", Provider::Anthropic),
    ("GOOGLE_GEMINI_BASE_URL", Provider::Gemini),
];

pub struct Variable {
    pub name: String,
    pub upstream: Upstream,
    /// Programs append to a base URL as it was written, with or without its slash.
    pub ends_with_slash: bool,
    pub provider: Option<Provider>,
}

impl Variable {
    fn new(name: &str, url: &str, provider: Option<Provider>) -> anyhow::Result<Self> {
        let (upstream, ends_with_slash) = (Upstream::parse(url)?, url.ends_with('/'));
        Ok(Self { name: name.into(), upstream, ends_with_slash, provider })
    }
}

/// Those given with `--env`, then those of the SDKs that are set.
pub fn read(flags: &[String], provider: Option<Provider>) -> anyhow::Result<Vec<Variable>> {
    let mut variables: Vec<Variable> = Vec::new();
    for flag in flags {
        let Some((name, url)) = flag.split_once('=').filter(|(name, _)| is_name(name)) else {
            bail!("--env: expected NAME=URL, such as --env API_URL=https://api.example.com");
        };
        ensure!(variables.iter().all(|it| it.name != name), "--env {name}: given twice; keep one");
        let sdk = SDKS.iter().find(|(known, _)| *known == name).map(|(_, provider)| *provider);
        let variable = Variable::new(name, url, provider.or(sdk));
        variables.push(variable.with_context(|| format!("--env {name}"))?);
    }
    for (name, provider) in SDKS {
        match env::var(name) {
            _ if variables.iter().any(|it| it.name == name) => {}
            Ok(url) if !url.trim().is_empty() => {
                variables.push(Variable::new(name, &url, Some(provider)).context(name)?);
            }
            Ok(_) | Err(VarError::NotPresent) => {}
            Err(VarError::NotUnicode(_)) => {
                bail!("{name}: the URL is not UTF-8; correct or unset it")
            }
        }
    }
    Ok(variables)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
