//! Rules that give some of an upstream's requests settings of their own.

use http::{Method, Request};
use paceline::http::{RequestOptions, Throttle};
use percent_encoding::percent_decode_str;

const ONE_SEGMENT: &str = "*";
const ANY_REST: &str = "**";

pub struct Rule {
    pub name: String,
    /// Empty for any.
    pub methods: Vec<Method>,
    pub path: Pattern,
    pub options: RequestOptions,
    pub throttle: Option<Throttle>,
}

/// Gives the request what the first rule that matches it sets. `mount` bytes of its path are ours.
///
/// Servers disagree on what an odd path means. So a rule's restrictions hold if any reading of the
/// path matches, and its leave to repeat only if the path has just one reading.
pub fn apply<B>(
    rules: &[Rule],
    request: &mut Request<B>,
    mount: usize,
    asked: Option<RequestOptions>,
) -> Option<RequestOptions> {
    if rules.is_empty() {
        return asked;
    }
    let path = &request.uri().path()[mount..];
    let resolved = (!is_plain(path)).then(|| resolve(path));
    let mut matching = rules.iter().filter(|rule| {
        let matches = |path| rule.path.matches(path, str::eq_ignore_ascii_case);
        (rule.methods.is_empty() || rule.methods.contains(request.method()))
            && (matches(path) || resolved.as_deref().is_some_and(matches))
    });
    let Some(rule) = matching.next() else { return asked };
    let mut set = rule.options;
    let is_sure = resolved.as_deref().is_none_or(|_| has_one_reading(path))
        && rule.path.matches(path, |a, b| a == b);
    if !is_sure {
        let is_forbidden = matching.any(|rule| rule.options.repeatable == Some(false));
        set.repeatable = set.repeatable.filter(|&yes| !yes).or(is_forbidden.then_some(false));
        set.generate_key = set.generate_key.filter(|&yes| !yes);
    }
    if let Some(throttle) = &rule.throttle {
        request.extensions_mut().insert(throttle.clone());
    }
    let asked = asked.unwrap_or_default();
    Some(RequestOptions {
        priority: set.priority,
        repeatable: set.repeatable,
        generate_key: set.generate_key,
        attempt_timeout: set.attempt_timeout,
        deadline: set.deadline,
        max_wait: asked.max_wait.or(set.max_wait),
        ..asked
    })
}

/// A path whose segments are words, `*` for any one, or a last `**` for any number.
pub struct Pattern(Vec<String>);

impl Pattern {
    pub fn any() -> Self {
        Self(vec![ANY_REST.into()])
    }

    pub fn parse(text: &str) -> Result<Self, &'static str> {
        check_path(text)?;
        let parts: Vec<String> = segments(text).map(str::to_owned).collect();
        let is_misplaced = |(index, part): (usize, &String)| {
            let is_rest = part == ANY_REST && index + 1 == parts.len();
            part.contains(['*', '{', '}']) && part != ONE_SEGMENT && !is_rest
        };
        if parts.iter().enumerate().any(is_misplaced) {
            return Err(
                "write * for one whole segment or end with /**, as in \"/files/*/parts/**\"",
            );
        }
        Ok(Self(parts))
    }

    fn matches(&self, path: &str, same: fn(&str, &str) -> bool) -> bool {
        let mut segments = segments(path);
        for part in &self.0 {
            if part == ANY_REST {
                return true;
            }
            if !segments.next().is_some_and(|segment| part == ONE_SEGMENT || same(part, segment)) {
                return false;
            }
        }
        segments.next().is_none()
    }
}

/// Refuses a configured path that no request would match as its writer meant.
pub fn check_path(text: &str) -> Result<(), &'static str> {
    if !text.starts_with('/') {
        return Err("write a path that starts with /, such as \"/search\"");
    }
    if !is_plain(text) || text.contains(['?', '#']) || !text.bytes().all(|b| b.is_ascii_graphic()) {
        return Err("write a plain ASCII path, with no query, space, escape, `//` or `..`");
    }
    Ok(())
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split_terminator('/').skip(1)
}

fn is_plain(path: &str) -> bool {
    !path.contains(['%', '\\', ';']) && segments(path).all(|part| !matches!(part, "" | "." | ".."))
}

/// Whether escapes, such as those of a space in an id, leave each segment one plain segment.
fn has_one_reading(path: &str) -> bool {
    percent_decode_str(path).decode_utf8().is_ok_and(|decoded| {
        is_plain(&decoded)
            && decoded.matches('/').count() == path.matches('/').count()
            && !decoded.contains(|c: char| c.is_control() || matches!(c, '?' | '#'))
    })
}

/// The path as the most lenient server reads it.
fn resolve(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let mut kept = Vec::new();
    for segment in decoded.split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => drop(kept.pop()),
            name => kept.push(name),
        }
    }
    format!("/{}", kept.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeatable(path: &str) -> Option<bool> {
        let rules = [("/read/send", false), ("/read/**", true), ("/charge/*", false)].map(
            |(path, repeatable)| Rule {
                name: String::new(),
                methods: Vec::new(),
                path: Pattern::parse(path).unwrap(),
                options: RequestOptions { repeatable: Some(repeatable), ..Default::default() },
                throttle: None,
            },
        );
        apply(&rules, &mut Request::post(path).body(()).unwrap(), 0, None)?.repeatable
    }

    #[test]
    fn only_a_path_with_one_reading_is_made_repeatable() {
        for path in ["/read", "/read/", "/read/a/b?x=../..", "/read/a%20b"] {
            assert_eq!(repeatable(path), Some(true), "{path}");
        }
        let odd = "/reader /read/../pay /read/%2e%2e/pay /read/..%2Fpay /read/%252e%252e/pay \
            /read/..;/pay /read/..%5Cpay //read/a /read//a /pay/../read/a /READ/a /%72ead/a /read/%00";
        for path in odd.split(' ') {
            assert_eq!(repeatable(path), None, "{path}");
        }
    }

    #[test]
    fn a_ban_on_repeating_holds_however_the_path_is_spelled() {
        let spellings = "/read/send /read/send/ /read//send /read/%73end /read/SEND /read/send;v=1 \
            /read/../charge/1 /charge/a%2Fb";
        for path in spellings.split(' ') {
            assert_eq!(repeatable(path), Some(false), "{path}");
        }
    }
}
