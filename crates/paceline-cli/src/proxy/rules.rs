//! Rules that give some of an upstream's requests settings of their own.

use http::Request;
use paceline::http::{RequestOptions, Throttle};

use crate::routing::{Asked, Selector};

pub struct Rule {
    pub name: String,
    pub selector: Selector,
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
    asked: RequestOptions,
) -> RequestOptions {
    if rules.is_empty() {
        return asked;
    }
    let target = Asked::new(request.method(), &request.uri().path()[mount..]);
    let mut matching = rules.iter().filter(|rule| target.may_be(&rule.selector));
    let Some(rule) = matching.next() else { return asked };
    let mut set = rule.options;
    if !target.surely_is(&rule.selector) {
        let is_forbidden = matching.any(|rule| rule.options.repeatable == Some(false));
        set.repeatable = set.repeatable.filter(|&yes| !yes).or(is_forbidden.then_some(false));
        set.generate_key = set.generate_key.filter(|&yes| !yes);
    }
    if let Some(throttle) = &rule.throttle {
        request.extensions_mut().insert(throttle.clone());
    }
    asked
        .priority(set.priority)
        .repeatable(set.repeatable)
        .generate_key(set.generate_key)
        .attempt_timeout(set.attempt_timeout)
        .deadline(set.deadline)
        .max_wait(asked.max_wait.or(set.max_wait))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::Pattern;

    fn repeatable(path: &str) -> Option<bool> {
        let rules = [("/read/send", false), ("/read/**", true), ("/charge/*", false)].map(
            |(path, repeatable)| Rule {
                name: String::new(),
                selector: Selector { methods: Vec::new(), path: Pattern::parse(path).unwrap() },
                options: RequestOptions::default().repeatable(repeatable),
                throttle: None,
            },
        );
        apply(&rules, &mut Request::post(path).body(()).unwrap(), 0, RequestOptions::default())
            .repeatable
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
