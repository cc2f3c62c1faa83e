//! How urgent a request is: by its route, and by its own word only where that is trusted.

use http::Request;
use paceline::server::Priority;

use crate::routing::{Asked, Selector};

/// RFC 9218's.
const DEFAULT_URGENCY: u8 = 3;

#[derive(Default)]
pub struct Priorities {
    /// For requests under no rule.
    pub usual: Option<u8>,
    pub trusts_claims: bool,
    pub rules: Vec<Rule>,
}

pub struct Rule {
    pub selector: Selector,
    pub priority: Option<u8>,
    pub trusts_claims: Option<bool>,
}

impl Priorities {
    /// `None` where nothing is configured. `mount` bytes of the path are ours.
    ///
    /// A path that servers may read in several ways gets the least urgent of its readings.
    pub fn of<B>(&self, request: &Request<B>, mount: usize) -> Option<Priority> {
        if self.rules.is_empty() && self.usual.is_none() && !self.trusts_claims {
            return None;
        }
        let urgency = |priority: Option<u8>, trusts_claims: bool| {
            let claimed = trusts_claims.then(|| Priority::claimed(request.headers())).flatten();
            claimed.map(|claim| claim.0).or(priority).or(self.usual).unwrap_or(DEFAULT_URGENCY)
        };
        // A rule without a priority has its own word on trust, so it never inherits the upstream's.
        let under = |rule: &Rule| urgency(rule.priority, rule.trusts_claims == Some(true));
        let usual = || urgency(None, self.trusts_claims);
        let asked = Asked::new(request.method(), &request.uri().path()[mount..]);
        let mut matching = self.rules.iter().filter(|rule| asked.may_be(&rule.selector)).peekable();
        Some(Priority(match matching.peek() {
            Some(rule) if asked.surely_is(&rule.selector) => under(rule),
            _ => matching.map(under).fold(usual(), u8::max),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::routing::Pattern;

    fn urgency(path: &str, trusts_claims: bool) -> u8 {
        let rules = [
            ("/pay/export", Some(6), None),
            ("/pay/**", Some(0), None),
            ("/reports/**", Some(7), None),
            ("/staff/**", None, Some(true)),
        ];
        let rules = rules.map(|(path, priority, trusts_claims)| {
            let selector = Selector { methods: Vec::new(), path: Pattern::parse(path).unwrap() };
            Rule { selector, priority, trusts_claims }
        });
        let priorities = Priorities { usual: Some(4), trusts_claims, rules: rules.into() };
        priorities.of(&Request::get(path).header("priority", "u=1").body(()).unwrap(), 0).unwrap().0
    }

    #[test]
    fn no_spelling_of_a_path_raises_its_priority() {
        for (expected, paths) in [
            (0, "/pay /pay/1 /pay/a%20b?x=../reports"),
            (4, "/other /PAY/1 //pay/1 /pay/../other /pay/%252e%252e/other /staff/../other"),
            (6, "/pay/export /pay/EXPORT /pay//export /pay/%65xport /pay/export;v=1 /pay/export/"),
            (7, "/pay/../reports /pay/%2e%2e/reports /pay/..%2Freports /REPORTS /staff/../reports"),
        ] {
            for path in paths.split(' ') {
                assert_eq!(urgency(path, false), expected, "{path}");
            }
        }
    }

    #[test]
    fn a_claim_counts_only_where_it_is_trusted() {
        assert_eq!([urgency("/staff/1", false), urgency("/other", false)], [1, 4]);
        assert_eq!([urgency("/other", true), urgency("/reports", true)], [1, 7]);
    }
}
