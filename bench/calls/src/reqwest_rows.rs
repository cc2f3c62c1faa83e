//! HTTP requests through reqwest's middleware, the last of which answers from memory.

use std::hint::black_box;
use std::io;

use async_trait::async_trait;
use http::Extensions;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use paceline::Line;
use paceline::http::PaceMiddleware;
use reqwest::{Client, Request, Response};
use reqwest_middleware::{
    ClientBuilder, ClientWithMiddleware, Error, Middleware, Next, RequestBuilder, Result,
};

use crate::peers::{Failed, Peers, is_retryable, limited_line};
use crate::row::{Row, Work, awaiting};
use crate::tower_rows::{JSON, TOKEN, URL, reply};

fn bare_request(client: &ClientWithMiddleware) -> RequestBuilder {
    client.get("http://localhost/")
}

fn real_request(client: &ClientWithMiddleware) -> RequestBuilder {
    let request = client.post(URL).header(AUTHORIZATION, TOKEN);
    request.header(CONTENT_TYPE, "application/json").body(JSON.to_owned())
}

struct Memory;

#[async_trait]
impl Middleware for Memory {
    async fn handle(&self, request: Request, _: &mut Extensions, _: Next<'_>) -> Result<Response> {
        black_box(&request);
        Ok(reply().into())
    }
}

struct PeerMiddleware<const LIMITED: bool>(Peers);

#[async_trait]
impl<const LIMITED: bool> Middleware for PeerMiddleware<LIMITED> {
    async fn handle(
        &self,
        request: Request,
        _: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        // backon's closure cannot lend the caller's extensions, so each attempt gets empty ones.
        let attempt = || async {
            let copy = request.try_clone().ok_or(Failed)?;
            match next.clone().run(copy, &mut Extensions::new()).await {
                Ok(response) if !is_retryable(response.status()) => Ok(response),
                _ => Err(Failed),
            }
        };
        let result =
            if LIMITED { self.0.call_limited(attempt).await } else { self.0.call(attempt).await };
        result.map_err(|Failed| Error::middleware(io::Error::other("the call failed")))
    }
}

fn through(stack: ClientBuilder, request: fn(&ClientWithMiddleware) -> RequestBuilder) -> Work {
    let client = stack.with(Memory).build();
    awaiting(async move || request(&client).send().await)
}

pub fn rows() -> Vec<Row> {
    let client = || ClientBuilder::new(Client::new());
    let paced = |line| client().with(PaceMiddleware::new(line));
    let requests = [("empty GET", bare_request as fn(&_) -> _), ("JSON POST", real_request)];
    let rows = requests.map(|(kind, request)| {
        [
            Row {
                name: format!("reqwest, {kind}"),
                target: 0.5,
                paceline: through(paced(Line::default()), request),
                peers: through(client().with(PeerMiddleware::<false>(Peers::new())), request),
                bare: Some(through(client(), request)),
            },
            Row {
                name: format!("reqwest, {kind}, rate and timeout"),
                target: 0.6,
                paceline: through(paced(limited_line()), request),
                peers: through(client().with(PeerMiddleware::<true>(Peers::new())), request),
                bare: Some(through(client(), request)),
            },
        ]
    });
    rows.into_iter().flatten().collect()
}
