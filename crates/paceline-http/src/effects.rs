//! What an inference request may do beyond answering, gathered as its body is skimmed.
//!
//! Tools and blocks are checked against lists of the harmless, so that a new kind is not repeated
//! by mistake.

use crate::skim::{Item, Value};

/// Members of a request that keep state or reach other systems, unless empty or false.
const ACTING_MEMBERS: [&str; 13] = [
    "agent",
    "agent_id",
    "agent_reference",
    "background",
    "conversation",
    "thread",
    "container",
    "mcp_servers",
    "web_search_options",
    "search_parameters",
    "plugins",
    "data_sources",
    "promptVariables",
];

/// Types of tool that the caller runs, each perhaps followed by `_` and a version.
const CALLER_TOOLS: [&str; 10] = [
    "function",
    "custom",
    "namespace",
    "bash",
    "text_editor",
    "memory",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
];

/// Types of message, item and block that start nothing. Tools that they hold are checked as tools.
const INERT_BLOCKS: &[&str] = &[
    // Content
    "text",
    "message",
    "input_text",
    "output_text",
    "refusal",
    "image",
    "image_url",
    "input_image",
    "input_audio",
    "audio_url",
    "video_url",
    "file",
    "input_file",
    "document",
    "document_url",
    "search_result",
    "item_reference",
    "compaction",
    // Reasoning
    "reasoning",
    "reasoning_text",
    "thinking",
    "redacted_thinking",
    // The caller's tools
    "tool_use",
    "tool_result",
    "function_call",
    "function_call_output",
    "custom_tool_call",
    "custom_tool_call_output",
    "computer_call",
    "computer_call_output",
    "local_shell_call",
    "local_shell_call_output",
    "apply_patch_call",
    "apply_patch_call_output",
    // Records of searches that are over
    "web_search_call",
    "file_search_call",
    // Changes to the tools on offer
    "additional_tools",
    "tool_addition",
    "tool_removal",
    "tool_definition",
    "tool_reference",
];

/// What an object or array is to the request.
#[derive(Clone, Copy)]
enum Place {
    /// One of the acting members, which is set once it has an element.
    Acting,
    Blocks,
    Block,
    Tools,
    Tool {
        /// Anthropic's own functions have a name and need no type.
        has_type_or_name: bool,
        /// Gemini and Bedrock name each kind of tool by a member.
        has_other_members: bool,
    },
    /// The caller's own data, such as a schema or a call's arguments.
    Data,
}

const TOOL: Place = Place::Tool { has_type_or_name: false, has_other_members: false };

#[derive(Default)]
pub(crate) struct Effects {
    /// The open objects and arrays inside the request, down to the first that is only data.
    open: Vec<Place>,
    has_any: bool,
}

impl Effects {
    #[inline]
    pub fn see(&mut self, &Item { depth, key, value }: &Item) {
        if self.has_any {
            return;
        }
        self.close_to(depth - 1);
        if depth - 1 > self.open.len() {
            return;
        }
        // An escape could spell any name.
        let place = self.enter(key, value).filter(|_| !key.contains(&b'\\'));
        match place {
            None => self.has_any = true,
            Some(Place::Data) => {}
            Some(place) => self.open.push(place),
        }
    }

    pub fn are_none(mut self) -> bool {
        self.close_to(0);
        !self.has_any
    }

    fn close_to(&mut self, depth: usize) {
        for place in self.open.drain(depth.min(self.open.len())..) {
            self.has_any |=
                matches!(place, Place::Tool { has_type_or_name: false, has_other_members: true });
        }
    }

    /// What this member of the innermost open place is, or `None` if it acts.
    fn enter(&mut self, key: &[u8], value: Value) -> Option<Place> {
        let is_listed = |list: &[&str], name: &[u8]| list.iter().any(|it| it.as_bytes() == name);
        Some(match (self.open.last_mut(), key, value) {
            (Some(Place::Acting), ..) => return None,
            (Some(Place::Tools), _, Value::Object) => TOOL,
            (Some(Place::Tools), ..) => return None,
            (_, _, Value::Word(b"null" | b"false")) => Place::Data,
            (_, b"tools", Value::Array) => Place::Tools,
            (_, b"tools", Value::Object) => TOOL,
            (_, b"tools", _) => return None,

            (None, b"input" | b"messages" | b"system", Value::Array) => Place::Blocks,
            (None, b"toolConfig", Value::Object) => Place::Block,
            // A stored prompt can bring tools that the request does not show.
            (None, b"prompt", Value::Object) => return None,
            (None, _, Value::Array) if is_listed(&ACTING_MEMBERS, key) => Place::Acting,
            (None, ..) if is_listed(&ACTING_MEMBERS, key) => return None,

            (Some(Place::Blocks), _, Value::Object) => Place::Block,
            (Some(Place::Block), b"type", Value::Text(kind)) => {
                is_listed(INERT_BLOCKS, kind).then_some(Place::Data)?
            }
            (Some(Place::Block), b"content" | b"output" | b"tool_changes", Value::Array) => {
                Place::Blocks
            }
            (Some(Place::Block), b"tool", Value::Object) => Place::Block,
            (Some(Place::Block), b"definition", Value::Object) => TOOL,

            (Some(Place::Tool { has_type_or_name, has_other_members }), ..) => {
                match (key, value) {
                    (b"type", Value::Text(kind)) if !is_caller_tool(kind) => return None,
                    (b"type" | b"name", Value::Text(_)) => *has_type_or_name = true,
                    (b"functionDeclarations" | b"function_declarations", _) => {}
                    (b"toolSpec" | b"cachePoint", _) => {}
                    _ => *has_other_members = true,
                }
                Place::Data
            }
            _ => Place::Data,
        })
    }
}

fn is_caller_tool(kind: &[u8]) -> bool {
    let kind = str::from_utf8(kind).unwrap_or_default();
    let name = kind.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_');
    CALLER_TOOLS.contains(&name)
}
