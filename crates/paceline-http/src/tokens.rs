//! What an inference call will take from a token quota, and whose quota that is.

use http::Method;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::effects::Effects;
use crate::skim::{Item, Value, skim};
use crate::{Provider, Repetition};

/// The providers' own rule of thumb. Other scripts take more bytes and more tokens alike.
const BYTES_PER_TOKEN: u64 = 4;
/// Prose has a space or a stop well within this many bytes, and base64 has none.
const BASE64_PROOF: usize = 64;

/// How a provider counts tokens against its quota.
pub(crate) struct Tariff {
    /// Whether a call is charged at least the output that it allows.
    pub reserves_output: bool,
    /// An image of ordinary size, which stands for any attachment.
    pub media_tokens: u64,
    /// The members of a reply, with their quotes, whose sum is what the call used.
    pub usage: &'static [&'static str],
    /// The member that counts the input read from a cache, where that is free of the quota.
    pub cache_reads: Option<&'static str>,
    /// Whether the quota gets back what was estimated but not used.
    pub refunds: bool,
}

/// What one pass over an inference request shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// Tells apart the models, which have a quota each. The same in every process.
    pub model: u64,
    /// What the provider is likely to charge if nothing is cached; at least 1.
    pub tokens: u64,
    /// The part of `tokens` that is free when the provider has it cached.
    pub cacheable: u64,
    /// As far as the body shows; unknown if only a harmless part of it was seen.
    pub repetition: Repetition,
}

impl Provider {
    /// Whether this request counts against a token quota, so that its body is worth reading.
    #[inline]
    #[doc(hidden)]
    pub fn counts_tokens(self, method: &Method, path: &str) -> bool {
        self.preset().tariff.is_some() && method == Method::POST && self.rule_for(path).is_some()
    }

    /// Estimates a call from `start`, the first bytes of a body of `length` if that is known.
    /// `None` for a path that runs no model.
    ///
    /// ```
    /// # use paceline_http::Provider;
    /// let body = br#"{"model":"m","max_tokens":500,"messages":[{"content":"Hello"}]}"#;
    /// let tokens = |provider: Provider, path| provider.estimate(path, body, None).unwrap().tokens;
    /// assert_eq!(tokens(Provider::OpenAi, "/v1/chat/completions"), 500);
    /// assert_eq!(tokens(Provider::Anthropic, "/v1/messages"), 3);
    /// ```
    #[doc(hidden)]
    pub fn estimate(self, path: &str, start: &[u8], length: Option<u64>) -> Option<Estimate> {
        let (tariff, rule) = self.preset().tariff.as_ref().zip(self.rule_for(path))?;
        let (mut counts, mut effects) = (PromptCounts::default(), Effects::default());
        let is_object = skim(start, |item| {
            counts.see(&item);
            effects.see(&item);
        });
        let seen = start.len() as u64;
        let unseen = length.unwrap_or(0).saturating_sub(seen);
        // The rest is taken to be like the start: more text, or more of an attachment.
        let text_share = if seen == 0 { 1.0 } else { counts.size.text_bytes as f64 / seen as f64 };
        let text_bytes = counts.size.text_bytes.saturating_add((unseen as f64 * text_share) as u64);
        let input = Size { text_bytes, ..counts.size }.tokens(tariff);
        let output = counts.max_output.saturating_mul(counts.choices.max(1));
        let tokens = if tariff.reserves_output { input.max(output) } else { input };

        // Counting tokens spends none, and has a request limit of its own.
        let path = path.trim_end_matches('/');
        let only_counts = path.ends_with("_tokens") || path.ends_with(":countTokens");
        let model = model_in(path).map_or(counts.model, str::as_bytes);
        // No context is near this large, and sums of costs must not overflow.
        let tokens = if only_counts { 1 } else { tokens.clamp(1, u32::MAX.into()) };
        let cacheable = tariff.cache_reads.map_or(0, |_| counts.cacheable(tariff));
        Some(Estimate {
            model: xxh3_64_with_seed(model, only_counts.into()),
            tokens,
            cacheable: cacheable.min(tokens - 1),
            repetition: rule.judge(is_object && length == Some(seen), effects),
        })
    }
}

/// Azure's deployment, Bedrock's model, or the model before Gemini's `:action`.
fn model_in(path: &str) -> Option<&str> {
    let mut segments = path.split('/');
    if segments.any(|segment| matches!(segment, "deployments" | "model")) {
        return segments.next();
    }
    Some(path.rsplit('/').next()?.rsplit_once(':')?.0)
}

#[derive(Clone, Copy, Default)]
struct Size {
    text_bytes: u64,
    media: u64,
}

impl Size {
    fn tokens(self, tariff: &Tariff) -> u64 {
        self.text_bytes.div_ceil(BYTES_PER_TOKEN) + self.media * tariff.media_tokens
    }
}

/// The members of a prompt in the order in which they are cached, whatever their order in the body.
const CACHE_ORDER: [&[u8]; 3] = [b"tools", b"system", b"messages"];

/// Where one of those members lies, by the size of all that comes before each point.
#[derive(Clone, Copy, Default)]
struct Section {
    start: Size,
    /// The end of its last block that has a `cache_control`.
    breakpoint: Option<Size>,
    end: Size,
}

#[derive(Default)]
struct PromptCounts<'a> {
    model: &'a [u8],
    size: Size,
    max_output: u64,
    choices: u64,
    sections: [Section; CACHE_ORDER.len()],
    section: Option<usize>,
    /// The depth of a `cache_control` whose block has not ended.
    marked_depth: Option<usize>,
    caches_all: bool,
}

impl<'a> PromptCounts<'a> {
    #[inline]
    fn see(&mut self, item: &Item<'a>) {
        if item.depth == 1 {
            self.section = CACHE_ORDER.iter().position(|name| *name == item.key);
            if let Some(section) = self.section {
                self.sections[section].start = self.size;
            }
        }
        self.count(item);
        self.marked_depth.take_if(|depth| item.depth < *depth);
        if item.key == b"cache_control" && item.value == Value::Object {
            self.caches_all |= item.depth == 1;
            self.marked_depth = self.section.and(Some(item.depth));
        }
        if let Some(section) = self.section.map(|section| &mut self.sections[section]) {
            section.end = self.size;
            section.breakpoint = self.marked_depth.and(Some(self.size)).or(section.breakpoint);
        }
    }

    #[inline]
    fn count(&mut self, &Item { depth, key, value }: &Item<'a>) {
        let Size { text_bytes, media } = &mut self.size;
        match (depth, key, value) {
            (1, b"model", Value::Text(model)) => self.model = model,
            (1, b"max_tokens" | b"max_completion_tokens" | b"max_output_tokens", _)
            | (2, b"maxTokens", _) => self.max_output = self.max_output.max(whole_number(value)),
            (1, b"n" | b"best_of", _) => self.choices = self.choices.max(whole_number(value)),
            (1, _, Value::Text(text)) => *text_bytes += text.len() as u64,
            (1, ..) => {}
            (_, b"signature" | b"thoughtSignature" | b"thought_signature", Value::Text(_)) => {}
            (_, _, Value::Text(text)) if is_media(key, text) => *media += 1,
            // Keys count, for the names in a tool's schema and the framing of each message.
            (_, _, Value::Text(text)) => *text_bytes += (key.len() + text.len()) as u64,
            // A prompt may be given as the numbers of its tokens.
            (_, _, Value::Word(_)) => *text_bytes += key.len() as u64 + BYTES_PER_TOKEN,
            _ => *text_bytes += key.len() as u64,
        }
    }

    /// The tokens up to the last breakpoint.
    fn cacheable(&self, tariff: &Tariff) -> u64 {
        let (mut before, mut cacheable) = (0, 0);
        for section in &self.sections {
            let up_to = |point: Size| {
                before + point.tokens(tariff).saturating_sub(section.start.tokens(tariff))
            };
            cacheable = section.breakpoint.map_or(cacheable, up_to);
            before = up_to(section.end);
        }
        if self.caches_all { before } else { cacheable }
    }
}

fn whole_number(value: Value) -> u64 {
    let Value::Word(word) = value else { return 0 };
    serde_json::from_slice::<f64>(word).map_or(0, |number| number as u64)
}

/// An attachment, inline or by reference. Base64 pasted into a message is charged as text.
fn is_media(key: &[u8], text: &[u8]) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_\\".contains(byte);
    match key {
        b"url" | b"image_url" | b"file_url" | b"file_id" | b"fileUri" | b"file_uri" => true,
        b"data" | b"bytes" | b"file_data" | b"image" | b"result" | b"encrypted_content" => {
            text.starts_with(b"data:")
                || text.get(..BASE64_PROOF).is_some_and(|start| start.iter().all(is_base64))
        }
        _ => false,
    }
}
