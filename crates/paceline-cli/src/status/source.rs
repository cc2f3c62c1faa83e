//! Where a status comes from: an admin listener, or a fleet's Redis.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use paceline::fleet::Survey;
use serde::Serialize;
use tokio::net::TcpStream;

use crate::admin::status::Status;
use crate::admin::summary::Summary;

/// The listener has a thread of its own, so even a busy proxy answers far sooner.
const PATIENCE: Duration = Duration::from_secs(5);
/// More than the status of the most upstreams that a config can hold.
const LONGEST_STATUS: usize = 32 << 20;

pub enum Source {
    Admin(SocketAddr),
    Fleet { name: String, survey: Survey },
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Report {
    Process(Status),
    Fleet {
        fleet: String,
        #[serde(flatten)]
        summary: Summary,
    },
}

impl Source {
    pub async fn read(&self) -> Result<Report> {
        match self {
            Self::Admin(address) => {
                let status = async { tokio::time::timeout(PATIENCE, fetch(*address)).await? };
                status.await.map(Report::Process).map_err(|error| {
                    anyhow!(
                        "no status from {address} ({error:#}); is it a proxy's or gateway's --admin address?"
                    )
                })
            }
            Self::Fleet { name, survey } => {
                let summary = crate::admin::live::survey(survey).await;
                let summary = summary.with_context(|| format!("cannot read the fleet `{name}`"))?;
                Ok(Report::Fleet { fleet: name.clone(), summary })
            }
        }
    }
}

async fn fetch(address: SocketAddr) -> Result<Status> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get("/status").header(HOST, address.to_string());
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let body = Limited::new(response.into_body(), LONGEST_STATUS).collect().await;
    let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
    serde_json::from_slice(&body).context("its answer lists no upstreams in the form expected")
}
