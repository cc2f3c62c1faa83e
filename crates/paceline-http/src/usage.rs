//! Finds the tokens that a reply reports, in JSON or an event stream, as its bytes pass.

use http::HeaderMap;
use memchr::memmem;

use crate::tokens::Tariff;
use crate::{Provider, fields};

/// Longer than any usage member with its number, so that one split between chunks is found.
const SEAM: usize = 64;
/// The most members that a tariff adds up.
const MOST_MEMBERS: usize = 2;

/// Reads one reply's usage, in constant memory.
pub struct Usage {
    tariff: &'static Tariff,
    counts: [Option<u64>; MOST_MEMBERS],
    tail: Vec<u8>,
}

impl Provider {
    /// A reader for the reply with these headers. `None` if it is compressed, or if this
    /// provider counts no tokens.
    #[doc(hidden)]
    pub fn usage(self, headers: &HeaderMap) -> Option<Usage> {
        let tariff = self.preset().tariff.as_ref()?;
        let is_plain = fields::values(headers, "content-encoding").all(|c| c == "identity");
        is_plain.then(|| Usage { tariff, counts: [None; MOST_MEMBERS], tail: Vec::new() })
    }
}

impl Usage {
    /// Takes the body's next bytes.
    pub fn read(&mut self, chunk: &[u8]) {
        self.tail.extend_from_slice(&chunk[..chunk.len().min(SEAM)]);
        for (name, count) in self.tariff.usage.iter().zip(&mut self.counts) {
            *count = last_count(chunk, name).or_else(|| last_count(&self.tail, name)).or(*count);
        }
        if chunk.len() > SEAM {
            self.tail.clear();
            self.tail.extend_from_slice(&chunk[chunk.len() - SEAM..]);
        }
        self.tail.drain(..self.tail.len().saturating_sub(SEAM));
    }

    /// What a call that was estimated at `estimate` has cost in the end.
    pub fn charge(&self, estimate: u64) -> u64 {
        let used = self.counts.into_iter().flatten().reduce(u64::saturating_add);
        let used = used.unwrap_or(estimate);
        if self.tariff.refunds { used } else { used.max(estimate) }
    }
}

/// Quotes inside JSON strings are escaped, so generated text cannot match.
fn last_count(text: &[u8], name: &str) -> Option<u64> {
    let counts = memmem::find_iter(text, name).filter_map(|start| {
        let rest = text[start + name.len()..].trim_ascii_start().strip_prefix(b":")?;
        let rest = rest.trim_ascii_start();
        // A number that reaches the end may go on in the next chunk.
        let digits = rest.iter().position(|byte| !byte.is_ascii_digit())?;
        serde_json::from_slice(&rest[..digits]).ok()
    });
    counts.last()
}
