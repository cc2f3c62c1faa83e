//! Finds the tokens that a reply reports, in JSON or an event stream, as its bytes pass.

use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use memchr::memmem;

use crate::tokens::Tariff;
use crate::{Provider, decode};

/// Longer than any usage member with its number, so that one split between chunks is found.
const SEAM: usize = 64;
/// The most members that a tariff adds up.
const MOST_MEMBERS: usize = 2;
/// How much of a compressed reply is kept to be read at its end: some 8,000 streamed tokens.
const COMPRESSED_LIMIT: usize = 256 << 10;
const DECODED_LIMIT: usize = 4 << 20;

/// Reads one reply's usage, in bounded memory.
pub struct Usage {
    tariff: &'static Tariff,
    counts: [Option<u64>; MOST_MEMBERS],
    cache_reads: Option<u64>,
    tail: Vec<u8>,
    /// The reply's `Content-Encoding`, and its start.
    compressed: Option<(HeaderMap, Vec<u8>)>,
}

/// What a call has cost in the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Charge {
    /// What it took from the quota.
    pub tokens: u64,
    /// The input that came from a cache and was free, if the reply reports its usage.
    pub cached: Option<u64>,
}

impl Provider {
    /// A reader for the reply with these headers. `None` if this provider counts no tokens.
    #[doc(hidden)]
    pub fn usage(self, headers: &HeaderMap) -> Option<Usage> {
        let tariff = self.preset().tariff.as_ref()?;
        let codings = headers.get_all(CONTENT_ENCODING).iter().filter(|it| *it != "identity");
        let codings = HeaderMap::from_iter(codings.map(|it| (CONTENT_ENCODING, it.clone())));
        let compressed = (!codings.is_empty()).then(|| (codings, Vec::new()));
        let counts = [None; MOST_MEMBERS];
        Some(Usage { tariff, counts, cache_reads: None, tail: Vec::new(), compressed })
    }
}

impl Usage {
    /// Takes the body's next bytes.
    pub fn read(&mut self, chunk: &[u8]) {
        if let Some((_, start)) = &mut self.compressed {
            let room = COMPRESSED_LIMIT - start.len();
            return start.extend_from_slice(&chunk[..chunk.len().min(room)]);
        }
        self.tail.extend_from_slice(&chunk[..chunk.len().min(SEAM)]);
        let cache_reads =
            self.tariff.cache_reads.as_ref().map(|name| (name, &mut self.cache_reads));
        for (name, count) in self.tariff.usage.iter().zip(&mut self.counts).chain(cache_reads) {
            *count = last_count(chunk, name).or_else(|| last_count(&self.tail, name)).or(*count);
        }
        if chunk.len() > SEAM {
            self.tail.clear();
            self.tail.extend_from_slice(&chunk[chunk.len() - SEAM..]);
        }
        self.tail.drain(..self.tail.len().saturating_sub(SEAM));
    }

    /// Ends the reading, for a call that was estimated at `estimate`.
    pub fn charge(&mut self, estimate: u64) -> Charge {
        if let Some((codings, start)) = self.compressed.take() {
            self.read(&decode::content(&codings, &start, DECODED_LIMIT));
        }
        let reported = self.counts.into_iter().flatten().reduce(u64::saturating_add);
        let used = reported.unwrap_or(estimate);
        Charge {
            tokens: if self.tariff.refunds { used } else { used.max(estimate) },
            cached: reported.map(|_| self.cache_reads.unwrap_or(0)),
        }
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
