//! Which upstream, and which of its rules, a request is for.

use std::cmp::Reverse;

use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::serve::Problem;

const ONE_SEGMENT: &str = "*";
const ANY_REST: &str = "**";

/// What is served under each path prefix, longest first. The root's prefix is empty.
pub struct Mounts<T>(Vec<(String, T)>);

impl<T> FromIterator<(String, T)> for Mounts<T> {
    fn from_iter<I: IntoIterator<Item = (String, T)>>(mounts: I) -> Self {
        let mut mounts = Vec::from_iter(mounts);
        mounts.sort_by_key(|(prefix, _)| Reverse(prefix.len()));
        Self(mounts)
    }
}

impl<T> Mounts<T> {
    pub fn find(&self, path: &str) -> Result<&T, Problem> {
        let serves = |prefix: &str| {
            prefix.is_empty()
                || path
                    .strip_prefix(prefix)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let found = self.0.iter().find(|(prefix, _)| serves(prefix));
        found.map(|(_, served)| served).ok_or_else(|| {
            let detail = "no upstream is served under this path; use the whole base URL, with its prefix or token";
            Problem::new(StatusCode::NOT_FOUND, "unknown_route", detail).permanent()
        })
    }
}

/// The requests that a rule is for.
#[derive(Clone)]
pub struct Selector {
    /// Empty for any.
    pub methods: Vec<Method>,
    pub path: Pattern,
}

impl Selector {
    /// Every request under `prefix`.
    pub fn under(prefix: &str) -> Self {
        let parts = segments(prefix).chain([ANY_REST]).map(str::to_owned);
        Self { methods: Vec::new(), path: Pattern(parts.collect()) }
    }
}

/// A request as rules see it. Servers disagree on what an odd path means, so it has two readings:
/// as sent, and as the most lenient server resolves it.
pub struct Asked<'a> {
    method: &'a Method,
    path: &'a str,
    resolved: Option<String>,
}

impl<'a> Asked<'a> {
    pub fn new(method: &'a Method, path: &'a str) -> Self {
        Self { method, path, resolved: (!is_plain(path)).then(|| resolve(path)) }
    }

    /// Whether some server could take it for one of the rule's. Enough for a restriction.
    pub fn may_be(&self, rule: &Selector) -> bool {
        let matches = |path| rule.path.matches(path, str::eq_ignore_ascii_case);
        // Frameworks answer HEAD with GET's handler, and some read a method in any case.
        let covers = |method: &Method| {
            method.as_str().eq_ignore_ascii_case(self.method.as_str())
                || (method == Method::GET && self.method == Method::HEAD)
        };
        (rule.methods.is_empty() || rule.methods.iter().any(covers))
            && (matches(self.path) || self.resolved.as_deref().is_some_and(matches))
    }

    /// Whether every server would, given that some could. A privilege needs this.
    pub fn surely_is(&self, rule: &Selector) -> bool {
        (rule.methods.is_empty() || rule.methods.contains(self.method))
            && (self.resolved.is_none() || has_one_reading(self.path))
            && rule.path.matches(self.path, |a, b| a == b)
    }
}

/// A path whose segments are words, `*` for any one, or a last `**` for any number.
#[derive(Clone)]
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

    /// Makes a pattern for the paths under `base` into one for whole paths, unless it is one.
    pub fn start_with(&mut self, base: &str) {
        let base = Vec::from_iter(segments(base).map(str::to_owned));
        if self.0 != [ANY_REST] && !self.0.starts_with(&base) {
            self.0.splice(..0, base);
        }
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
