//! Passes WebSockets through. The handshake is a call like any other; what follows is only copied.

use http::header::{CONNECTION, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

/// The only upgrade offered to the upstream. Others, such as `h2c`, would carry calls past the line.
const WEBSOCKET: &str = "websocket";

/// A client's wish to switch its connection to WebSocket.
pub struct Upgrade(OnUpgrade);

impl Upgrade {
    /// Call this while the request still has its hop-by-hop headers.
    pub fn take<B>(request: &mut Request<B>) -> Option<Self> {
        let client = request.extensions_mut().remove::<OnUpgrade>()?;
        let lists = |name, token| paceline_http::lists_token(request.headers(), name, token);
        (request.method() == Method::GET
            && lists(CONNECTION, "upgrade")
            && lists(UPGRADE, WEBSOCKET))
        .then_some(Self(client))
    }

    /// Puts back the headers that ask for the switch, or agree to it.
    pub fn announce(headers: &mut HeaderMap) {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static(WEBSOCKET));
    }

    /// Joins the two connections, if the upstream agreed.
    pub fn complete<B>(self, response: &mut Response<B>) {
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return;
        }
        Self::announce(response.headers_mut());
        let upstream = hyper::upgrade::on(response);
        tokio::spawn(async move {
            let Ok((client, upstream)) = tokio::try_join!(self.0, upstream) else { return };
            let (mut client, mut upstream) = (TokioIo::new(client), TokioIo::new(upstream));
            // WebSocket has its own closing frame, so either side can tell a cut from an end.
            let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
        });
    }
}
