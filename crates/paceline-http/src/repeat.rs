//! Whether a request that may have run is safe to send again.

use http::{HeaderMap, Method, Uri};
use serde_json::{Map, Value};

use crate::{Provider, fields};

/// Members of an inference request that keep state or reach other systems, unless empty or false.
const STATEFUL_MEMBERS: [&str; 9] = [
    "store",
    "background",
    "conversation",
    "container",
    "mcp_servers",
    "web_search_options",
    "search_parameters",
    "plugins",
    "data_sources",
];

/// Types of tool that the caller runs, each perhaps followed by `_` and a version. Any other
/// type is taken to run on the server, so that a new one is not repeated by mistake.
const CALLER_TOOLS: [&str; 9] = [
    "function",
    "custom",
    "bash",
    "text_editor",
    "memory",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
];

/// What makes a POST to a preset's path safe to repeat.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// Nothing in the body can give it an effect.
    Always,
    /// It keeps no state and uses no remote tool.
    Inference,
    /// As `Inference`, but the result is stored unless `store` is false.
    StoredByDefault,
    GraphQlQuery,
}

impl Provider {
    /// Whether a request that may have run can be sent again: its method is idempotent, it has an
    /// `Idempotency-Key`, or this preset knows that it changes nothing.
    ///
    /// Pass `None` for a body that is not wholly known; the preset then vouches for nothing.
    pub fn is_repeatable(
        self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: Option<&[u8]>,
    ) -> bool {
        self.is_repeatable_at(method, uri.path(), headers, body)
    }

    /// [`Self::is_repeatable`], for a client whose URLs are of another type.
    pub fn is_repeatable_at(
        self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        body: Option<&[u8]>,
    ) -> bool {
        let has_key = fields::first(headers, "idempotency-key").is_some_and(|key| !key.is_empty());
        if method.is_idempotent() || has_key {
            return true;
        }
        let rule = self.rule_for(path).filter(|_| method == Method::POST);
        let Some((rule, body)) = rule.zip(body) else { return false };
        let Ok(request) = serde_json::from_slice::<Map<String, Value>>(body) else { return false };
        match rule {
            Rule::Always => true,
            Rule::Inference => is_stateless(&request),
            Rule::StoredByDefault => {
                // A stored prompt can bring tools that the request does not show.
                request.get("store") == Some(&Value::Bool(false))
                    && !request.get("prompt").is_some_and(is_set)
                    && is_stateless(&request)
            }
            Rule::GraphQlQuery => {
                request.get("query").and_then(Value::as_str).is_some_and(only_reads)
            }
        }
    }

    /// Whether the server is known to honour an `Idempotency-Key` on this method.
    #[inline]
    pub fn honours_keys(self, method: &Method) -> bool {
        self.preset().honours_keys && method == Method::POST
    }

    pub(crate) fn rule_for(self, path: &str) -> Option<Rule> {
        let path = path.trim_end_matches('/');
        let mut rules = self.preset().stateless.iter();
        rules.find(|(ending, _)| path.ends_with(ending)).map(|(_, rule)| *rule)
    }
}

fn is_stateless(request: &Map<String, Value>) -> bool {
    let caller_runs_tools = match request.get("tools") {
        None | Some(Value::Null) => true,
        Some(Value::Array(tools)) => tools.iter().all(is_caller_tool),
        Some(tool) => is_caller_tool(tool),
    };
    caller_runs_tools && !STATEFUL_MEMBERS.iter().any(|name| request.get(*name).is_some_and(is_set))
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty))
}

fn is_caller_tool(tool: &Value) -> bool {
    let Some(members) = tool.as_object() else { return false };
    if let Some(kind) = tool["type"].as_str() {
        let name = kind.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_');
        return CALLER_TOOLS.contains(&name);
    }
    // Anthropic's own functions need no type, and Gemini names each kind of tool by a member.
    members.contains_key("name")
        || members.keys().all(|key| key == "functionDeclarations" || key == "function_declarations")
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
