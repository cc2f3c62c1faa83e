//! The configured upstream, and how a request is addressed to it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{anyhow, bail};
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Method, Request, Uri};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use crate::serve::Problem;

/// Displays as its origin alone, since a path or query may hold a secret.
#[derive(Clone)]
pub struct Upstream {
    scheme: Scheme,
    authority: Authority,
    path: String,
    query: Option<String>,
}

impl Upstream {
    /// The errors never quote `text`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        const EXAMPLE: &str = "write one such as https://api.example.com/v1";
        let url = Url::parse(text);
        let scheme = match url.as_ref().map(Url::scheme) {
            Ok("http") => Scheme::HTTP,
            Ok("https") => Scheme::HTTPS,
            Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
                bail!("the URL must start with http:// or https://; {EXAMPLE}")
            }
            Err(error) => bail!("the URL is not valid ({error}); {EXAMPLE}"),
        };
        let url = url?;
        if !url.username().is_empty() || url.password().is_some() {
            bail!(
                "the URL holds a user name or password; remove it and have the client send an Authorization header"
            );
        }
        let invalid = |error| anyhow!("the URL is not valid ({error}); {EXAMPLE}");
        url[Position::BeforePath..Position::AfterQuery].parse::<PathAndQuery>().map_err(invalid)?;
        Ok(Self {
            scheme,
            authority: url[Position::BeforeHost..Position::AfterPort].parse().map_err(invalid)?,
            path: url.path().to_owned(),
            query: url.query().filter(|query| !query.is_empty()).map(str::to_owned),
        })
    }

    pub fn host(&self) -> &str {
        self.authority.host()
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.is_tls() { 443 } else { 80 })
    }

    pub fn is_tls(&self) -> bool {
        self.scheme == Scheme::HTTPS
    }

    /// The host, and the port unless it is the usual one.
    pub fn authority(&self) -> &str {
        self.authority.as_str()
    }

    /// Without a trailing slash, so empty for the root.
    pub fn base_path(&self) -> &str {
        self.path.trim_end_matches('/')
    }

    pub fn has_query(&self) -> bool {
        self.query.is_some()
    }

    pub fn without_path(&self) -> Self {
        Self { path: "/".into(), query: None, ..self.clone() }
    }

    pub fn has_origin_of(&self, other: &Self) -> bool {
        self.scheme == other.scheme && self.authority == other.authority
    }

    /// What follows the base path in `path`, if it lies under it.
    pub fn rest_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(self.base_path()).filter(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether a listener at `address` would get the requests that are sent to this upstream.
    pub fn is_served_by(&self, address: SocketAddr) -> bool {
        let ip = match self.host() {
            "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
            host => host.trim_matches(['[', ']']).parse(),
        };
        let is_covered = |ip: IpAddr| {
            let is_any = address.ip().is_unspecified() && ip.is_ipv4() == address.is_ipv4();
            ip == address.ip() || (is_any && ip.is_loopback())
        };
        self.port() == address.port() && ip.is_ok_and(is_covered)
    }

    pub fn origin(&self) -> Uri {
        self.at(PathAndQuery::from_static("/"))
    }

    /// Readdresses a client's request to this upstream, whatever host its target names.
    /// The first `mount` bytes of its path are ours, and are dropped.
    pub fn address<B>(&self, request: &mut Request<B>, mount: usize) -> Result<(), Problem> {
        if request.method() == Method::CONNECT || !request.uri().path().starts_with('/') {
            return Err(Problem::bad_request(
                "the target must be a path; use this address as the API's base URL, not as HTTPS_PROXY",
            ));
        }
        *request.uri_mut() = self.at(self.target(request.uri(), mount)?);
        Ok(())
    }

    fn target(&self, asked: &Uri, mount: usize) -> Result<PathAndQuery, Problem> {
        let base = self.base_path();
        if let (0, "", None, Some(unchanged)) = (mount, base, &self.query, asked.path_and_query())
            && unchanged.as_str().starts_with('/')
        {
            return Ok(unchanged.clone());
        }
        let path = &asked.path()[mount..];
        if !base.is_empty() && climbs(path) {
            return Err(Problem::bad_request(
                "the path has a `..` segment, which could leave the upstream's base path",
            ));
        }
        let mut target =
            if matches!(path, "" | "/") { self.path.clone() } else { [base, path].concat() };
        let queries = self.query.as_deref().into_iter().chain(asked.query());
        for (separator, query) in ['?', '&'].into_iter().zip(queries) {
            target.push(separator);
            target.push_str(query);
        }
        target.try_into().map_err(|_| Problem::bad_request("the path and query are too long"))
    }

    fn at(&self, target: PathAndQuery) -> Uri {
        let mut parts = http::uri::Parts::default();
        parts.scheme = Some(self.scheme.clone());
        parts.authority = Some(self.authority.clone());
        parts.path_and_query = Some(target);
        Uri::from_parts(parts).expect("all three parts are present")
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority)
    }
}

/// Whether some server could read a segment as `..`: they variously decode escapes first, take
/// `\` for `/`, and drop `;parameters`.
fn climbs(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| segment == ".." || segment.starts_with("..;"))
}
