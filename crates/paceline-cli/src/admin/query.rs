//! `paceline status`: asks an admin listener what is happening at each upstream.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::status::Status;
use crate::serve::parse_address;

/// The listener has a thread of its own, so even a busy proxy answers far sooner.
const PATIENCE: Duration = Duration::from_secs(5);
/// More than the status of the most upstreams that a config can hold.
const LONGEST_STATUS: usize = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The address that a proxy or gateway was given as --admin
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    admin: SocketAddr,
    /// Print the whole status as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let status = runtime
        .block_on(async { tokio::time::timeout(PATIENCE, fetch(args.admin)).await? })
        .with_context(|| {
            format!("no status from {}; is it a proxy's or gateway's --admin address?", args.admin)
        })?;
    let mut out = std::io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{}", status.to_json())?);
    }
    if status.draining {
        writeln!(out, "It is shutting down.")?;
    }
    for upstream in &status.upstreams {
        writeln!(out, "{}", upstream.to_string().replace(char::is_control, " "))?;
    }
    Ok(())
}

async fn fetch(address: SocketAddr) -> anyhow::Result<Status> {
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
