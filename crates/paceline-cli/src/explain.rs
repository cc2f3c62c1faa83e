//! `paceline explain`: shows how one reply is read.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Read, Write as _};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use humantime::format_duration;
use paceline_core::{Class, Quota, Reset, Verdict};
use paceline_http::{Provider, Reading, Reply};
use serde_json::{Value, json};

/// Input past this is not read. It leaves room for a long event stream that fails at its end.
const INPUT_LIMIT: u64 = 16 * 1024 * 1024;
/// Far more than any server's own limits.
const HEAD_LIMIT: usize = 256 * 1024;
const MOST_HEADERS: usize = 1024;
/// curl follows at most 50 redirects, each perhaps with a CONNECT and a 100 Continue.
const MOST_HEADS: usize = 200;
const USAGE: &str = "pipe one in with `curl -si URL | paceline explain`";

#[derive(clap::Args)]
pub struct Args {
    /// The preset: generic, openai, anthropic, gemini, github or stripe
    #[arg(long, default_value_t)]
    provider: Provider,
    /// When the reply arrived, such as 2027-01-02T12:00:00Z [default: now]
    #[arg(long, value_name = "RFC3339", value_parser = parse_instant)]
    now: Option<SystemTime>,
    /// The request carried an Idempotency-Key
    #[arg(long)]
    keyed: bool,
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

    let (head, body) = final_reply(&input)?;
    let reply = Reply { status: head.status, headers: &head.headers, body, keyed: args.keyed };
    let reading = args.provider.read(&reply, || args.now.unwrap_or_else(SystemTime::now));
    if args.json {
        Ok(format!("{}\n", in_json(head.status, &reading)))
    } else {
        in_words(args.provider, head.status, &reading)
    }
}

fn parse_instant(text: &str) -> Result<SystemTime> {
    let instant: jiff::Timestamp =
        text.parse().context("use a time such as 2027-01-02T12:00:00Z")?;
    let since_epoch = Duration::try_from(instant.as_duration()).context("use a time after 1970")?;
    Ok(SystemTime::UNIX_EPOCH + since_epoch)
}

struct Head {
    status: StatusCode,
    headers: HeaderMap,
}

impl Head {
    /// Whether curl prints this head alone and then another, as it does for 100 Continue, a
    /// proxy's CONNECT, a challenge and a redirect.
    fn can_lead(&self) -> bool {
        let has_body = match self.headers.get("content-length") {
            Some(length) => length != "0",
            None => self.headers.contains_key("content-type"),
        };
        !has_body || matches!(self.status.as_u16(), 300..=399 | 401 | 407)
    }
}

fn final_reply(input: &[u8]) -> Result<(Head, &[u8])> {
    let mut rest = input.trim_ascii_start();
    ensure!(!rest.is_empty(), "stdin is empty; {USAGE}");
    ensure!(rest.starts_with(b"HTTP/"), "stdin does not start with an HTTP status line; {USAGE}");
    for _ in 0..MOST_HEADS {
        let (head, body) = split_head(rest)?;
        // An interim head is never the answer, so what follows it must read as a reply.
        let is_interim =
            head.status.is_informational() && head.status != StatusCode::SWITCHING_PROTOCOLS;
        if is_interim {
            ensure!(
                body.starts_with(b"HTTP/"),
                "no HTTP status line follows the interim {}",
                head.status
            );
        } else if !(head.can_lead() && body.starts_with(b"HTTP/")) {
            return Ok((head, body));
        }
        rest = body;
    }
    bail!("stdin holds more than {MOST_HEADS} replies; give one")
}

fn split_head(input: &[u8]) -> Result<(Head, &[u8])> {
    // curl prints HTTP/2 and HTTP/3 in HTTP/1's layout, and a pasted head may lack its blank line.
    const VERSION: &[u8] = b"HTTP/1.1";
    let rest = &input[input.iter().position(u8::is_ascii_whitespace).unwrap_or(input.len())..];
    let ending: &[u8] = if rest.len() > HEAD_LIMIT { b"" } else { b"\n\n" };
    let text = [VERSION, &rest[..rest.len().min(HEAD_LIMIT)], ending].concat();

    let mut slots = vec![httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut parsed = httparse::Response::new(&mut slots);
    let outcome = httparse::ParserConfig::default()
        .allow_multiple_spaces_in_response_status_delimiters(true)
        .allow_spaces_after_header_name_in_responses(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .parse_response(&mut parsed, &text)
        .context("stdin is not a well-formed HTTP reply")?;
    let httparse::Status::Complete(length) = outcome else {
        bail!("the reply's headers are longer than {} KiB", HEAD_LIMIT / 1024);
    };

    let mut headers = HeaderMap::new();
    for header in parsed.headers.iter() {
        let lines: Vec<_> = header.value.split(|b| *b == b'\n').map(<[u8]>::trim_ascii).collect();
        let value = HeaderValue::from_bytes(&lines.join(&b' '))?;
        headers.append(HeaderName::from_bytes(header.name.as_bytes())?, value);
    }
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default())?;
    Ok((Head { status, headers }, rest.get(length - VERSION.len()..).unwrap_or_default()))
}

fn class(verdict: &Verdict) -> &'static str {
    match verdict.class {
        Class::Success => "success",
        Class::Permanent => "permanent",
        Class::RateLimited => "throttled",
        Class::Overloaded if !verdict.may_have_run => "throttled",
        _ => "transient",
    }
}

fn in_json(status: StatusCode, reading: &Reading) -> Value {
    let millis = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
    let quota = |quota: Quota| {
        let (window_ends, full_again) = match quota.reset {
            Some(Reset::WindowEnds(span)) => (Some(span), None),
            Some(Reset::FullAgain(span)) => (None, Some(span)),
            None => (None, None),
        };
        json!({
            "remaining": quota.remaining,
            "limit": quota.limit,
            "window_ms": quota.window.map(millis),
            "window_ends_ms": window_ends.map(millis),
            "full_again_ms": full_again.map(millis),
        })
    };
    let verdict = &reading.verdict;
    json!({
        "status": status.as_u16(),
        "class": class(verdict),
        "kind": verdict.class.as_str(),
        "why": reading.why,
        "may_have_run": verdict.may_have_run,
        "wait_ms": verdict.wait.map(millis),
        "wait_source": reading.wait_source,
        "least_wait_ms": reading.least_wait.map(millis),
        "requests": verdict.requests.map(quota),
        "cost": verdict.cost.map(quota),
    })
}

fn in_words(provider: Provider, status: StatusCode, reading: &Reading) -> Result<String> {
    let verdict = &reading.verdict;
    let mut text = format!("{}: {}\n", class(verdict), reading.why);
    let retry = match verdict.class {
        Class::Success => "not needed",
        Class::Permanent => "no",
        _ if verdict.may_have_run => "only if the request is safe to repeat, as it may have run",
        _ => "yes, as the request did not run",
    };
    writeln!(text, "  retry     {retry}")?;
    let wait = match (verdict.wait.zip(reading.wait_source), reading.least_wait) {
        (Some((wait, source)), _) => format!("{}, from {source}", format_duration(wait)),
        (None, Some(wait)) => format!("{}, the provider's documented least", format_duration(wait)),
        (None, None) => "none named".to_owned(),
    };
    writeln!(text, "  wait      {wait}")?;
    for (label, quota) in [("requests", verdict.requests), ("cost", verdict.cost)] {
        let Some(quota) = quota else { continue };
        write!(text, "  {label:9} {} left", quota.remaining)?;
        if let Some(limit) = quota.limit {
            write!(text, " of {limit}")?;
        }
        match quota.reset {
            Some(Reset::WindowEnds(span)) => {
                writeln!(text, "; the window ends in {}", format_duration(span))
            }
            Some(Reset::FullAgain(span)) => writeln!(text, "; full in {}", format_duration(span)),
            None => writeln!(text),
        }?;
    }
    if provider == Provider::Generic && status.is_success() && verdict.class != Class::Success {
        writeln!(text, "  note      without a preset, the proxy does not read 2xx bodies")?;
    }
    Ok(text)
}
