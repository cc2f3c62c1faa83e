//! The life of a long-running listener, be it the proxy or the gateway.

mod flags;
mod kept;
mod reloadable;
mod upstreams;

use std::mem::take;
use std::net::TcpListener;
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use paceline::fleet::{Fleet, FleetState, MemberReport};
use tracing::{error, info, warn};

use crate::admin;
use crate::admin::status::UpstreamStatus;
use crate::config::{Api, Config, JOIN_PATIENCE, Side};
use crate::forward::Destination;
use crate::logs;
use crate::serve::{self, Guard, Handler, Server};
pub use flags::Flags;
pub use kept::Kept;
use reloadable::{Generation, Reloadable};
use upstreams::Upstreams;

/// What all workers share about one upstream.
pub trait Served: Send + Sync + 'static {
    fn to(&self) -> &Destination;

    fn status(&self) -> UpstreamStatus;

    /// Applies its settings to what it has kept of the one before it.
    fn take_over(&self) {}

    /// Shares its limits with the members that serve the same upstream. What it has kept of the one
    /// before it is shared already.
    fn join(&self, fleet: &Fleet);

    /// Adds what the fleet does not see by itself.
    fn amend(&self, _: &mut MemberReport) {}

    /// Refuses every waiting and future call.
    fn close(&self);

    /// Ends when no call is left running without a client.
    fn drained(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {})
    }
}

/// Serves until a signal. `apply` lays the command's own flags over its upstreams. `open` is also
/// given the upstream that a reload replaces.
pub fn run<S: Side, U: Served, H: Handler + 'static>(
    flags: &Flags,
    apply: impl Fn(&mut [Api<S>]) -> Result<()>,
    open: impl AsyncFn(Api<S>, Option<Arc<U>>) -> Result<U>,
    new_worker: impl Fn(Guard, &[Arc<U>]) -> H,
) -> ExitCode {
    let complete = |mut config: Config<S>| {
        config.refuse_loop()?;
        apply(&mut config.apis)?;
        Ok(config)
    };
    let mut format = flags.log.unwrap_or(logs::Format::Plain);
    let result = flags.config().and_then(|config| {
        format = config.log;
        serve_until_signal(complete(config)?, || complete(flags.config()?), open, new_worker)
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    logs::fatal(format, &error);
    ExitCode::FAILURE
}

fn serve_until_signal<S: Side, U: Served, H: Handler + 'static>(
    mut config: Config<S>,
    read_again: impl Fn() -> Result<Config<S>>,
    open: impl AsyncFn(Api<S>, Option<Arc<U>>) -> Result<U>,
    new_worker: impl Fn(Guard, &[Arc<U>]) -> H,
) -> Result<()> {
    serve::raise_descriptor_limit();
    let signals = serve::Signals::catch()?;
    let _log = logs::start(config.log, config.log_level)?;
    // Before anything that records, or the first scrape would lack it.
    let metrics = config.admin.map(|_| admin::metrics::install()).transpose()?;
    let upstreams = Arc::new(Upstreams::none());
    let opened = signals.block_on(upstreams.open(take(&mut config.apis), &open))?;
    let fleet = config.fleet.connect()?;
    upstreams.replace(opened, fleet.as_ref());
    if let Some(fleet) = &fleet {
        let upstreams = upstreams.clone();
        fleet.amend_reports(move |report| {
            upstreams.current().iter().for_each(|it| it.amend(report))
        });
        if fleet.wait_until_joined(JOIN_PATIENCE) == FleetState::Connected {
            info!(fleet = fleet.name(), "joined the fleet");
        }
    }
    let listener = serve::bind(config.listen, "--listen")?;
    let address = listener.local_addr()?;
    let admin = config.admin.map(|address| serve::bind(address, "--admin")).transpose()?;
    let admin_address = admin.as_ref().map(TcpListener::local_addr).transpose()?;
    let generation = |config: &Config<S>| Generation {
        handler: new_worker(Guard::new(address, config.allow_hosts.clone()), &upstreams.current()),
        logs_access: config.access_log,
    };
    let mut reloadables = Vec::new();
    let server = Server::start(listener, config.workers.try_into()?, config.limits, || {
        let reloadable = Reloadable::new(generation(&config));
        reloadables.push(reloadable.clone());
        reloadable
    })?;
    let _admin = match admin.zip(metrics) {
        Some((listener, metrics)) => {
            let upstreams = upstreams.clone();
            let status =
                Box::new(move || upstreams.current().iter().map(|it| it.status()).collect());
            let process = admin::Process::watch(status, server.stats(), fleet.clone())?;
            Some(admin::serve(
                listener,
                config.allow_hosts.clone(),
                config.limits,
                metrics,
                process,
            )?)
        }
        None => None,
    };
    let origins = Vec::from_iter(upstreams.current().iter().map(|it| it.status().origin));
    info!("listening on http://{address} for {}", origins.join(", "));
    if let Some(address) = admin_address {
        info!("{}", admin::announcement(address));
    }
    let try_reload = async || {
        let mut new = read_again()?;
        let unapplied = config.differences_at_start(&new);
        new.listen = address;
        new.refuse_loop()?;
        upstreams.replace(upstreams.open(take(&mut new.apis), &open).await?, fleet.as_ref());
        reloadables.iter().for_each(|reloadable| reloadable.replace(generation(&new)));
        anyhow::Ok(unapplied)
    };
    let reload = async || match try_reload().await {
        Ok(unapplied) if unapplied.is_empty() => info!("reloaded"),
        Ok(unapplied) => warn!("reloaded, but only a restart changes {}", unapplied.join(", ")),
        Err(cause) => error!("not reloaded, so the old settings stay: {cause:#}"),
    };
    let close = || {
        info!("shutting down: refusing queued calls, and letting running ones finish");
        upstreams.all().iter().for_each(|upstream| upstream.close());
    };
    server.run_until_signal(signals, reload, close, async {
        for upstream in upstreams.all() {
            upstream.drained().await;
        }
    })?;
    fleet.inspect(Fleet::leave);
    info!("stopped");
    Ok(())
}
