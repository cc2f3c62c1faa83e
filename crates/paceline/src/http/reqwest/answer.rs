//! Reaches the body of a reqwest response, and puts it back.

use std::mem;
use std::time::Duration;

use http::{Extensions, HeaderMap, StatusCode};
use reqwest::{Body, Response, ResponseBuilderExt};

use crate::http::ResponseBody;
use crate::http::response::Held;
use crate::http::sender::{Answer, IsEnough, Peeked};

impl Answer for Response {
    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions(&self) -> &Extensions {
        self.extensions()
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    fn has_arrived(&self) -> bool {
        self.content_length() == Some(0)
    }

    async fn peek(self, longest: Duration, is_enough: IsEnough) -> (Self, Peeked) {
        let (response, peeked) = opened(self).peek(longest, is_enough).await;
        (response.map(Body::wrap).into(), peeked)
    }

    fn hold(self, held: Held) -> Self {
        opened(self).hold(held).map(Body::wrap).into()
    }
}

/// The response with its body within reach, in a form that converts back without loss.
fn opened(response: Response) -> http::Response<ResponseBody<Body>> {
    let url = response.url().clone();
    let mut response = http::Response::from(response);
    // The URL survives in an extension that only a builder can add.
    let mut builder = http::Response::builder();
    if let Some(extensions) = builder.extensions_mut() {
        mem::swap(extensions, response.extensions_mut());
    }
    if let Some(extensions) = builder.url(url).extensions_mut() {
        mem::swap(extensions, response.extensions_mut());
    }
    response.map(ResponseBody::new)
}
