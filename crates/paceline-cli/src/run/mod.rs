//! `paceline run`: a program behind private proxies.

mod child;
mod env;
mod notices;
mod report;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::{Command, ExitCode};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use anyhow::Context;
use paceline::fleet::{Fleet, FleetState};
use paceline::http::Provider;

use crate::config::{FleetChoice, JOIN_PATIENCE};
use crate::proxy::{self, LineFlags, Private};
use crate::usage::say;

/// What a shell returns when it cannot run a command, and cannot find one.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
/// How often the fleet is looked at, which also bounds the lines said about it.
const CONTACT_CHECK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Args {
    /// Also pace the API at URL; the program finds the proxy's URL in the variable NAME (repeatable)
    #[arg(long, value_name = "NAME=URL")]
    env: Vec<String>,
    /// The preset for the APIs given with --env [default: chosen from each one's host]
    #[arg(long, value_name = "NAME")]
    provider: Option<Provider>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    line: LineFlags,
    #[command(flatten)]
    fleet: FleetChoice,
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
            scope.spawn(|| tell_of_contact(fleet, ended));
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
            say(format_args!(
                "cannot run `{program}`: command not found; check its spelling and PATH"
            ));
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

/// Says when the fleet is lost and found again, since `run` has no log.
fn tell_of_contact(fleet: &Fleet, ended: Receiver<()>) {
    let mut was_alone = false;
    loop {
        let state = fleet.state();
        match &state {
            FleetState::Alone { cause, .. } if !was_alone => {
                say(format_args!("on its own, without the fleet: {cause}"));
            }
            FleetState::Connected if was_alone => say("rejoined the fleet"),
            _ => {}
        }
        was_alone = matches!(state, FleetState::Alone { .. });
        if ended.recv_timeout(CONTACT_CHECK) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
