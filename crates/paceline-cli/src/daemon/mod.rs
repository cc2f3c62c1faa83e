//! The life of a long-running listener, be it the proxy or the gateway.

mod flags;

use std::net::TcpListener;
use std::pin::Pin;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use paceline::fleet::{Fleet, FleetState};
use tracing::info;

use crate::admin;
use crate::admin::status::UpstreamStatus;
use crate::config::{Api, Config, JOIN_PATIENCE, Side};
use crate::logs;
use crate::serve::{self, Guard, Handler, Server};
pub use flags::Flags;

/// What all workers share about one upstream.
pub trait Served: Send + Sync + 'static {
    fn status(&self) -> UpstreamStatus;

    /// Shares its limits with the members that serve the same upstream.
    fn join(&self, fleet: &Fleet);

    /// Refuses every waiting and future call.
    fn close(&self);

    /// Ends when no call is left running without a client.
    fn drained(&self) -> Pin<Box<dyn Future<Output = ()> + '_>> {
        Box::pin(async {})
    }
}

/// Serves until a signal. `apply` lays the command's own flags over its upstreams.
pub fn run<S: Side, U: Served, H: Handler + 'static>(
    flags: &Flags,
    apply: impl FnOnce(&mut [Api<S>]) -> Result<()>,
    open: impl AsyncFn(Api<S>) -> Result<U>,
    new_worker: impl Fn(Guard, &[Arc<U>]) -> H,
) -> ExitCode {
    let mut format = flags.log.unwrap_or(logs::Format::Plain);
    let result = flags.config().and_then(|mut config| {
        format = config.log;
        config.refuse_loop()?;
        apply(&mut config.apis)?;
        serve_until_signal(config, open, new_worker)
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    logs::fatal(format, &error);
    ExitCode::FAILURE
}

fn serve_until_signal<S, U: Served, H: Handler + 'static>(
    config: Config<S>,
    open: impl AsyncFn(Api<S>) -> Result<U>,
    new_worker: impl Fn(Guard, &[Arc<U>]) -> H,
) -> Result<()> {
    serve::raise_descriptor_limit();
    let signals = serve::Signals::catch()?;
    let _log = logs::start(config.log, config.log_level)?;
    // Before anything that records, or the first scrape would lack it.
    let metrics = config.admin.map(|_| admin::metrics::install()).transpose()?;
    let open = |api| signals.block_on(open(api)).map(Arc::new);
    let upstreams: Vec<_> = config.apis.into_iter().map(open).collect::<Result<_>>()?;
    let fleet = config.fleet.connect()?;
    if let Some(fleet) = &fleet {
        upstreams.iter().for_each(|upstream| upstream.join(fleet));
        if fleet.wait_until_joined(JOIN_PATIENCE) == FleetState::Connected {
            info!(fleet = fleet.name(), "joined the fleet");
        }
    }
    let listener = serve::bind(config.listen, "--listen")?;
    let address = listener.local_addr()?;
    let admin = config.admin.map(|address| serve::bind(address, "--admin")).transpose()?;
    let admin_address = admin.as_ref().map(TcpListener::local_addr).transpose()?;
    let new_worker = || new_worker(Guard::new(address, config.allow_hosts.clone()), &upstreams);
    let server = Server::start(listener, config.workers.try_into()?, config.limits, new_worker)?;
    let _admin = match admin.zip(metrics) {
        Some((listener, metrics)) => {
            let upstreams = upstreams.clone();
            let status = Box::new(move || upstreams.iter().map(|it| it.status()).collect());
            let process = admin::Process::watch(status, server.stats(), fleet.clone())?;
            Some(admin::serve(listener, config.allow_hosts, config.limits, metrics, process)?)
        }
        None => None,
    };
    let origins = Vec::from_iter(upstreams.iter().map(|upstream| upstream.status().origin));
    info!("listening on http://{address} for {}", origins.join(", "));
    if let Some(address) = admin_address {
        info!("{}", admin::announcement(address));
    }
    let close = || {
        info!("shutting down: refusing queued calls, and letting running ones finish");
        upstreams.iter().for_each(|upstream| upstream.close());
    };
    server.run_until_signal(signals, close, async {
        for upstream in &upstreams {
            upstream.drained().await;
        }
    })?;
    fleet.inspect(Fleet::leave);
    info!("stopped");
    Ok(())
}
