//! Every fuzz target in one binary, so that there is one link. `./run` starts each in turn.

#![no_main]

mod commands;
mod fleet;
mod replies;
mod requests;
mod settings;
mod sources;

use std::sync::LazyLock;
use std::{env, fs, process};

use http::{HeaderMap, HeaderName, HeaderValue};
// The included sources name each other by these paths.
use sources::cli::*;
use sources::macros::*;
use sources::{redis, server};

/// What the included skimmer calls.
mod decode {
    pub fn trimmed(content: &[u8]) -> &[u8] {
        content.trim_ascii_start()
    }
}

struct Target {
    name: &'static str,
    check: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
}

/// The target that `FUZZ_TARGET` names. Without it, the names are printed.
static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let groups =
        [settings::TARGETS, replies::TARGETS, requests::TARGETS, commands::TARGETS, fleet::TARGETS];
    let mut targets = groups.into_iter().flatten();
    let Ok(name) = env::var("FUZZ_TARGET") else {
        targets.for_each(|target| println!("{}", target.name));
        process::exit(0)
    };
    targets.find(|target| target.name == name).expect("FUZZ_TARGET names no target")
});

libfuzzer_sys::fuzz_target!(
    init: {
        for (index, seed) in (CHOSEN.seeds)().into_iter().enumerate() {
            fs::write(format!("corpus/seed-{index}"), seed).expect("./corpus is a directory");
        }
    },
    |input: &[u8]| (CHOSEN.check)(input)
);

fn texts<T: AsRef<[u8]>>(seeds: impl IntoIterator<Item = T>) -> Vec<Vec<u8>> {
    seeds.into_iter().map(|seed| seed.as_ref().to_vec()).collect()
}

/// An input in HTTP's layout, read so loosely that every input is one.
struct Message<'a> {
    first_line: &'a str,
    headers: HeaderMap,
    body: &'a [u8],
}

impl<'a> Message<'a> {
    fn new(input: &'a [u8]) -> Self {
        let (head, body) = split(input, b"\n\n");
        let mut lines = head.split(|&byte| byte == b'\n');
        let first_line = str::from_utf8(lines.next().unwrap_or_default()).unwrap_or_default();
        let headers = lines.map(|line| split(line, b": ")).filter_map(|(name, value)| {
            HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value).ok())
        });
        Self { first_line, headers: headers.collect(), body }
    }
}

fn split<'a>(bytes: &'a [u8], mark: &[u8]) -> (&'a [u8], &'a [u8]) {
    memchr::memmem::find(bytes, mark)
        .map_or((bytes, &[]), |at| (&bytes[..at], &bytes[at + mark.len()..]))
}
