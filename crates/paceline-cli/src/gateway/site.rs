//! The site as its client knows it, and as the upstream does.

use std::io::Write;
use std::net::IpAddr;

use http::header::{Entry, FORWARDED, HOST, ORIGIN, REFERER, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use paceline::server::PeerAddr;
use url::{Position, Url};

use super::Route;
use crate::forward::{Destination, rewrite_links};
use crate::serve::Problem;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// Where the client sent its request.
pub struct Site {
    host: Option<HeaderValue>,
    is_tls: bool,
}

impl Site {
    /// Makes a client's request into the upstream's.
    pub fn readdress<B>(route: &Route, request: &mut Request<B>) -> Result<Self, Problem> {
        // First, since a client can have any header dropped by naming it in `Connection`.
        let host = request.headers().get(HOST).cloned();
        route.to.address(request)?;
        let peer = request.extensions().get().map(|PeerAddr(peer)| peer.ip().to_canonical());
        let headers = request.headers_mut();
        let is_trusted = peer.is_some_and(|peer| route.trusts(peer));
        if !is_trusted {
            let claims = Vec::from_iter(headers.keys().filter(|name| is_claim(name)).cloned());
            claims.iter().for_each(|name| drop(headers.remove(name)));
        }
        if let Some(peer) = peer {
            name_peer(headers, peer);
        }
        let proto = headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
        let is_tls = proto.as_bytes().starts_with(b"https");
        let host = host.map(|host| headers.entry(FORWARDED_HOST).or_insert(host).clone());
        let site = Self { host, is_tls };
        if !route.to.keeps_host {
            site.translate_origin(&route.to, headers);
        }
        Ok(site)
    }

    fn host(&self) -> Option<&str> {
        self.host.as_ref()?.to_str().ok()?.split(',').next().map(str::trim)
    }

    /// An upstream that gets its own name as `Host` must see the site's own pages under it too,
    /// or it takes their requests for forgeries.
    fn translate_origin(&self, to: &Destination, headers: &mut HeaderMap) {
        for name in [ORIGIN, REFERER] {
            let Some(value) = headers.get_mut(name) else { continue };
            let translated = value.to_str().ok().and_then(|url| {
                // TLS may end at a front server that we were not told of.
                let plain = url.strip_prefix("http://").filter(|_| !self.is_tls);
                let path = url.strip_prefix("https://").or(plain)?.strip_prefix(self.host()?)?;
                (path.is_empty() || path.starts_with('/')).then(|| format!("{}{path}", to.upstream))
            });
            if let Some(translated) = translated.and_then(|text| text.try_into().ok()) {
                *value = translated;
            }
        }
    }

    /// Keeps redirects, further pages and cookies behind the gateway.
    pub fn keep_links(&self, to: &Destination, headers: &mut HeaderMap) {
        rewrite_links(headers, |link| self.publish(to, link));
        if to.mount != to.upstream.base_path()
            && let Entry::Occupied(mut cookies) = headers.entry(SET_COOKIE)
        {
            for cookie in cookies.iter_mut() {
                *cookie = with_public_path(to, cookie).unwrap_or_else(|| cookie.clone());
            }
        }
    }

    fn publish(&self, to: &Destination, link: &str) -> Option<String> {
        // Browsers drop tabs, which could join two slashes.
        let link = &link.replace('\t', "");
        if link.starts_with('/') && !link.starts_with("//") {
            // Without its base path it could begin like another host's.
            return public_path(to, link)
                .filter(|it| !it.starts_with("//") && !it.starts_with("/\\"));
        }
        let (url, host) = (Url::parse(link).ok()?, self.host()?);
        let authority = &url[Position::BeforeHost..Position::AfterPort];
        let scheme = if self.is_tls { "https" } else { "http" };
        let scheme = match url.scheme() {
            "http" | "https" if authority == host => {
                if self.is_tls {
                    scheme
                } else {
                    url.scheme()
                }
            }
            "http" | "https" if authority == to.upstream.authority() => scheme,
            _ => return None,
        };
        Some(format!("{scheme}://{host}{}", public_path(to, &url[Position::BeforePath..])?))
    }
}

/// The client's path and query for the upstream's, if we serve it.
fn public_path(to: &Destination, target: &str) -> Option<String> {
    let (path, query) = target.split_at(target.find(['?', '#']).unwrap_or(target.len()));
    // An app that was told its prefix writes it itself.
    let has_mount = path.strip_prefix(&to.mount).is_some_and(|it| it.starts_with('/'));
    if has_mount && to.upstream.base_path().is_empty() {
        return Some(target.to_owned());
    }
    let path = [&to.mount, to.upstream.rest_of(path)?].concat();
    Some(format!("{}{query}", if path.is_empty() { "/" } else { &path }))
}

fn with_public_path(to: &Destination, cookie: &HeaderValue) -> Option<HeaderValue> {
    let mut parts = Vec::from_iter(cookie.to_str().ok()?.split(';').map(str::to_owned));
    for part in parts.iter_mut().skip(1) {
        let path =
            part.split_once('=').filter(|(name, _)| name.trim().eq_ignore_ascii_case("path"));
        // `/` covers every prefix, and a `__Host-` cookie may have no other.
        if let Some(path) =
            path.map(|(_, path)| path.trim()).filter(|it| !["/", &to.mount].contains(it))
        {
            *part = format!(" Path={}", public_path(to, path)?);
        }
    }
    parts.join(";").try_into().ok()
}

/// Whether a header says whom a request is from, or where it was sent.
fn is_claim(name: &HeaderName) -> bool {
    let said = name.as_str().strip_prefix("x-forwarded-");
    name == FORWARDED
        || name.as_str() == "x-real-ip"
        || matches!(
            said,
            Some("for" | "host" | "proto" | "protocol" | "scheme" | "ssl" | "port" | "prefix")
        )
}

fn name_peer(headers: &mut HeaderMap, peer: IpAddr) {
    let mut chain = Vec::with_capacity(48);
    for earlier in headers.get_all(FORWARDED_FOR) {
        chain.extend_from_slice(earlier.as_bytes());
        chain.extend_from_slice(b", ");
    }
    write!(chain, "{peer}").expect("a vector takes any bytes");
    let chain = HeaderValue::try_from(chain).expect("header values and an address are joined");
    headers.insert(FORWARDED_FOR, chain);
}
