//! What is settled before a request queues: its key, route and priority.

use http::header::HOST;
use http::{HeaderMap, Method};
use paceline_core::CallOptions;
use sfv::{Dictionary, ListEntry, Parser};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::route::{Tenant, narrowed, route};
use crate::{Provider, credential_key};

/// A request's head, in whatever types its client has.
#[derive(Clone, Copy)]
pub struct Head<'a> {
    /// Its method.
    pub method: &'a Method,
    /// Whether its scheme is `https`.
    pub is_secure: bool,
    /// Its URL's host and port. Without them, `Host` counts.
    pub authority: Option<&'a str>,
    /// Its URL's path.
    pub path: &'a str,
    /// Its URL's query.
    pub query: Option<&'a str>,
    /// Its headers.
    pub headers: &'a HeaderMap,
}

impl Head<'_> {
    pub(crate) fn provider(&self) -> Provider {
        let host = self.authority.and_then(|authority| authority.rsplit('@').next());
        host.map_or(Provider::Generic, Provider::for_host)
    }

    /// One key for each origin, tenant and resource, and the request's route under it.
    pub(crate) fn key_and_route(&self, provider: Provider) -> (u64, u32) {
        let authority = match self.authority {
            Some(authority) => authority.as_bytes(),
            None => self.headers.get(HOST).map_or(&[][..], |host| host.as_bytes()),
        };
        let credential = credential_key(self.query, self.headers);
        let tenant = Tenant::of(self.headers, credential != 0);
        let place = provider.resource(self.path) << 1 | u64::from(self.is_secure);
        let key = xxh3_64_with_seed(authority, credential ^ tenant.sure ^ place);
        (key, narrowed(route(self.method, self.path), tenant.possible))
    }
}

/// The `u` of the `Priority` header. RFC 9218 has a value that is malformed or out of range ignored.
pub fn priority(headers: &HeaderMap) -> Option<u8> {
    headers.get_all("priority").iter().rev().find_map(|field| {
        let field: Dictionary = Parser::new(field).parse().ok()?;
        let ListEntry::Item(item) = field.get("u")? else { return None };
        let urgency = u8::try_from(i64::from(item.bare_item.as_integer()?)).ok()?;
        (urgency <= CallOptions::LEAST_URGENT).then_some(urgency)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_has_the_same_key_in_every_build() {
        let (authority, query) = (Some("api.test"), Some("key=one"));
        let (method, headers) = (&Method::GET, &HeaderMap::new());
        let head = Head { method, is_secure: true, authority, path: "/a", query, headers };
        assert_eq!(head.key_and_route(Provider::default()).0, 0xec6a_7d9f_bcc4_468b);
    }

    #[test]
    fn priority_header_is_read_and_junk_is_ignored() {
        let cases = [
            ("u=0", Some(0)),
            ("i, u=7", Some(7)),
            ("u=8", None),
            ("u=-1", None),
            ("u=1.5", None),
            ("u=(1)", None),
            ("high!", None),
            ("", None),
        ];
        for (field, expected) in cases {
            let headers =
                HeaderMap::from_iter([("priority".parse().unwrap(), field.parse().unwrap())]);
            assert_eq!(priority(&headers), expected, "{field}");
        }
    }
}
