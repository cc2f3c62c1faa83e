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
    let mut from = 0;
    while let Some(quote) = memchr::memchr(b'"', &text[from..]).map(|found| from + found) {
        if text[..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
            return (&text[..quote], &text[quote + 1..]);
        }
        // Escaped quotes come in crowds, as in code, and a search would stop at each of them.
        from = quote + 1;
        while text[from - 2..].first_chunk().is_some_and(is_inside_string) {
            from += BLOCK;
        }
    }
    (text, &[])
}

/// A few vector registers' worth of bytes.
const BLOCK: usize = 64;

/// Whether each quote after the first two bytes follows a lone backslash. It has no branch, so
/// that the compiler can vectorise it.
fn is_inside_string(bytes: &[u8; BLOCK + 2]) -> bool {
    let may_end =
        |at: usize| (bytes[at + 2] == b'"') & ((bytes[at + 1] != b'\\') | (bytes[at] == b'\\'));
    (0..BLOCK).fold(0, |found, at| found | u8::from(may_end(at))) == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_ends_at_its_first_bare_quote_wherever_that_falls() {
        for filler in 0..3 * BLOCK {
            for end in ["", r"\\", r#"\""#, r#"\\\""#, r"\\\\"] {
                let content = format!(r#"\"{}{end}"#, "x".repeat(filler));
                let rest = " ".repeat(2 * BLOCK);
                let text = format!("{content}\"{rest}");
                assert_eq!(split_string(text.as_bytes()), (content.as_bytes(), rest.as_bytes()));
                assert_eq!(split_string(content.as_bytes()), (content.as_bytes(), &[][..]));
            }
        }
    }
}
