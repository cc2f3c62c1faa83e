//! `paceline explain`: shows how one reply is read.

mod curl;
mod verdict;

use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use paceline_http::{Provider, Reply};

use crate::config::proxy::parse_refusal_status;

/// Input past this is not read. It leaves room for a long event stream that fails at its end.
const INPUT_LIMIT: u64 = 16 * 1024 * 1024;
const USAGE: &str = "pipe one in with `curl -si URL | paceline explain`";

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  curl -si https://api.github.com/zen | paceline explain --provider github"
)]
pub struct Args {
    /// The preset: generic, openai, anthropic, gemini, bedrock, github, stripe or shopify
    #[arg(long, value_name = "NAME", default_value_t)]
    provider: Provider,
    /// When the reply arrived, such as 2027-01-02T12:00:00Z [default: now]
    #[arg(long, value_name = "RFC3339", value_parser = parse_instant)]
    now: Option<SystemTime>,
    /// The request carried an Idempotency-Key
    #[arg(long)]
    keyed: bool,
    /// A status that the API sends only to refuse a call for rate (repeatable)
    #[arg(long, value_name = "STATUS", value_delimiter = ',', value_parser = parse_refusal_status)]
    refusal_status: Vec<http::StatusCode>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    ensure!(!io::stdin().is_terminal(), "no reply on stdin; {USAGE}");
    let mut input = Vec::new();
    io::stdin().take(INPUT_LIMIT).read_to_end(&mut input).context("cannot read stdin")?;
    io::stdout().write_all(report(&args, input)?.as_bytes()).context("cannot write to stdout")
}

pub fn report(args: &Args, mut input: Vec<u8>) -> Result<String> {
    // Windows PowerShell saves redirected output as UTF-16.
    match Encoding::for_bom(&input) {
        Some((encoding, length)) if encoding == UTF_8 => drop(input.drain(..length)),
        Some((encoding, _)) => input = encoding.decode(&input).0.into_owned().into_bytes(),
        None => {}
    }

    let (head, body) = curl::final_reply(&input)?;
    let reply = Reply { status: head.status, headers: &head.headers, body, keyed: args.keyed };
    let refusals = args.refusal_status.iter().copied().collect();
    let reading =
        args.provider.read_with(&reply, &refusals, || args.now.unwrap_or_else(SystemTime::now));
    if args.json {
        Ok(format!("{}\n", verdict::in_json(head.status, &reading)))
    } else {
        verdict::in_words(args.provider, head.status, &reading)
    }
}

fn parse_instant(text: &str) -> Result<SystemTime> {
    let instant: jiff::Timestamp =
        text.parse().context("use a time such as 2027-01-02T12:00:00Z")?;
    let since_epoch = Duration::try_from(instant.as_duration()).context("use a time after 1970")?;
    Ok(SystemTime::UNIX_EPOCH + since_epoch)
}
