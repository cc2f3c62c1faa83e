//! The hosts that are chosen to be paced.

use std::fmt;
use std::net::IpAddr;

use http::uri::Authority;
use url::Host;

use crate::forward::Upstream;

#[derive(Clone)]
pub struct Choice {
    /// In lower case, with an IPv6 address in brackets.
    pub name: String,
    reach: Reach,
    /// `None` for any.
    port: Option<u16>,
    /// Whether its plain HTTP is paced too.
    pub has_plain_http: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Name,
    Subdomains,
    Both,
}

impl Choice {
    /// The language-model hosts that the presets know.
    pub fn defaults() -> impl Iterator<Item = Self> {
        let domains = paceline_http::model_domains().into_iter();
        domains.map(|name| Self { name, reach: Reach::Both, port: None, has_plain_http: false })
    }

    pub fn origin_of(upstream: &Upstream) -> Self {
        let (name, port) = (upstream.host().to_owned(), Some(upstream.port()));
        Self { name, reach: Reach::Name, port, has_plain_http: !upstream.is_tls() }
    }

    /// Reads `--host`. A URL stands for its origin.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FIX: &str = "write a name such as api.example.com, *.example.com or localhost:8000";
        let text = text.trim();
        if text.contains("://") {
            let upstream = Upstream::parse(text).ok().filter(|it| !it.host().contains('*'));
            return upstream.map(|upstream| Self::origin_of(&upstream)).ok_or(FIX);
        }
        let (reach, text) = match text.strip_prefix("*.") {
            Some(domain) => (Reach::Subdomains, domain),
            None => (Reach::Name, text),
        };
        let (name, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().or(Err(FIX))?)),
            None => (text, None),
        };
        let is_fit = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        let is_label = |label: &str| !label.is_empty() && label.chars().all(is_fit);
        match Host::parse(name.trim_end_matches('.')).or(Err(FIX))? {
            Host::Domain(domain) if !domain.split('.').all(is_label) => Err(FIX),
            Host::Ipv4(_) | Host::Ipv6(_) if reach != Reach::Name => Err(FIX),
            host => Ok(Self { name: host.to_string(), reach, port, has_plain_http: true }),
        }
    }

    pub fn covers(&self, origin: &Upstream) -> bool {
        self.covers_name(origin.host())
            && self.port.is_none_or(|port| port == origin.port())
            && (origin.is_tls() || self.has_plain_http)
    }

    pub fn covers_name(&self, host: &str) -> bool {
        match host.trim_end_matches('.').strip_suffix(&self.name) {
            Some("") => self.reach != Reach::Subdomains,
            above => self.reach != Reach::Name && above.is_some_and(|it| it.ends_with('.')),
        }
    }

    pub fn address(&self) -> Option<IpAddr> {
        self.name.trim_matches(['[', ']']).parse().ok()
    }

    /// A regular expression for `scheme://host:port`, in the syntax that Python and Node share.
    pub fn as_regex(&self) -> String {
        let scheme = if self.has_plain_http { "https?" } else { "https" };
        let above = match self.reach {
            Reach::Name => "",
            Reach::Subdomains => r".+\.",
            Reach::Both => r"(?:.+\.)?",
        };
        let name = self.name.replace('.', r"\.").replace('[', r"\[").replace(']', r"\]");
        let port = self.port.map_or(r"\d+".into(), |port| port.to_string());
        format!(r"{scheme}://{above}{name}\.?:{port}")
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let above = if self.reach == Reach::Subdomains { "*." } else { "" };
        write!(f, "{above}{}", self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// The origin that a client's request names.
pub fn origin(is_tls: bool, authority: &Authority) -> Option<Upstream> {
    let scheme = if is_tls { "https" } else { "http" };
    let port = authority.port().map(|port| format!(":{port}")).unwrap_or_default();
    Upstream::parse(&format!("{scheme}://{}{port}", authority.host())).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_covers_whole_labels_and_any_port_unless_it_names_one() {
        for (choice, url, expected) in [
            ("API.Example.com.", "http://api.example.com:81", true),
            ("api.example.com", "https://a.api.example.com", false),
            ("*.example.com", "https://a.b.example.com.", true),
            ("*.example.com", "https://example.com", false),
            ("*.example.com", "https://badexample.com", false),
            ("localhost:8000", "http://localhost:8001", false),
            ("[::1]", "http://[::1]:8000", true),
            ("bücher.example", "https://xn--bcher-kva.example", true),
            ("https://example.com/v1", "https://example.com", true),
            ("https://example.com/v1", "http://example.com:443", false),
        ] {
            let covers = Choice::parse(choice).unwrap().covers(&Upstream::parse(url).unwrap());
            assert_eq!(covers, expected, "{choice} {url}");
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for junk in
            ["", "*", "*.", "a.*.com", "a b", "a,b", "a/v1", "a:x", "a..b", "u@a", "*.1.2.3.4"]
        {
            assert!(Choice::parse(junk).is_err(), "{junk}");
        }
    }
}
