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

use crate::peers::{Failed, Peers, is_retryable};
use crate::row::{Row, Target, Work, awaiting};
use crate::tower_rows::{JSON, TOKEN, URL, reply};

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

struct PeerMiddleware(Peers);

#[async_trait]
impl Middleware for PeerMiddleware {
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
        let result = self.0.call(attempt).await;
        result.map_err(|Failed| Error::middleware(io::Error::other("the call failed")))
    }
}

fn through(client: ClientBuilder) -> Work {
    let client = client.with(Memory).build();
    awaiting(async move || real_request(&client).send().await)
}

pub fn rows() -> Vec<Row> {
    let client = || ClientBuilder::new(Client::new());
    let ours = through(client().with(PaceMiddleware::new(Line::default())));
    let peers = through(client().with(PeerMiddleware(Peers::new())));
    vec![Row::new("reqwest, JSON POST", Target::None, ours, peers).over(through(client()))]
}
