//! What the command reads: curl's output, config and scenario files, paths and URLs.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use clap::Parser;
use http::{Method, Request};

use crate::config::Source;
use crate::config::gateway::Gated;
use crate::config::proxy::Proxied;
use crate::forward::Upstream;
use crate::routing::{Asked, Pattern, Selector};
use crate::{Target, explain, replies, sim, texts};

pub const TARGETS: &[Target] = &[
    Target { name: "explain", check: curl_output, seeds: curl_seeds },
    Target { name: "config", check: config, seeds: || texts(CONFIGS) },
    Target { name: "scenario", check: scenario, seeds: scenarios },
    Target { name: "routes", check: routes, seeds: || texts(ROUTES) },
];

const CONFIGS: [&str; 2] = [
    include_str!("../../crates/paceline-cli/paceline.example.toml"),
    include_str!("../../crates/paceline-cli/gateway.example.toml"),
];

const ROUTES: [&str; 3] = [
    "https://api.example.com/v1?version=1\n/files/*/parts/**\n/files/a%20b/parts/1?x=1",
    "http://[::1]:80/base/\n/search\nhttp://other.example/a/%2e%2e/search;x",
    "http://bücher.example\n/\n//a\\..%2f",
];

fn curl_seeds() -> Vec<Vec<u8>> {
    let starts = [&b"HTTP/2 "[..], b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 "].into_iter().cycle();
    texts(starts.zip(replies::cases()).map(|(start, case)| [start, &case].concat()))
}

fn curl_output(input: &[u8]) {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: explain::Args,
    }
    static ARGS: LazyLock<[explain::Args; 2]> = LazyLock::new(|| {
        ["--provider=openai", "--json"]
            .map(|flag| Command::parse_from(["explain", "--now=2027-01-02T12:00:00Z", flag]).args)
    });
    let [words, json] = ARGS.each_ref().map(|args| explain::report(args, input.to_vec()));
    assert_eq!(words.is_ok(), json.is_ok());
}

fn config(input: &[u8]) {
    let path = Path::new("input.toml");
    fs::write(path, input).unwrap();
    let source = Source::read(path).unwrap();
    let (proxy, gateway) = (source.parse::<Proxied>(), source.parse::<Gated>());
    let is_usable = [
        proxy.is_ok_and(|config| config.require_upstream().is_ok()),
        gateway.is_ok_and(|config| config.require_upstream().is_ok()),
    ];
    assert_ne!(is_usable, [true; 2], "a file is for one side");
}

fn scenarios() -> Vec<Vec<u8>> {
    let files = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/paceline-cli/scenarios");
    texts(fs::read_dir(files).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap()))
}

fn scenario(input: &[u8]) {
    if let Ok(scenario) = sim::file::parse(&String::from_utf8_lossy(input)) {
        scenario.policy.validate().unwrap();
    }
}

/// The lines are an upstream's URL, a rule's path and a request's target. No target leaves the
/// upstream, and what surely is a rule's may be.
fn routes(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let [url, pattern, target] = [(); 3].map(|()| lines.next().unwrap_or_default());
    _ = (crate::serve::parse_address(url), crate::config::gateway::parse_network(url));
    let Ok(mut request) = Request::get(target).body(()) else { return };
    if let Ok(path) = Pattern::parse(pattern) {
        let rule = Selector { methods: Vec::new(), path };
        let asked = Asked::new(&Method::GET, request.uri().path());
        assert!(asked.may_be(&rule) || !asked.surely_is(&rule));
    }
    let Ok(upstream) = Upstream::parse(url) else { return };
    assert_eq!(Upstream::parse(&upstream.to_string()).unwrap().origin(), upstream.origin());
    if upstream.address(&mut request, 0).is_ok() {
        assert_eq!(request.uri().authority(), upstream.origin().authority());
    }
}
