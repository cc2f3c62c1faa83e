//! Which client a request comes from.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::header::GetAll;
use http::{Extensions, HeaderMap, HeaderName, HeaderValue, StatusCode};
use ipnet::IpNet;

use super::Problem;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// The address at the other end of a request's connection. Whoever owns the socket inserts it
/// as a request extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerAddr(pub SocketAddr);

/// How clients are told apart. The default is [`ClientKey::peer`].
///
/// ```
/// use paceline::Rate;
/// use paceline::server::{ClientKey, QuotaLayer};
///
/// let key = ClientKey::header("x-api-key".parse()?).trust_proxies(["10.0.0.0/8".parse()?]);
/// let quotas = QuotaLayer::builder().per_client(Rate::per_second(40), 20).key(key).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct ClientKey {
    pub(super) header: Option<HeaderName>,
    proxies: Arc<[IpNet]>,
}

/// The two kinds are separate namespaces: no header value stands for an address.
pub(crate) enum Client<'a> {
    /// Every value of the key header, of which at least one is not empty.
    Named(GetAll<'a, HeaderValue>),
    /// Never IPv4-mapped.
    Address(IpAddr),
}

impl ClientKey {
    /// By the request's [`PeerAddr`].
    pub fn peer() -> Self {
        Self::default()
    }

    /// By the value of a header, and by address where it is missing or empty. A client can make
    /// up any value, so something else must check it.
    pub fn header(name: HeaderName) -> Self {
        Self { header: Some(name), ..Self::default() }
    }

    /// Believes `X-Forwarded-For` when the peer is in one of these networks. The client is then
    /// the last address in it that is outside them.
    #[must_use]
    pub fn trust_proxies(self, proxies: impl IntoIterator<Item = IpNet>) -> Self {
        Self { proxies: self.proxies.iter().copied().chain(proxies).collect(), ..self }
    }

    /// `None` if it takes a [`PeerAddr`] and there is none: answer [`ClientKey::no_peer`].
    pub(crate) fn identify<'a>(
        &self,
        headers: &'a HeaderMap,
        extensions: &Extensions,
    ) -> Option<Client<'a>> {
        let named = self.header.as_ref().map(|name| headers.get_all(name));
        if let Some(values) = named.filter(|values| values.iter().any(|value| !value.is_empty())) {
            return Some(Client::Named(values));
        }
        let PeerAddr(peer) = extensions.get()?;
        Some(Client::Address(self.behind_proxies(peer.ip().to_canonical(), headers)))
    }

    pub(crate) fn no_peer() -> Problem {
        let detail = "the server cannot tell clients apart: it must insert a `PeerAddr` extension";
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "no_peer_address", detail).permanent()
    }

    /// Each proxy appends the address it saw, so only the right end of the list can be believed.
    /// At an entry that is no address, the proxy that wrote it counts as the client.
    fn behind_proxies(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let trusted = |address: &IpAddr| self.proxies.iter().any(|net| net.contains(address));
        if !trusted(&peer) {
            return peer;
        }
        let lines = headers.get_all(FORWARDED_FOR).into_iter().rev();
        let hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut client = peer;
        for hop in hops.map_while(address) {
            client = hop;
            if !trusted(&client) {
                break;
            }
        }
        client
    }
}

/// Some proxies write the port too.
fn address(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}
