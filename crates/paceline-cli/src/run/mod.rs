//! `paceline run`: a program behind a private proxy.

mod args;
mod authority;
mod child;
mod choice;
mod contact;
mod environment;
mod hosts;
mod listener;
mod notices;
mod report;
mod trust;
mod unpaced;
mod variables;

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::process::{Command, ExitCode};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use paceline::fleet::Fleet;

use crate::admin;
use crate::config::JOIN_PATIENCE;
use crate::daemon::Served;
use crate::serve::{self, Server};
use crate::usage::say;
pub use args::Args;
use environment::Folder;
use hosts::{Hosts, Plan};
use listener::{Address, BaseUrl, Listener};

/// What a shell returns when it cannot run a command, and cannot find one.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn run(args: Args) -> Result<ExitCode> {
    let (config, settings) = (args.config()?, args.line.settings("bulk")?);
    let (program, arguments) = args.command.split_first().context("name a command after --")?;
    if args.provider.is_some() && args.env.is_empty() && args.host.is_empty() {
        say("--provider applies only to the APIs given with --host or --env, and there are none");
    }
    let variables = variables::read(&args.env, args.provider)?;
    let admin = config.admin.map(|address| serve::bind(address, "--admin")).transpose()?;
    // Before anything that records, or the first scrape would lack it.
    let metrics = admin.as_ref().map(|_| admin::metrics::install()).transpose()?;
    let fleet = config.fleet.connect()?;
    let plan = Plan {
        named: args.host,
        provider: args.provider,
        refusal_status: args.line.refusal_status,
        settings,
        fleet: fleet.clone(),
    };
    let (hosts, routes) = Hosts::new(plan, config.apis, &variables)?;
    let hosts = Arc::new(hosts);
    if let Some(fleet) = &fleet {
        fleet.wait_until_joined(JOIN_PATIENCE);
    }

    let listener = serve::bind_any_port()?;
    let address = Address::new(listener.local_addr()?)?;
    let base_url = |(variable, route)| BaseUrl::new(variable, route, address.socket).map(Arc::new);
    let base_urls: Vec<_> =
        variables.into_iter().zip(routes).map(base_url).collect::<Result<_>>()?;
    let new_handler = || Listener::new(address.clone(), hosts.clone(), &base_urls);
    let server = Server::start(listener, config.workers.try_into()?, config.limits, new_handler)?;
    let _admin = match admin.zip(metrics) {
        Some((listener, metrics)) => {
            say(admin::announcement(listener.local_addr()?));
            let hosts = hosts.clone();
            let status = Box::new(move || hosts.routes().iter().map(|it| it.status()).collect());
            let process = admin::Process::watch(status, server.stats(), fleet.clone())?;
            Some(admin::serve(listener, config.allow_hosts, config.limits, metrics, process)?)
        }
        None => None,
    };

    let mut command = Command::new(program);
    command.args(arguments).envs(base_urls.iter().map(|it| (&it.variable.name, it.value())));
    let folder = Folder::install(&mut command, &address.proxy_url(), &hosts, !base_urls.is_empty());
    if let Err(error) = &folder
        && (base_urls.is_empty() || !hosts.named().is_empty())
    {
        say(format_args!("no call can be paced by its host, only through --env: {error:#}"));
    }
    environment::exempt_loopback(&mut command, if folder.is_ok() { hosts.named() } else { &[] });
    let ended = supervise(&mut command, &hosts, fleet.as_ref());
    // Calls that the program left behind end here, and so are counted.
    drop(server);
    fleet.inspect(Fleet::leave);
    Ok(ExitCode::from(match ended {
        Ok(code) => {
            if let Ok(folder) = folder {
                folder.unpaced(|host, requests| hosts.unpaced.add(host, requests));
            }
            report::summarize(&hosts);
            code
        }
        Err(error) => explain(program, &error),
    }))
}

/// Runs the program to its end, and meanwhile tells what holds it up.
fn supervise(command: &mut Command, hosts: &Hosts, fleet: Option<&Fleet>) -> io::Result<u8> {
    std::thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(|| notices::watch(hosts, ended));
        let (_still_running, ended) = mpsc::channel();
        if let Some(fleet) = fleet {
            scope.spawn(|| contact::watch(fleet, ended));
        }
        child::supervise(command)
    })
}

/// Says why the program did not start, and returns the exit code for that.
fn explain(program: &OsStr, error: &io::Error) -> u8 {
    let program = program.to_string_lossy();
    // What follows `=` in a misplaced `KEY=value` may be a secret.
    let program = program.split_inclusive('=').next().unwrap_or_default();
    if error.kind() != ErrorKind::NotFound {
        say(format_args!("cannot run `{program}`: {error}; check that it is an executable file"));
        return CANNOT_RUN;
    }
    let fix = match program.contains(' ') {
        true => "give the program and its arguments as separate words, without quotes",
        false => "check its spelling and PATH",
    };
    say(format_args!("cannot run `{program}`: command not found; {fix}"));
    NOT_FOUND
}
