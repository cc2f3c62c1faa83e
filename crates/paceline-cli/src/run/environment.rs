//! The variables and files through which the program's clients find the run's proxy.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::choice::Choice;
use super::{Hosts, trust};
use crate::forward::needs_socks;

const NODE_PRELOAD: &str = include_str!("../../preload/paceline.cjs");
const PYTHON_PRELOAD: &str = include_str!("../../preload/sitecustomize.py");
/// Where the preloads note the hosts that they leave alone, a line each of a count and a name.
const UNPACED_FILE: &str = "unpaced";

/// A variable's value, unless it is unset or empty.
pub fn given(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Writes a new file that only its owner can change.
pub fn write_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o644);
    options.write(true).create_new(true).open(path)?.write_all(contents)
}

/// Holds what the program reads, and is removed when dropped. Nothing in it is secret.
pub struct Folder(TempDir);

impl Folder {
    /// Sends the program's HTTPS to the proxy at `url`. If it fails, `command` is unchanged.
    pub fn install(
        command: &mut Command,
        url: &str,
        hosts: &Hosts,
        has_base_urls: bool,
    ) -> Result<Self> {
        ensure!(!needs_socks(), "HTTPS goes through a SOCKS proxy, which is not supported");
        let files = Self::write(hosts).context("cannot write temporary files; set TMPDIR");
        let (folder, mut variables) = files?;
        let path = folder.0.path();
        let preload = path.join("paceline.cjs");
        let preload = serde_json::to_string(&preload).context("TMPDIR is not UTF-8")?;
        let mut options = given("NODE_OPTIONS").unwrap_or_default();
        options.push(format!("{}--require {preload}", if options.is_empty() { "" } else { " " }));
        let own_modules = given("PYTHONPATH");
        let modules = own_modules.iter().flat_map(env::split_paths);
        let modules = env::join_paths([path.to_owned()].into_iter().chain(modules))?;

        // The preloads let the program's own settings replace these. A base URL needs its exemption.
        let exemptions = ["NO_PROXY", "no_proxy"].into_iter().filter(|_| !has_base_urls);
        let names = variables.iter().map(|(name, _)| *name).chain(exemptions);
        let mut added = Vec::from_iter(names.filter(|name| given(name).is_none()));
        // Only the usual spelling is added, since the other would outrank what a script then sets.
        let plain = hosts.has_plain_http().then_some(["http_proxy", "HTTP_PROXY"]);
        for [usual, other] in [["HTTPS_PROXY", "https_proxy"]].into_iter().chain(plain) {
            variables.push((usual, url.into()));
            variables.extend(given(other).map(|_| (other, url.into())));
            if [usual, other, "ALL_PROXY", "all_proxy"].into_iter().all(|it| given(it).is_none()) {
                added.push(usual);
            }
        }
        let regex = Vec::from_iter(hosts.choices().iter().map(Choice::as_regex)).join("|");
        command.envs(variables).env("NODE_OPTIONS", options).env("PYTHONPATH", modules);
        command.env("PACELINE_RUN_PROXY", url).env("PACELINE_RUN_ADDED", added.join(" "));
        command.env("PACELINE_RUN_HOSTS", format!("^(?:{regex})$"));
        Ok(folder)
    }

    fn write(hosts: &Hosts) -> Result<(Self, Vec<(&'static str, OsString)>)> {
        let mut folder = tempfile::Builder::new();
        // Whatever the umask, nobody else may change what a process with keys will load.
        #[cfg(unix)]
        folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755));
        let folder = folder.prefix("paceline-").tempdir()?;
        let (path, certificate) = (folder.path(), hosts.authority.certificate_pem());
        write_file(&path.join("sitecustomize.py"), PYTHON_PRELOAD.as_bytes())?;
        write_file(&path.join("paceline.cjs"), NODE_PRELOAD.as_bytes())?;
        write_file(&path.join("authority.pem"), certificate.as_bytes())?;
        // In the way of Python's cache, which would follow the umask.
        write_file(&path.join("__pycache__"), b"")?;
        // Unlike the rest, which a program that changes its user must still read, it is private.
        tempfile::NamedTempFile::new_in(path)?.persist(path.join(UNPACED_FILE))?;
        let bundles = trust::write_bundles(path, &certificate)?;
        Ok((Self(folder), bundles.into_iter().map(|(name, file)| (name, file.into())).collect()))
    }

    /// The hosts that clients reached without the proxy, each with a count of requests.
    pub fn unpaced(&self, mut note: impl FnMut(&str, u64)) {
        let notes = fs::read_to_string(self.0.path().join(UNPACED_FILE)).unwrap_or_default();
        for (count, host) in notes.lines().filter_map(|line| line.split_once(' ')) {
            note(host, count.parse().unwrap_or(0));
        }
    }
}

/// Extends `NO_PROXY`, so that the program's calls to a base URL of ours, which carry keys in clear
/// text, pass no corporate proxy.
///
/// With `named` hosts it must also let those reach us. We obey the user's list in its place.
pub fn exempt_loopback(command: &mut Command, named: &[Choice]) {
    let has_plain_http = named.iter().any(|choice| choice.has_plain_http);
    let ours = ["127.0.0.1"].into_iter().chain(has_plain_http.then_some("localhost"));
    // Programs read one spelling and fall back on the other, so a new one must not hide the old.
    for (name, other) in [("NO_PROXY", "no_proxy"), ("no_proxy", "NO_PROXY")] {
        let list = given(name).or_else(|| given(other)).unwrap_or_default();
        let list = list.to_string_lossy();
        // `*` means every host only when it stands alone.
        let ours = ours.clone().filter(|_| list != "*" || !named.is_empty());
        let entries = list.split(',').filter(|entry| !entry.is_empty()).chain(ours);
        let entries = entries.filter(|entry| !named.iter().any(|choice| hides(entry, choice)));
        command.env(name, Vec::from_iter(entries).join(","));
    }
}

/// Whether this entry of `NO_PROXY` would keep some client's calls to `choice` from us.
fn hides(entry: &str, choice: &Choice) -> bool {
    let domain = entry.trim().trim_start_matches(['*', '.']);
    entry.trim() == "*"
        || Choice::parse(domain).is_ok_and(|exempt| {
            let is_above = format!(".{}", choice.name).ends_with(&format!(".{}", exempt.name));
            is_above || choice.covers_name(&exempt.name)
        })
}
