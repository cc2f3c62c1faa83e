//! Which fleet a process joins: from flags, the environment and the file, in that order.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use paceline::fleet::{Fleet, Survey};

use super::section::Section;

/// A URL may hold a password, which a flag would show to every user of the machine.
const URL_VARIABLE: &str = "PACELINE_REDIS";
const DEFAULT_NAME: &str = "default";
/// A start waits this long at most to learn what the fleet knows.
pub const JOIN_PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args, Clone, Default, PartialEq)]
pub struct FleetChoice {
    /// Share quotas and state with other processes through redis://HOST:PORT, or rediss:// if that port has TLS [env: PACELINE_REDIS]
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// The fleet to join, so that several can use one Redis [default: default]
    #[arg(long, value_name = "NAME")]
    fleet: Option<String>,
}

impl FleetChoice {
    pub(super) fn read(top: &Section) -> Result<Self> {
        // A survey checks both without connecting.
        let url = |url: &str| Survey::connect(url, DEFAULT_NAME).map(|_| url.to_owned());
        let name = |name: &str| Survey::connect("redis://127.0.0.1", name).map(|_| name.to_owned());
        Ok(Self { redis: top.take("redis", url)?, fleet: top.take("fleet", name)? })
    }

    /// These flags, then the environment, then `file`.
    pub fn over(&self, file: Self) -> Self {
        let variable = std::env::var_os(URL_VARIABLE).filter(|url| !url.is_empty());
        let variable = variable.map(|url| url.to_string_lossy().trim().to_owned());
        Self {
            redis: self.redis.clone().or(variable).or(file.redis),
            fleet: self.fleet.clone().or(file.fleet),
        }
    }

    pub fn connect(&self) -> Result<Option<Fleet>> {
        let fleet = self.place()?.map(|(url, name)| Fleet::connect(url, name));
        fleet.transpose().context("cannot join the fleet")
    }

    /// The fleet's name, and a look at it from outside.
    pub fn survey(&self) -> Result<Option<(String, Survey)>> {
        let survey = |(url, name): (_, &str)| Ok((name.to_owned(), Survey::connect(url, name)?));
        self.place()?.map(survey).transpose()
    }

    /// The URL and the name.
    fn place(&self) -> Result<Option<(&str, &str)>> {
        ensure!(
            self.redis.is_some() || self.fleet.is_none(),
            "a fleet needs a Redis; give --redis URL, or set {URL_VARIABLE}"
        );
        let name = self.fleet.as_deref().unwrap_or(DEFAULT_NAME);
        Ok(self.redis.as_deref().map(|url| (url, name)))
    }
}
