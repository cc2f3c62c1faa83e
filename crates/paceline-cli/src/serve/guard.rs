//! Keeps web pages from using a loopback listener, directly or by DNS rebinding.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use http::header::{HOST, HeaderName, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, Uri};

use super::Problem;
use crate::net::is_loopback;

const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

#[derive(Clone)]
pub struct Guard {
    listener: IpAddr,
    allowed: Vec<String>,
}

impl Guard {
    pub fn new(listener: SocketAddr, allowed: Vec<String>) -> Self {
        Self { listener: listener.ip().to_canonical(), allowed }
    }

    /// Reads `--allow-host`.
    pub fn parse_name(text: &str) -> Result<String, &'static str> {
        let authority = text.parse::<Authority>();
        authority
            .map(|name| name.host().to_owned())
            .map_err(|_| "write a bare name, such as app.internal")
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), Problem> {
        self.require(|| self.knows_host(headers) && self.knows_origin(headers))
    }

    /// For a request that a front server took from the web, where any page may be its origin.
    pub fn check_host(&self, headers: &HeaderMap) -> Result<(), Problem> {
        self.require(|| self.knows_host(headers))
    }

    fn require(&self, is_known: impl FnOnce() -> bool) -> Result<(), Problem> {
        if !self.listener.is_loopback() || is_known() {
            return Ok(());
        }
        let detail = "the request's Host or Origin is not this machine; to accept it, pass --allow-host NAME";
        Err(Problem::new(StatusCode::FORBIDDEN, "foreign_host", detail).permanent())
    }

    fn knows_host(&self, headers: &HeaderMap) -> bool {
        headers.get_all(HOST).iter().all(|host| {
            Authority::try_from(host.as_bytes()).is_ok_and(|host| self.knows(host.host()))
        })
    }

    fn knows_origin(&self, headers: &HeaderMap) -> bool {
        match headers.get(ORIGIN) {
            Some(origin) => Uri::try_from(origin.as_bytes())
                .is_ok_and(|origin| origin.host().is_some_and(|host| self.knows(host))),
            // Browsers send no Origin for an image or a link.
            None => headers.get(FETCH_SITE).is_none_or(|site| site != "cross-site"),
        }
    }

    fn knows(&self, host: &str) -> bool {
        is_loopback(host) || self.allowed.iter().any(|name| name.eq_ignore_ascii_case(host))
    }
}

/// A secret that keeps the machine's other users from a private listener.
pub fn new_token() -> anyhow::Result<String> {
    let mut token = [0; 16];
    getrandom::fill(&mut token).context("cannot make a random token")?;
    Ok(format!("{:032x}", u128::from_ne_bytes(token)))
}
