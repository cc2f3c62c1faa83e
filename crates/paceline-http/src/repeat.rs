//! Whether a request that may have run is safe to send again.

use http::{HeaderMap, Method};

use crate::effects::Effects;
use crate::skim::skim;
use crate::{Provider, fields};

/// Who may send a request again once it may have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repetition {
    /// Anyone: a repeat costs at most tokens and a spare stored result.
    Safe,
    /// Nothing is known of it, so that is for its client to decide.
    Unknown,
    /// No one: a repeat could act on the world again.
    Harmful,
}

/// What makes a POST to a preset's path safe to repeat.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// Nothing in the body can give it an effect.
    Always,
    /// It adds to no conversation and offers no tool that the server runs.
    Inference,
    GraphQlQuery,
}

impl Rule {
    /// `is_object` says that `effects` has seen one whole JSON object.
    pub fn judge(self, is_object: bool, effects: Effects) -> Repetition {
        match self {
            Self::Inference if !effects.are_none() => Repetition::Harmful,
            Self::Always | Self::Inference if is_object => Repetition::Safe,
            _ => Repetition::Unknown,
        }
    }
}

impl Provider {
    /// Whether a request that may have run can be sent again: its method is idempotent, it has an
    /// `Idempotency-Key`, or this preset knows that it changes nothing.
    ///
    /// Pass `None` for a body that is not wholly known; the preset then vouches for nothing.
    pub fn is_repeatable(
        self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        body: Option<&[u8]>,
    ) -> bool {
        self.repetition(method, path, headers, body) == Repetition::Safe
    }

    /// As [`is_repeatable`](Self::is_repeatable), but tells the harmful from the unknown.
    #[doc(hidden)]
    pub fn repetition(
        self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        body: Option<&[u8]>,
    ) -> Repetition {
        let has_key = fields::first(headers, "idempotency-key").is_some_and(|key| !key.is_empty());
        if method.is_idempotent() || (has_key && !self.ignores_keys(path)) {
            return Repetition::Safe;
        }
        match (self.rule_for(path).filter(|_| method == Method::POST), body) {
            (None, _) if self.preset().acting.iter().any(|part| path.contains(part)) => {
                Repetition::Harmful
            }
            (None, _) | (_, None) => Repetition::Unknown,
            (Some(Rule::GraphQlQuery), Some(body)) => {
                let request: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
                let reads = request["query"].as_str().is_some_and(only_reads);
                if reads { Repetition::Safe } else { Repetition::Unknown }
            }
            (Some(rule), Some(body)) => {
                let mut effects = Effects::default();
                rule.judge(skim(body, |item| effects.see(&item)), effects)
            }
        }
    }

    /// Whether the server is known to honour an `Idempotency-Key` on this request.
    #[inline]
    #[doc(hidden)]
    pub fn honours_keys(self, method: &Method, path: &str) -> bool {
        self.preset().honours_keys && method == Method::POST && !self.ignores_keys(path)
    }

    fn ignores_keys(self, path: &str) -> bool {
        self.preset().keyless.iter().any(|part| path.contains(part))
    }

    pub(crate) fn rule_for(self, path: &str) -> Option<Rule> {
        let path = path.trim_end_matches('/');
        // A stored agent has tools that the request does not show.
        if path.contains("/agents/") || path.contains("/applications/") {
            return None;
        }
        let mut rules = self.preset().stateless.iter();
        rules.find(|(ending, _)| path.ends_with(ending)).map(|(_, rule)| *rule)
    }
}

/// Whether a GraphQL document has no mutation. Words in braces, strings and comments do not count.
fn only_reads(document: &str) -> bool {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut rest, mut depth) = (document, 0_usize);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '#' => rest.find(['\n', '\r']).unwrap_or(rest.len()),
            '"' => match string_length(rest) {
                Some(length) => length,
                None => return false,
            },
            _ if is_name(first) => rest.find(|c| !is_name(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        let (token, after) = rest.split_at(length);
        match token {
            "{" | "(" => depth += 1,
            "}" | ")" => depth = depth.saturating_sub(1),
            "mutation" | "subscription" if depth == 0 => return false,
            _ => {}
        }
        rest = after;
    }
    depth == 0
}

/// The length, with its quotes, of the GraphQL string that starts `text`.
fn string_length(text: &str) -> Option<usize> {
    let is_block = text.starts_with(r#"""""#);
    let quote: &[u8] = if is_block { br#"""""# } else { b"\"" };
    let mut at = quote.len();
    loop {
        at += match text.as_bytes().get(at..)? {
            rest if rest.starts_with(quote) => return Some(at + quote.len()),
            [b'\\', rest @ ..] if !is_block || rest.starts_with(quote) => 1 + quote.len(),
            _ => 1,
        };
    }
}
