//! The flags of `run`, and how they override its file.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use paceline::http::Provider;

use super::choice::Choice;
use crate::config::proxy::Hosted;
use crate::config::{Config, FleetChoice, Source};
use crate::proxy::LineFlags;
use crate::serve;

const GUIDE: &str = "\
The program needs no change, and its calls go where they would go alone. Those to OpenAI, Anthropic,
Gemini, Azure, Vertex, Bedrock and other known model hosts are paced, as are those to a URL already
in OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL. Flags go before the command.

Examples:
  paceline run -- python job.py
  paceline run --rate 500/min -- node job.js
  paceline run --host api.github.com --host '*.example.com' -- ./sync.sh
  paceline run --env API_URL=https://api.example.com -- java -jar job.jar";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = GUIDE)]
pub struct Args {
    /// Also pace calls to this host, such as api.example.com, *.example.com or localhost:8000 (repeatable)
    #[arg(long, value_name = "NAME", value_parser = Choice::parse)]
    pub(super) host: Vec<Choice>,
    /// Also pace the API at URL, for a program that reads its base URL from the variable NAME (repeatable)
    #[arg(long, value_name = "NAME=URL")]
    pub(super) env: Vec<String>,
    /// The preset for the APIs given with --host and --env: openai, anthropic, gemini, bedrock, github, stripe or shopify [default: chosen from each one's host]
    #[arg(long, value_name = "NAME")]
    pub(super) provider: Option<Provider>,
    /// A TOML file as for `proxy`, in which each upstream's url names a host to pace; flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve the dashboard, /healthz, /status and /metrics, such as 127.0.0.1:9090 [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = serve::parse_address)]
    admin: Option<SocketAddr>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,
    #[command(flatten)]
    fleet: FleetChoice,
    #[command(flatten)]
    pub(super) line: LineFlags,
}

impl Args {
    pub(super) fn config(&self) -> Result<Config<Hosted>> {
        let mut config: Config<Hosted> = match &self.config {
            Some(path) => Source::read(path)?.parse()?,
            None => Config::default(),
        };
        config.admin = self.admin.or(config.admin);
        config.fleet = self.fleet.over(config.fleet);
        for api in &mut config.apis {
            self.line.apply(&mut api.side.0)?;
        }
        Ok(config)
    }
}
