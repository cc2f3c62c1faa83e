//! `paceline status`: asks an admin listener what each upstream's line is doing.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpStream;

use crate::serve::parse_address;

/// The listener has a thread of its own, so even a busy proxy answers far sooner.
const PATIENCE: Duration = Duration::from_secs(5);
/// More than the status of the most upstreams that a config can hold.
const LONGEST_STATUS: usize = 32 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The address that the proxy was given as --admin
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
            format!("no status from {}; is it a proxy's --admin address?", args.admin)
        })?;
    let mut out = std::io::stdout().lock();
    if args.json {
        return Ok(writeln!(out, "{status:#}")?);
    }
    if status["draining"] == true {
        writeln!(out, "The proxy is shutting down.")?;
    }
    for upstream in status["upstreams"].as_array().into_iter().flatten() {
        writeln!(out, "{}", describe(upstream).replace(char::is_control, " "))?;
    }
    Ok(())
}

async fn fetch(address: SocketAddr) -> anyhow::Result<Value> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get("/status").header(HOST, address.to_string());
    let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
    ensure!(response.status().is_success(), "it answered {}", response.status());
    let body = Limited::new(response.into_body(), LONGEST_STATUS).collect().await;
    let status: Value =
        serde_json::from_slice(&body.map_err(anyhow::Error::from_boxed)?.to_bytes())?;
    ensure!(status["upstreams"].is_array(), "its answer lists no upstreams");
    Ok(status)
}

fn describe(upstream: &Value) -> String {
    let [calls, retries, gave_up, in_flight, queued] =
        ["calls", "retries", "gave_up", "in_flight", "queued"].map(|field| &upstream[field]);
    let name = upstream["name"].as_str().unwrap_or_default();
    let why = upstream["waiting_because"].as_str().unwrap_or("nothing is waiting");
    format!(
        "{name}: {why} (calls {calls}, retries {retries}, gave up {gave_up}, in flight {in_flight}, queued {queued})"
    )
}
