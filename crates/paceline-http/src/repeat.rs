//! Whether a request that may have run is safe to send again.

use http::{HeaderMap, Method};

use crate::skim::{Item, Value, skim};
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
        if matches!(rule, Rule::GraphQlQuery) {
            let request: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
            return request["query"].as_str().is_some_and(only_reads);
        }
        let mut effects = Effects::default();
        skim(body, |item| effects.see(&item)) && effects.are_none(rule)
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

/// What an inference request may do beyond answering, gathered as its body is skimmed.
#[derive(Default)]
pub(crate) struct Effects<'a> {
    /// The member of the request that is being read.
    member: &'a [u8],
    /// The depth of a tool, since `tools` may be a list or a single one.
    tool_depth: usize,
    tool: Tool,
    has_any: bool,
    declines_storage: bool,
    has_prompt: bool,
}

/// The tool that is being read.
#[derive(Default)]
struct Tool {
    has_caller_type: Option<bool>,
    has_name: bool,
    has_other_members: bool,
}

impl Tool {
    fn runs_on_server(&self) -> bool {
        // Anthropic's own functions need no type, and Gemini names each kind of tool by a member.
        !self.has_caller_type.unwrap_or(self.has_name || !self.has_other_members)
    }
}

impl<'a> Effects<'a> {
    #[inline]
    pub fn see(&mut self, item: &Item<'a>) {
        if item.depth == 1 {
            self.member = item.key;
            // An escape could spell any name.
            self.has_any |= item.key.contains(&b'\\');
            self.declines_storage |= item.key == b"store" && item.value == Value::Word(b"false");
            self.tool_depth = if item.value == Value::Array { 2 } else { 1 };
        }
        if self.member == b"tools" {
            return self.see_tools(item);
        }
        // An array is set once it has an element.
        let is_unset = matches!(item.value, Value::Array | Value::Word(b"null" | b"false"));
        if item.depth == 2 || (item.depth == 1 && !is_unset) {
            self.has_prompt |= self.member == b"prompt";
            self.has_any |= STATEFUL_MEMBERS.iter().any(|name| name.as_bytes() == self.member);
        }
    }

    fn see_tools(&mut self, &Item { depth, key, value }: &Item) {
        if depth == self.tool_depth {
            let is_known = value == Value::Object || (depth, value) == (1, Value::Word(b"null"));
            self.has_any |= !is_known || std::mem::take(&mut self.tool).runs_on_server();
        } else if depth == self.tool_depth + 1 {
            self.has_any |= key.contains(&b'\\');
            match (key, value) {
                (b"type", Value::Text(kind)) => {
                    self.tool.has_caller_type = Some(is_caller_type(kind));
                }
                (b"name", _) => self.tool.has_name = true,
                (b"functionDeclarations" | b"function_declarations", _) => {}
                _ => self.tool.has_other_members = true,
            }
        }
    }

    pub fn are_none(&self, rule: Rule) -> bool {
        let is_stateless = !self.has_any && !self.tool.runs_on_server();
        match rule {
            Rule::Always => true,
            Rule::Inference => is_stateless,
            // A stored prompt can bring tools that the request does not show.
            Rule::StoredByDefault => is_stateless && self.declines_storage && !self.has_prompt,
            Rule::GraphQlQuery => false,
        }
    }
}

fn is_caller_type(kind: &[u8]) -> bool {
    let kind = str::from_utf8(kind).unwrap_or_default();
    let name = kind.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_');
    CALLER_TOOLS.contains(&name)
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
