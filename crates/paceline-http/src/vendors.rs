//! What is known about each vendor, in one place each.
//!
//! Error codes and quota headers are distinctive, so all of them are recognised whichever preset
//! is in use. The rest of a [`Preset`] applies only when it is chosen.

use std::time::Duration;

use crate::classify::Meaning::{self, *};
use crate::hidden::Hiding;
use crate::quota::Family;
use crate::repeat::Rule;
use crate::tokens::Tariff;

pub(crate) struct Preset {
    pub name: &'static str,
    /// Domains, each with its subdomains. `REGION` stands for any.
    pub hosts: &'static [&'static str],
    /// Error codes and types, matched exactly.
    pub codes: &'static [(&'static str, Meaning)],
    /// Lowercase markers in the message of a 403, a 429 or an error inside a 2xx.
    pub phrases: &'static [(&'static str, Meaning)],
    pub quotas: &'static [Family],
    pub hiding: Hiding,
    /// Endings of the paths whose POSTs may change nothing.
    pub stateless: &'static [(&'static str, Rule)],
    /// How those POSTs count against a token quota.
    pub tariff: Option<Tariff>,
    /// Parts of the other paths, where a repeat would act on the world.
    pub acting: &'static [&'static str],
    pub honours_keys: bool,
    /// Parts of the paths where a key has no effect, though the vendor's own SDK sends one.
    pub keyless: &'static [&'static str],
    /// Starts of the paths that each have a quota of their own. The first match counts.
    pub resources: &'static [&'static str],
}

pub(crate) const ALL: [&Preset; 8] =
    [&GENERIC, &OPENAI, &ANTHROPIC, &GEMINI, &GITHUB, &STRIPE, &BEDROCK, &SHOPIFY];

const BLANK: Preset = Preset {
    name: "",
    hosts: &[],
    codes: &[],
    phrases: &[],
    quotas: &[],
    hiding: Hiding::Nowhere,
    stateless: &[],
    tariff: None,
    acting: &[],
    honours_keys: false,
    keyless: &[],
    resources: &[],
};

/// The standards, and the vendors that have no preset of their own.
pub(crate) const GENERIC: Preset = Preset {
    name: "generic",
    codes: &[
        // IETF problem types
        ("quota-exceeded", Throttled),
        ("abnormal-usage-detected", Throttled),
        ("temporary-reduced-capacity", Overloaded),
        // Slack
        ("ratelimited", Throttled),
        ("internal_error", LikeStatus(500)),
        ("fatal_error", LikeStatus(500)),
        ("service_unavailable", LikeStatus(503)),
        // X
        ("88", Throttled),
        ("usage-capped", Billing),
    ],
    quotas: &[
        Family::window(["ratelimit-limit", "ratelimit-remaining", "ratelimit-reset"]),
        Family::window(["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"]),
        Family::window(["x-rate-limit-limit", "x-rate-limit-remaining", "x-rate-limit-reset"]),
    ],
    ..BLANK
};

/// Lowercase markers in the message of a 503 that never joined the server's queue. The first is
/// Ollama's. A bare "queue is full" may be about a queue that the server met halfway.
pub(crate) const FULL_QUEUE: [&str; 3] =
    ["maximum pending requests exceeded", "too many pending requests", "request queue is full"];

macro_rules! openai_quota {
    ($unit:literal) => {
        Family::bucket([
            concat!("x-ratelimit-limit-", $unit),
            concat!("x-ratelimit-remaining-", $unit),
            concat!("x-ratelimit-reset-", $unit),
        ])
    };
}

pub(crate) const OPENAI: Preset = Preset {
    name: "openai",
    hosts: &[
        "api.openai.com",
        "openai.azure.com",
        "openai.azure.us",
        "services.ai.azure.com",
        "models.ai.azure.com",
        "inference.ai.azure.com",
        "cognitiveservices.azure.com",
        "api.cognitive.microsoft.com",
        "bedrock-mantle.REGION.api.aws",
        "api.groq.com",
        "openrouter.ai",
        "api.cerebras.ai",
        "api.deepinfra.com",
        "api.deepseek.com",
        "api.fireworks.ai",
        "api.mistral.ai",
        "api.perplexity.ai",
        "api.together.ai",
        "api.together.xyz",
        "api.x.ai",
    ],
    codes: &[
        ("insufficient_quota", Billing),
        ("billing_not_active", Billing),
        ("billing_hard_limit_reached", Billing),
        ("credit_balance_exhausted", Billing),
        ("organization_spend_limit_exceeded", Billing),
        ("project_spend_limit_exceeded", Billing),
        ("api_key_spend_limit_exceeded", Billing),
        ("server_is_overloaded", Overloaded),
        ("rate_limit_exceeded", LikeStatus(429)),
        ("slow_down", LikeStatus(429)),
        ("context_length_exceeded", LikeStatus(400)),
        ("server_error", LikeStatus(500)),
    ],
    phrases: &[("request too large", Impossible)],
    quotas: &[
        openai_quota!("requests"),
        openai_quota!("tokens").of_cost(),
        openai_quota!("project-tokens").of_cost(),
    ],
    hiding: Hiding::StreamsAndJson,
    stateless: &[
        ("/completions", Rule::Inference),
        ("/embeddings", Rule::Inference),
        ("/moderations", Rule::Inference),
        ("/rerank", Rule::Inference),
        ("/audio/speech", Rule::Inference),
        ("/responses/input_tokens", Rule::Always),
        ("/responses", Rule::Inference),
    ],
    acting: &[
        "/batch",
        "/fine_tuning/jobs",
        "/runs",
        "/videos",
        "/conversations/",
        "/threads/",
        "/sessions/",
        "/agents/",
        "/applications/",
    ],
    tariff: Some(Tariff {
        reserves_output: true,
        media_tokens: 765,
        usage: &[r#""total_tokens""#],
        cache_reads: None,
        refunds: false,
    }),
    ..BLANK
};

macro_rules! anthropic_quota {
    ($unit:literal) => {
        Family::bucket([
            concat!("anthropic-ratelimit-", $unit, "-limit"),
            concat!("anthropic-ratelimit-", $unit, "-remaining"),
            concat!("anthropic-ratelimit-", $unit, "-reset"),
        ])
    };
}

/// Anthropic rounds remaining tokens to the nearest thousand, so 0 stands for 0 to 499.
const ANTHROPIC_ZERO_TOKENS: u64 = 250;

pub(crate) const ANTHROPIC: Preset = Preset {
    name: "anthropic",
    hosts: &["api.anthropic.com"],
    codes: &[
        ("enforced_spend_limit_reached", Billing),
        ("billing_error", Billing),
        ("overloaded_error", Overloaded),
        ("rate_limit_error", LikeStatus(429)),
        ("invalid_request_error", LikeStatus(400)),
        ("authentication_error", LikeStatus(401)),
        ("permission_error", LikeStatus(403)),
        ("not_found_error", LikeStatus(404)),
        ("request_too_large", LikeStatus(413)),
    ],
    quotas: &[
        anthropic_quota!("requests"),
        // A call's cost is its input, so the output's quota is left to the pace that refusals
        // teach. `tokens` repeats whichever quota is the tightest, which may be that one.
        anthropic_quota!("input-tokens").of_cost().at_least(ANTHROPIC_ZERO_TOKENS),
        anthropic_quota!("tokens")
            .of_cost()
            .at_least(ANTHROPIC_ZERO_TOKENS)
            .unless_copy_of("anthropic-ratelimit-output-tokens-limit"),
    ],
    hiding: Hiding::Streams,
    stateless: &[
        ("/v1/messages", Rule::Inference),
        ("/messages/count_tokens", Rule::Always),
        ("/v1/complete", Rule::Inference),
        ("/chat/completions", Rule::Inference),
    ],
    acting: &["/batches", "/sessions", "/threads", "/deployments"],
    tariff: Some(Tariff {
        reserves_output: false,
        media_tokens: 1600,
        usage: &[r#""input_tokens""#, r#""cache_creation_input_tokens""#],
        cache_reads: Some(r#""cache_read_input_tokens""#),
        refunds: true,
    }),
    ..BLANK
};

pub(crate) const GEMINI: Preset = Preset {
    name: "gemini",
    hosts: &[
        "generativelanguage.googleapis.com",
        "aiplatform.googleapis.com",
        "REGION-aiplatform.googleapis.com",
        "aiplatform.us.rep.googleapis.com",
        "aiplatform.eu.rep.googleapis.com",
    ],
    codes: &[
        ("rateLimitExceeded", Throttled),
        ("userRateLimitExceeded", Throttled),
        ("RESOURCE_EXHAUSTED", LikeStatus(429)),
    ],
    phrases: &[("limit: 0", Impossible)],
    hiding: Hiding::Streams,
    stateless: &[
        (":generateContent", Rule::Inference),
        (":streamGenerateContent", Rule::Inference),
        (":embedContent", Rule::Always),
        (":batchEmbedContents", Rule::Always),
        (":countTokens", Rule::Always),
        ("/chat/completions", Rule::Inference),
        ("/embeddings", Rule::Inference),
    ],
    acting: &[":batchGenerateContent", ":asyncBatch", "/batches", "Jobs", "/interactions"],
    // The second name is that of its OpenAI-compatible paths.
    tariff: Some(Tariff {
        reserves_output: false,
        media_tokens: 258,
        usage: &[r#""promptTokenCount""#, r#""prompt_tokens""#],
        cache_reads: None,
        refunds: true,
    }),
    ..BLANK
};

/// Parts of a Google `quotaId` that mark a daily quota, which no short delay restores.
pub(crate) const GOOGLE_DAILY_QUOTAS: [&str; 2] = ["PerDay", "Daily"];

pub(crate) const GITHUB: Preset = Preset {
    name: "github",
    hosts: &["api.github.com", "uploads.github.com", "ghe.com"],
    codes: &[
        ("RATE_LIMITED", Throttled),
        ("RATE_LIMIT", Throttled),
        ("graphql_rate_limit", Throttled),
    ],
    phrases: &[
        ("secondary rate", SecondaryLimit),
        ("abuse detection", SecondaryLimit),
        ("api rate limit exceeded", Throttled),
    ],
    hiding: Hiding::GraphQl,
    stateless: &[("/graphql", Rule::GraphQlQuery)],
    // Those under `/api` are GitHub Enterprise Server's.
    resources: &[
        "/search/code",
        "/search/",
        "/graphql",
        "/api/v3/search/code",
        "/api/v3/search/",
        "/api/graphql",
    ],
    ..BLANK
};

/// GitHub's documented least wait after a secondary limit that names none.
pub(crate) const GITHUB_SECONDARY_WAIT: Duration = Duration::from_secs(60);

pub(crate) const STRIPE: Preset = Preset {
    name: "stripe",
    hosts: &["api.stripe.com", "files.stripe.com", "connect.stripe.com"],
    codes: &[
        ("rate_limit", Throttled),
        ("lock_timeout", Contended),
        ("idempotency_key_in_use", StillRunning),
    ],
    acting: &["/"],
    honours_keys: true,
    // To spend an authorization code twice revokes the connection that it made.
    keyless: &["/oauth/"],
    ..BLANK
};

pub(crate) const SHOPIFY: Preset = Preset {
    name: "shopify",
    hosts: &["myshopify.com"],
    codes: &[("THROTTLED", Throttled)],
    hiding: Hiding::GraphQl,
    stateless: &[("/graphql.json", Rule::GraphQlQuery), ("/graphql", Rule::GraphQlQuery)],
    ..BLANK
};

/// Its codes are those of every AWS service.
pub(crate) const BEDROCK: Preset = Preset {
    name: "bedrock",
    hosts: &["bedrock-runtime.REGION.amazonaws.com"],
    codes: &[
        ("Throttling", Throttled),
        ("ThrottlingException", Throttled),
        ("ThrottledException", Throttled),
        ("RequestThrottled", Throttled),
        ("RequestThrottledException", Throttled),
        ("TooManyRequestsException", Throttled),
        ("ProvisionedThroughputExceededException", Throttled),
        ("RequestLimitExceeded", Throttled),
        ("BandwidthLimitExceeded", Throttled),
        ("LimitExceededException", Throttled),
        ("SlowDown", Throttled),
        ("EC2ThrottledException", Throttled),
        ("PriorRequestNotComplete", Throttled),
        ("TransactionInProgressException", Throttled),
        ("RequestTimeout", Passing),
        ("RequestTimeoutException", Passing),
        ("InternalError", LikeStatus(500)),
        ("ServiceUnavailable", LikeStatus(503)),
    ],
    stateless: &[
        ("/converse", Rule::Inference),
        ("/converse-stream", Rule::Inference),
        ("/invoke", Rule::Inference),
        ("/invoke-with-response-stream", Rule::Inference),
        ("/chat/completions", Rule::Inference),
    ],
    acting: &["/async-invoke"],
    tariff: Some(Tariff {
        reserves_output: true,
        media_tokens: 1600,
        usage: &[r#""totalTokens""#],
        cache_reads: None,
        refunds: true,
    }),
    ..BLANK
};
