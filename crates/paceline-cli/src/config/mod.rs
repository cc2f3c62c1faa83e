//! The TOML file of a proxy or a gateway.

mod api;
mod fleet;
pub mod gateway;
mod limits;
pub mod proxy;
pub mod section;
mod variables;

use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tracing::level_filters::LevelFilter;

use crate::logs::Format;
use crate::serve::{Guard, Limits, parse_address};
pub use api::{Api, Side};
pub use fleet::{FleetChoice, JOIN_PATIENCE};
use section::Section;

/// More than any machine has use for; a larger number is a slip.
pub const MAX_WORKERS: usize = 1024;
/// Room for thousands of rules.
const LONGEST_FILE: u64 = 1024 * 1024;
const DEFAULT_PORT: u16 = 8080;
const SAMPLE_HEADING: &str = "[upstream.NAME]";

const TOP_KEYS: &[&str] = &[
    "listen",
    "admin",
    "workers",
    "allow_hosts",
    "log",
    "log_level",
    "access_log",
    "redis",
    "fleet",
    "limits",
];

pub struct Config<S> {
    pub listen: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub workers: usize,
    pub allow_hosts: Vec<String>,
    pub log: Format,
    pub log_level: LevelFilter,
    pub access_log: bool,
    pub fleet: FleetChoice,
    pub limits: Limits,
    pub apis: Vec<Api<S>>,
}

impl<S> Default for Config<S> {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            admin: None,
            workers: 1,
            allow_hosts: Vec::new(),
            log: Format::Plain,
            log_level: LevelFilter::INFO,
            access_log: false,
            fleet: FleetChoice::default(),
            limits: Limits::default(),
            apis: Vec::new(),
        }
    }
}

/// A file's text, and its name for errors.
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
            .with_context(|| {
                format!("cannot read {}", if name.contains("://") { "a URL" } else { &name })
            })?;
        ensure!(bytes.len() as u64 <= LONGEST_FILE, "{name}: a config has at most 1 MiB");
        Ok(Self { name, text: encoding_rs::UTF_8.decode(&bytes).0.into_owned() })
    }

    /// Whether it has tables of that side.
    pub fn is_for<S: Side>(&self) -> bool {
        section::parse(&self.text, SAMPLE_HEADING).is_ok_and(|table| table.contains_key(S::HEADING))
    }

    pub fn parse<S: Side>(&self) -> Result<Config<S>> {
        Config::parse(&self.text).with_context(|| self.name.clone())
    }
}

impl<S: Side> Config<S> {
    /// The settings in which the two differ, of those that only a start can apply.
    pub fn differences_at_start(&self, other: &Self) -> Vec<&'static str> {
        let differences = [
            ("listen", self.listen != other.listen),
            ("admin", self.admin != other.admin),
            ("workers", self.workers != other.workers),
            ("log", self.log != other.log),
            ("log_level", self.log_level != other.log_level),
            ("redis and fleet", self.fleet != other.fleet),
            ("[limits]", self.limits != other.limits),
        ];
        differences.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect()
    }

    pub fn require_upstream(&self) -> Result<()> {
        ensure!(
            !self.apis.is_empty(),
            "the file has no upstream; add [{}.NAME] and, under it, url = \"https://api.example.com\"",
            S::HEADING
        );
        Ok(())
    }

    /// A listener that is its own upstream would send each request round without end.
    pub fn refuse_loop(&self) -> Result<()> {
        ensure!(
            !self.apis.iter().any(|api| api.upstream.is_served_by(self.listen)),
            "an upstream is at {}, where the {} itself would listen; give --listen another port",
            self.listen,
            S::COMMAND
        );
        Ok(())
    }

    fn parse(text: &str) -> Result<Self> {
        let table = section::parse(text, SAMPLE_HEADING)?;
        let (top, default) = (Section::top(text, &table), Self::default());
        let known = [TOP_KEYS, &[S::HEADING]].concat();
        api::refuse_other_side::<S>(&top, &known, &[S::Other::HEADING])?;
        let misplaced = [api::API_KEYS, &S::keys()].concat();
        top.allow_only(&known, &misplaced, &format!("under [{}.NAME]", S::HEADING))?;
        let format = |text: &str| Format::from_str(text, true).or(Err("write plain or json"));
        let level = |text: &str| text.parse().or(Err("write off, error, warn, info or debug"));
        let mut config = Self {
            listen: top.take("listen", parse_address)?.unwrap_or(default.listen),
            admin: top.take("admin", parse_address)?,
            workers: top.number("workers", 1, MAX_WORKERS)?.unwrap_or(default.workers),
            allow_hosts: top.list("allow_hosts", Guard::parse_name)?,
            log: top.take("log", format)?.unwrap_or(default.log),
            log_level: top.take("log_level", level)?.unwrap_or(default.log_level),
            access_log: top.flag("access_log")?.unwrap_or(default.access_log),
            fleet: FleetChoice::read(&top)?,
            limits: top
                .table("limits")?
                .as_ref()
                .map(limits::read)
                .transpose()?
                .unwrap_or_default(),
            apis: Vec::new(),
        };
        if config.admin == Some(config.listen) && config.listen.port() != 0 {
            return Err(top.error("admin", "is the same as `listen`; give it another port"));
        }
        for (name, section) in top.named(S::HEADING)? {
            let api = Api::read(name, &section)?;
            let (key, fix) = match S::ROUTES_BY_PREFIX {
                true => ("prefix", "give each upstream its own, such as prefix = \"/github\""),
                false => ("url", "keep one of the two"),
            };
            if let Some(Api { name, .. }) = config.apis.iter().find(|it| it.clashes_with(&api)) {
                return Err(section.error(key, format!("`{name}` has the same {key}; {fix}")));
            }
            config.apis.push(api);
        }
        Ok(config)
    }
}
