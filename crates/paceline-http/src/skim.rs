//! Walks a JSON request without decoding or copying it.
//!
//! Nearly all of a prompt lies inside strings, which are crossed by a search for their closing
//! quote. Nothing is validated, since that is the server's job.

/// A value, with escapes left as they were written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    Text(&'a [u8]),
    /// A number, `true`, `false` or `null`.
    Word(&'a [u8]),
    Object,
    Array,
}

/// A value and its place. What an object or array holds comes next, one level deeper.
pub(crate) struct Item<'a> {
    /// 1 for the members of the outermost object.
    pub depth: usize,
    /// Empty for an array's elements.
    pub key: &'a [u8],
    pub value: Value<'a>,
}

/// Shows each value inside a JSON object. Returns whether the text was one whole object.
pub(crate) fn skim<'a>(json: &'a [u8], mut see: impl FnMut(Item<'a>)) -> bool {
    let Some(mut rest) = crate::decode::trimmed(json).strip_prefix(b"{") else { return false };
    let (mut depth, mut key) = (1, &[][..]);
    while let Some((&first, after)) = rest.split_first() {
        let start = std::mem::replace(&mut rest, after);
        let value = match first {
            b',' | b' ' | b'\n' | b'\r' | b'\t' => continue,
            b'}' | b']' if depth == 1 => return first == b'}' && rest.trim_ascii().is_empty(),
            b'}' | b']' => {
                depth -= 1;
                continue;
            }
            b'{' => Value::Object,
            b'[' => Value::Array,
            b'"' => {
                let text;
                (text, rest) = split_string(rest);
                if let Some(after) = rest.trim_ascii_start().strip_prefix(b":") {
                    (key, rest) = (text, after);
                    continue;
                }
                Value::Text(text)
            }
            _ => {
                let is_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let length = start.iter().take_while(is_word).count();
                if length == 0 {
                    return false;
                }
                rest = &start[length..];
                Value::Word(&start[..length])
            }
        };
        see(Item { depth, key: std::mem::take(&mut key), value });
        depth += usize::from(matches!(value, Value::Object | Value::Array));
    }
    false
}

/// A string's content and what follows its closing quote. One that was cut runs to the end.
fn split_string(text: &[u8]) -> (&[u8], &[u8]) {
    let is_bare = |&quote: &usize| {
        text[..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0
    };
    match memchr::memchr_iter(b'"', text).find(is_bare) {
        Some(end) => (&text[..end], &text[end + 1..]),
        None => (text, &[]),
    }
}
