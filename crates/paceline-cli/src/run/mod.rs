//! `paceline run`: a program behind private proxies.

mod child;
mod contact;
mod env;
mod notices;
mod report;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitCode};
use std::sync::mpsc;

use anyhow::Context;
use paceline::fleet::Fleet;
use paceline::http::Provider;

use crate::config::{FleetChoice, JOIN_PATIENCE};
use crate::proxy::{self, LineFlags, Private};
use crate::usage::say;

/// What a shell returns when it cannot run a command, and cannot find one.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

const GUIDE: &str = "\
The program finds a private proxy in OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL,
which those SDKs read. If one is already set, its calls go on to that URL. Flags go before the command.

Examples:
  paceline run -- python job.py
  paceline run --rate 500/min -- node job.js
  OPENAI_BASE_URL=http://localhost:8000/v1 paceline run -- python job.py
  paceline run --env API_URL=https://api.github.com -- ./sync.sh";

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, after_help = GUIDE)]
pub struct Args {
    /// Also pace the API at URL; the program finds the proxy's URL in the variable NAME (repeatable)
    #[arg(long, value_name = "NAME=URL")]
    env: Vec<String>,
    /// The preset for the APIs given with --env: openai, anthropic, gemini, github or stripe [default: chosen from each one's host]
    #[arg(long, value_name = "NAME")]
    provider: Option<Provider>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    fleet: FleetChoice,
    #[command(flatten)]
    line: LineFlags,
}

/// A proxy, and the variable through which the program finds it.
struct Api {
    variable: String,
    proxy: Private,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.line.settings("bulk")?;
    let (program, arguments) = args.command.split_first().context("name a command after --")?;
    let mut command = Command::new(program);
    command.args(arguments).envs(env::proxy_exemptions());
    if args.provider.is_some() && args.env.is_empty() {
        say("--provider applies only to the APIs given with --env NAME=URL, and there are none");
    }
    let mut apis = Vec::new();
    for target in env::targets(&args.env, args.provider)? {
        let proxy = proxy::spawn_private(&target.url, target.provider, settings.clone());
        let proxy = proxy.with_context(|| target.variable.clone())?;
        // Programs append to a base URL as it was written, with or without its slash.
        let slash = if target.url.ends_with('/') { "/" } else { "" };
        command.env(&target.variable, format!("{}{slash}", proxy.base_url()));
        apis.push(Api { variable: target.variable, proxy });
    }
    let fleet = args.fleet.over(FleetChoice::default()).connect()?;
    if let Some(fleet) = &fleet {
        apis.iter().for_each(|api| api.proxy.join(fleet));
        fleet.wait_until_joined(JOIN_PATIENCE);
    }

    let ended = std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(|| notices::watch(&apis, ended));
        let (_still_running, ended) = mpsc::channel();
        if let Some(fleet) = &fleet {
            scope.spawn(|| contact::watch(fleet, ended));
        }
        child::supervise(&mut command)
    });
    fleet.inspect(Fleet::leave);
    let program = program.to_string_lossy();
    // What follows `=` in a misplaced `KEY=value` may be a secret.
    let program = program.split_inclusive('=').next().unwrap_or_default();
    Ok(ExitCode::from(match ended {
        Ok(code) => {
            report::summarize(&apis);
            code
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let fix = match program.contains(' ') {
                true => "give the program and its arguments as separate words, without quotes",
                false => "check its spelling and PATH",
            };
            say(format_args!("cannot run `{program}`: command not found; {fix}"));
            NOT_FOUND
        }
        Err(error) => {
            say(format_args!(
                "cannot run `{program}`: {error}; check that it is an executable file"
            ));
            CANNOT_RUN
        }
    }))
}
