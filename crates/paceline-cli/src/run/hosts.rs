//! The lines of a run: one for each configured upstream and variable, and one for each further
//! chosen host, made when it is first called.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::Result;
use paceline::Settings;
use paceline::fleet::Fleet;
use paceline::http::Provider;
use rustls::ServerConfig;
use tokio::sync::OnceCell;

use super::authority::Authority;
use super::choice::Choice;
use super::trust::upstream_roots;
use super::unpaced::Unpaced;
use super::variables::Variable;
use crate::config::proxy::{Hosted, Proxied};
use crate::config::{Api, JOIN_PATIENCE};
use crate::daemon::Served;
use crate::forward::{Destination, Upstream};
use crate::proxy::{Outcomes, Route};
use crate::usage::say;

/// Origins that are paced by their host. Further ones are tunnelled.
const MOST_HOSTS: usize = 256;

/// What the user asked of a run's hosts.
pub struct Plan {
    pub named: Vec<Choice>,
    /// For the named hosts.
    pub provider: Option<Provider>,
    /// For any line but a configured upstream's.
    pub settings: Settings,
    pub refusal_status: Vec<http::StatusCode>,
    pub fleet: Option<Fleet>,
}

pub struct Hosts {
    pub authority: Authority,
    pub unpaced: Unpaced,
    plan: Plan,
    /// Those that the user named come first.
    choices: Vec<Choice>,
    /// The configured upstreams and the variables, with their base URLs.
    fixed: Vec<(Upstream, Arc<Route>)>,
    made: Mutex<Made>,
}

#[derive(Default)]
struct Made {
    hosts: HashMap<String, Arc<Host>>,
    routes: Vec<Arc<Route>>,
    is_full: bool,
}

/// One origin that is paced.
pub struct Host {
    pub origin: Upstream,
    /// Never empty. The first serves any path that lies under no other's base.
    routes: Vec<(Upstream, Arc<Route>)>,
    tls: OnceLock<Option<Arc<ServerConfig>>>,
    /// Set once its line has heard from the fleet.
    joined: OnceCell<()>,
    /// Set once we have tried its TLS.
    pub vetted: OnceCell<()>,
    /// Whether a client has finished a handshake with us. Until then, each takes the lock.
    pub is_trusted: AtomicBool,
    pub first_handshakes: tokio::sync::Mutex<()>,
    /// Whether one has then left without a word.
    pub had_hang_up: AtomicBool,
    is_tunnelled: AtomicBool,
}

impl Hosts {
    /// Also returns the route of each variable.
    pub fn new(
        mut plan: Plan,
        apis: Vec<Api<Hosted>>,
        variables: &[Variable],
    ) -> Result<(Self, Vec<Arc<Route>>)> {
        let mut fixed = Vec::new();
        for Api { name, upstream, side: Hosted(mut side), .. } in apis {
            plan.named.push(Choice::origin_of(&upstream));
            let variable = variables.iter().find(|it| it.upstream.has_origin_of(&upstream));
            side.provider = side.provider.or(variable.and_then(|it| it.provider));
            for rule in &mut side.rules {
                rule.selector.path.start_with(upstream.base_path());
            }
            fixed.push((upstream.clone(), plan.open(name, &upstream, side)?));
        }
        let (configured, mut routes) = (fixed.len(), Vec::new());
        for Variable { name, upstream, provider, .. } in variables {
            let at_origin = fixed[..configured].iter().filter(|it| it.0.has_origin_of(upstream));
            let route = match choose(at_origin, upstream.base_path()) {
                Some(route) => route.clone(),
                None => {
                    let route = plan.open(name.clone(), upstream, plan.side(*provider))?;
                    fixed.push((upstream.clone(), route.clone()));
                    route
                }
            };
            routes.push(route);
        }
        let choices = Vec::from_iter(plan.named.iter().cloned().chain(Choice::defaults()));
        let made =
            Made { routes: fixed.iter().map(|it| it.1.clone()).collect(), ..Made::default() };
        let (authority, unpaced) = (Authority::new(&choices)?, Unpaced::default());
        Ok((Self { authority, unpaced, plan, choices, fixed, made: Mutex::new(made) }, routes))
    }

    pub fn choices(&self) -> &[Choice] {
        &self.choices
    }

    pub fn named(&self) -> &[Choice] {
        &self.plan.named
    }

    pub fn has_plain_http(&self) -> bool {
        self.named().iter().any(|choice| choice.has_plain_http)
    }

    pub fn covers(&self, origin: &Upstream) -> bool {
        self.choices.iter().any(|choice| choice.covers(origin))
    }

    /// In the order in which they were made.
    pub fn routes(&self) -> Vec<Arc<Route>> {
        self.made().routes.clone()
    }

    /// The chosen hosts that are tunnelled, of which the user has been told.
    pub fn tunnelled(&self) -> Vec<Upstream> {
        let made = self.made();
        let hosts = made.hosts.values().filter(|host| host.is_tunnelled.load(Relaxed));
        hosts.map(|host| host.origin.clone()).collect()
    }

    /// The host that paces calls to `origin`, if there is to be one.
    pub async fn find(&self, origin: &Upstream) -> Option<Arc<Host>> {
        let host = self.find_or_make(origin)?;
        if let Some(fleet) = self.plan.fleet.clone() {
            // Its first call must know of any wait that holds the fleet.
            let join = move || drop(fleet.wait_until_joined(JOIN_PATIENCE));
            host.joined.get_or_init(async || drop(tokio::task::spawn_blocking(join).await)).await;
        }
        Some(host)
    }

    fn find_or_make(&self, origin: &Upstream) -> Option<Arc<Host>> {
        let (mut made, key) = (self.made(), origin.to_string());
        if let Some(host) = made.hosts.get(&key) {
            return Some(host.clone());
        }
        if !self.covers(origin) {
            return None;
        }
        if made.hosts.len() == MOST_HOSTS {
            if !std::mem::replace(&mut made.is_full, true) {
                say(format_args!(
                    "{MOST_HOSTS} hosts are paced, which is the most; no more will be"
                ));
            }
            return None;
        }
        let at_origin = self.fixed.iter().filter(|(base, _)| base.has_origin_of(origin));
        let mut routes = Vec::from_iter(at_origin.cloned());
        if routes.is_empty() {
            let is_named = self.named().iter().any(|choice| choice.covers(origin));
            let side = self.plan.side(self.plan.provider.filter(|_| is_named));
            let name = if origin.is_tls() { origin.authority() } else { &key };
            let route = self.plan.open(name.to_owned(), origin, side).ok()?;
            made.routes.push(route.clone());
            routes.push((origin.clone(), route));
        }
        let host = Arc::new(Host {
            origin: origin.clone(),
            routes,
            tls: OnceLock::new(),
            joined: OnceCell::new(),
            vetted: OnceCell::new(),
            is_trusted: AtomicBool::new(false),
            first_handshakes: tokio::sync::Mutex::new(()),
            had_hang_up: AtomicBool::new(false),
            is_tunnelled: AtomicBool::new(false),
        });
        made.hosts.insert(key, host.clone());
        Some(host)
    }

    fn made(&self) -> MutexGuard<'_, Made> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Plan {
    fn side(&self, provider: Option<Provider>) -> Proxied {
        Proxied {
            provider,
            refusal_status: self.refusal_status.clone(),
            settings: self.settings.clone(),
            rules: Vec::new(),
        }
    }

    fn open(&self, name: String, upstream: &Upstream, side: Proxied) -> Result<Arc<Route>> {
        let to = Destination::as_written(name, upstream, upstream_roots)?;
        let route = Arc::new(Route::new(to, side, Outcomes::following_repeats())?);
        if let Some(fleet) = &self.fleet {
            route.join(fleet);
            let route = route.clone();
            fleet.amend_reports(move |report| route.amend(report));
        }
        Ok(route)
    }
}

impl Host {
    pub fn route(&self, path: &str) -> &Arc<Route> {
        choose(self.routes.iter(), path).expect("a host has a route")
    }

    pub fn has_had_requests(&self) -> bool {
        self.routes.iter().any(|(_, route)| route.outcomes.requests() > 0)
    }

    /// `None` if no certificate can hold its name.
    pub fn tls(&self, authority: &Authority) -> Option<Arc<ServerConfig>> {
        self.tls.get_or_init(|| authority.impersonate(self.origin.host()).ok()).clone()
    }

    pub fn is_tunnelled(&self) -> bool {
        self.needs_clients_tls() || self.is_tunnelled.load(Relaxed)
    }

    /// Whether our TLS has proved no substitute for the client's. If so, it is tunnelled.
    pub fn needs_clients_tls(&self) -> bool {
        let obstacle = self.routes.iter().find_map(|(_, route)| {
            let connector = &route.to.connector;
            if connector.findings().wants_certificate() {
                return Some("it asks for a client certificate, which only the program has".into());
            }
            let failure = connector.findings().failure().filter(|failure| failure.is_in_tls);
            let cause = failure.map(|it| it.cause).or(connector.obstacle().map(Into::into))?;
            Some(format!(
                "its TLS cannot be verified ({cause}); name its authority in SSL_CERT_FILE"
            ))
        });
        obstacle.inspect(|why| self.tunnel(why)).is_some()
    }

    /// Stops pacing it, and says why.
    pub fn tunnel(&self, why: &str) {
        if !self.is_tunnelled.swap(true, Relaxed) {
            say(format_args!("{}: tunnelled from now on, and not paced: {why}", self.origin));
        }
    }
}

/// The route with the longest base that `path` lies under, or else the first.
fn choose<'a>(
    mut routes: impl Iterator<Item = &'a (Upstream, Arc<Route>)> + Clone,
    path: &str,
) -> Option<&'a Arc<Route>> {
    let under = routes.clone().filter_map(|it| Some((it.0.rest_of(path)?.len(), it)));
    let nearest = under.min_by_key(|(rest, _)| *rest).map(|(_, it)| it);
    nearest.or_else(|| routes.next()).map(|(_, route)| route)
}
