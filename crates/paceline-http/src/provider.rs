//! Naming and choosing a preset.

use std::fmt;
use std::str::FromStr;

use crate::hosts;
use crate::vendors::{self, Preset};

/// A preset for one family of APIs.
///
/// Headers and error statuses read the same under every preset. A preset adds where errors hide
/// in a 2xx reply, which POSTs are safe to repeat, and whether idempotency keys are honoured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Provider {
    /// Any HTTP API.
    #[default]
    Generic,
    /// OpenAI, and compatible servers such as Azure OpenAI, Groq and OpenRouter.
    OpenAi,
    /// Anthropic.
    Anthropic,
    /// Google's Gemini API and Vertex AI.
    Gemini,
    /// GitHub's REST and GraphQL APIs.
    GitHub,
    /// Stripe.
    Stripe,
    /// Amazon Bedrock.
    Bedrock,
    /// Shopify's REST and GraphQL APIs.
    Shopify,
}

impl Provider {
    pub(crate) const ALL: [Self; 8] = [
        Self::Generic,
        Self::OpenAi,
        Self::Anthropic,
        Self::Gemini,
        Self::Bedrock,
        Self::GitHub,
        Self::Stripe,
        Self::Shopify,
    ];

    /// The preset for a host name, which may carry a port.
    ///
    /// ```
    /// # use paceline_http::Provider;
    /// assert_eq!(Provider::for_host("acme.openai.azure.com"), Provider::OpenAi);
    /// assert_eq!(Provider::for_host("notopenrouter.ai"), Provider::Generic);
    /// ```
    pub fn for_host(host: &str) -> Self {
        let host = host.split(':').next().unwrap_or(host).trim_end_matches('.').to_lowercase();
        let is_under = |domain: &&str| hosts::is_under(&host, domain);
        Self::ALL.into_iter().find(|p| p.preset().hosts.iter().any(is_under)).unwrap_or_default()
    }

    /// Tells apart the paths that one credential has separate quotas for; 0 for the main quota.
    #[inline]
    #[doc(hidden)]
    pub fn resource(self, path: &str) -> u64 {
        let found = self.preset().resources.iter().position(|start| path.starts_with(start));
        found.map_or(0, |index| index as u64 + 1)
    }

    pub(crate) const fn preset(self) -> &'static Preset {
        match self {
            Self::Generic => &vendors::GENERIC,
            Self::OpenAi => &vendors::OPENAI,
            Self::Anthropic => &vendors::ANTHROPIC,
            Self::Gemini => &vendors::GEMINI,
            Self::GitHub => &vendors::GITHUB,
            Self::Stripe => &vendors::STRIPE,
            Self::Bedrock => &vendors::BEDROCK,
            Self::Shopify => &vendors::SHOPIFY,
        }
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.preset().name)
    }
}

impl FromStr for Provider {
    type Err = UnknownProvider;

    fn from_str(name: &str) -> Result<Self, UnknownProvider> {
        let is_named = |provider: &Self| provider.preset().name.eq_ignore_ascii_case(name);
        Self::ALL.into_iter().find(is_named).ok_or(UnknownProvider)
    }
}

/// A name that is not a [`Provider`]. Its message lists the valid names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownProvider;

impl fmt::Display for UnknownProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Provider::ALL.map(|provider| provider.preset().name);
        write!(f, "unknown provider; use one of {}", names.join(", "))
    }
}

impl std::error::Error for UnknownProvider {}
