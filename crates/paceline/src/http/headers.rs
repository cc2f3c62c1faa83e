//! A request's headers, kept for a retry at less cost than a second map.

use std::borrow::Cow;
use std::mem;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::spare::{self, Spares};

/// A larger buffer is freed rather than reused. Most servers refuse a longer head.
const LARGEST_SPARE: usize = 16 << 10;

const WORD: usize = size_of::<usize>();

thread_local!(static BUFFERS: Spares<Vec<u8>> = const { Spares::new(Vec::new()) });

/// The first attempt gets the caller's own map, and later ones a map rebuilt from this.
///
/// Each header is the length of its name, that of its value with the sensitivity flag as the
/// lowest bit, the name and the value.
#[derive(Default)]
pub(super) struct KeptHeaders(Vec<u8>);

impl KeptHeaders {
    /// The headers for an attempt. The first call leaves `original` empty.
    #[inline]
    pub(super) fn for_attempt(&mut self, original: &mut HeaderMap) -> HeaderMap {
        if !self.0.is_empty() {
            return self.unpack();
        }
        if !original.is_empty() {
            self.pack(original);
        }
        mem::take(original)
    }

    /// The headers, whether or not they have been sent.
    #[inline]
    pub(super) fn view<'a>(&self, original: &'a HeaderMap) -> Cow<'a, HeaderMap> {
        if self.0.is_empty() { Cow::Borrowed(original) } else { Cow::Owned(self.unpack()) }
    }

    fn pack(&mut self, headers: &HeaderMap) {
        let mut packed = spare::take(&BUFFERS);
        for (name, value) in headers {
            let name = name.as_str().as_bytes();
            let flagged = value.len() << 1 | usize::from(value.is_sensitive());
            packed.extend_from_slice([name.len(), flagged].map(usize::to_ne_bytes).as_flattened());
            packed.extend_from_slice(name);
            packed.extend_from_slice(value.as_bytes());
        }
        self.0 = packed;
    }

    #[cold]
    fn unpack(&self) -> HeaderMap {
        let (mut headers, mut rest) = (HeaderMap::new(), &self.0[..]);
        let word =
            |rest: &mut &[u8]| rest.split_off(..WORD)?.try_into().ok().map(usize::from_ne_bytes);
        while let Some((name_length, flagged)) = word(&mut rest).zip(word(&mut rest)) {
            let (name, value);
            (name, rest) = rest.split_at(name_length);
            (value, rest) = rest.split_at(flagged >> 1);
            // The two constructors accept slightly different characters.
            let name = HeaderName::from_lowercase(name).or_else(|_| HeaderName::from_bytes(name));
            let mut value = HeaderValue::from_bytes(value).expect("it was a header's value");
            value.set_sensitive(flagged & 1 == 1);
            headers.append(name.expect("it was a header's name"), value);
        }
        headers
    }
}

impl Drop for KeptHeaders {
    #[inline]
    fn drop(&mut self) {
        if (1..=LARGEST_SPARE).contains(&self.0.capacity()) {
            self.0.clear();
            spare::leave(&BUFFERS, mem::take(&mut self.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retry_gets_the_same_order_bytes_and_flags_and_nothing_of_an_earlier_call() {
        let list = |headers: &HeaderMap| -> Vec<_> {
            headers.iter().map(|(n, v)| (n.clone(), v.clone(), v.is_sensitive())).collect()
        };
        let fields: [(&str, &[u8]); 4] =
            [("x-b", b"\xff\t1"), ("authorization", b"k"), ("x-b", b""), ("accept", &[b'a'; 300])];
        for count in (0..=fields.len()).rev() {
            let mut original = HeaderMap::new();
            for (name, value) in &fields[..count] {
                let mut value = HeaderValue::from_bytes(value).unwrap();
                value.set_sensitive(value.len() < 2);
                original.append(*name, value);
            }
            let (expected, mut kept) = (list(&original), KeptHeaders::default());
            for _ in 0..3 {
                assert_eq!(list(&kept.view(&original)), expected);
                assert_eq!(list(&kept.for_attempt(&mut original)), expected);
            }
        }
    }
}
