//! The URL that stands for an API in one of the program's variables.

use std::net::SocketAddr;
use std::sync::{Arc, Once};
use std::time::SystemTime;

use http::header::HOST;
use http::{HeaderMap, Request, Uri};
use paceline_http::Signature;
use url::{Position, Url};

use crate::forward::{Upstream, rewrite_links};
use crate::proxy::Route;
use crate::run::variables::Variable;
use crate::serve::{self, Problem};
use crate::usage::say;

/// Added to the token, for links to the rest of the API's origin.
const WHOLE_ORIGIN: &str = "-origin";

pub struct BaseUrl {
    pub variable: Variable,
    route: Arc<Route>,
    listener: SocketAddr,
    token: String,
    signed_host_told: Once,
}

/// A path of ours, and the URL that it stands for.
pub(super) struct Mount {
    base_url: Arc<BaseUrl>,
    length: usize,
    upstream: Upstream,
}

impl BaseUrl {
    pub fn new(
        variable: Variable,
        route: Arc<Route>,
        listener: SocketAddr,
    ) -> anyhow::Result<Self> {
        let token = serve::new_token()?;
        Ok(Self { variable, route, listener, token, signed_host_told: Once::new() })
    }

    /// What the program finds in the variable.
    pub fn value(&self) -> String {
        let slash = if self.variable.ends_with_slash { "/" } else { "" };
        format!("http://{}/{}{slash}", self.listener, self.token)
    }

    pub(super) fn mounts(self: &Arc<Self>) -> [(String, Mount); 2] {
        let base = &self.variable.upstream;
        [("", base.clone()), (WHOLE_ORIGIN, base.without_path())].map(|(suffix, upstream)| {
            let path = format!("/{}{suffix}", self.token);
            let mount = Mount { base_url: self.clone(), length: path.len(), upstream };
            (path, mount)
        })
    }

    /// Where the program must go for `link`, which a response to `asked` holds.
    fn localize(&self, asked: &Url, link: &str) -> Option<String> {
        let (url, base) = (asked.join(link).ok()?, &self.variable.upstream);
        if url.origin() != asked.origin() {
            // The program would resolve `//host` against our scheme.
            return link.starts_with("//").then(|| url.into());
        }
        // Clients check that a next page is under their base URL, so that one is preferred.
        let rest = base.rest_of(url.path()).filter(|rest| rest.len() > 1 && !base.has_query());
        let (suffix, path) = rest.map_or((WHOLE_ORIGIN, url.path()), |rest| ("", rest));
        Some(format!(
            "http://{}/{}{suffix}{path}{}",
            self.listener,
            self.token,
            &url[Position::AfterPath..]
        ))
    }
}

impl Mount {
    pub fn route(&self) -> &Arc<Route> {
        &self.base_url.route
    }

    /// Gives the request the URL that it would have had without us.
    pub fn address<B>(&self, request: &mut Request<B>) -> Result<(), Problem> {
        let signature = Signature::of(request.uri().query(), request.headers(), SystemTime::now);
        if signature.is_some_and(|it| it.covers_host) {
            self.base_url.signed_host_told.call_once(|| {
                let (name, host) = (&self.base_url.variable.name, self.upstream.authority());
                say(format_args!(
                    "{name}: a request's signature covers its Host, which a base URL must change; \
                     let the program call the real URL, with --host {host}"
                ));
            });
        }
        request.headers_mut().remove(HOST);
        self.upstream.address(request, self.length)
    }

    /// Keeps redirects and further pages on the line.
    pub fn keep_links(&self, asked: &Uri, headers: &mut HeaderMap) {
        rewrite_links(headers, |link| {
            self.base_url.localize(&Url::parse(&asked.to_string()).ok()?, link)
        });
    }
}
