//! `paceline sim`: compares strategies in virtual time.

mod file;
mod named;
mod suites;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use paceline_sim::{Report, Scenario, Strategy};
use serde_json::json;

use self::file::LONGEST_FILE;
use self::named::Named;
use self::suites::Suite;

/// Ends the rare scenario that passes the file's checks and still goes nowhere.
const LONGEST_RUN: Duration = Duration::from_secs(120);
const DEFAULT_SEED: u64 = 1;
const OF_ONE_SCENARIO: [&str; 4] = ["scenario", "strategy", "html", "svg"];

/// Flags of `paceline sim`.
#[derive(clap::Args)]
pub struct Args {
    /// A built-in scenario's name, or a TOML file
    #[arg(default_value = "main")]
    scenario: PathBuf,

    /// List the built-in scenarios
    #[arg(long, conflicts_with_all = OF_ONE_SCENARIO, conflicts_with = "suite")]
    list: bool,

    /// Print a built-in scenario's file, as a start for your own
    #[arg(long, value_name = "NAME", exclusive = true)]
    show: Option<String>,

    /// The same seed gives the same output [default: 1, or 2000 for the quota suite]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Run only this strategy; may be repeated
    #[arg(long, value_name = "NAME", value_parser = strategy_parser())]
    strategy: Vec<Strategy>,

    /// Print the results as JSON
    #[arg(long)]
    json: bool,

    /// Also write a self-contained page with the table and charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Also write the charts as one image
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// Score paceline against its targets over many scenarios
    #[arg(long, conflicts_with_all = OF_ONE_SCENARIO)]
    suite: Option<Suite>,

    /// Scenarios drawn from each family of the quota suite [default: 10]
    #[arg(long, value_name = "K", requires = "suite")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1000))]
    draws: Option<u64>,
}

fn all_strategies() -> Vec<Strategy> {
    [Strategy::Paceline].into_iter().chain(Strategy::RIVALS).collect()
}

fn strategy_parser() -> impl TypedValueParser<Value = Strategy> {
    PossibleValuesParser::new(all_strategies().into_iter().map(Strategy::name)).try_map(|name| {
        all_strategies().into_iter().find(|known| known.name() == name).ok_or("no such strategy")
    })
}

/// Runs what the flags ask for, and prints the result.
pub fn run(args: Args) -> anyhow::Result<()> {
    let output = if args.list {
        list(args.json)
    } else if let Some(name) = &args.show {
        Named::find(name).context("no such scenario; see `paceline sim --list`")?.toml.to_owned()
    } else if let Some(suite) = args.suite {
        suites::run(suite, &args)?
    } else {
        compare(&args)?
    };
    match std::io::stdout().write_all(output.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

fn list(as_json: bool) -> String {
    let all = Named::ALL.iter();
    if as_json {
        let entries = all.map(|it| json!({ "name": it.name, "description": it.description() }));
        format!("{:#}\n", serde_json::Value::from_iter(entries))
    } else {
        all.map(|named| format!("{:<15}{}\n", named.name, named.description())).collect()
    }
}

fn compare(args: &Args) -> anyhow::Result<String> {
    let name = args.scenario.display().to_string();
    let scenario = load(&args.scenario).with_context(|| name.clone())?;
    for path in args.html.iter().chain(&args.svg).filter_map(|path| path.canonicalize().ok()) {
        let is_input = args.scenario.canonicalize().is_ok_and(|input| input == path);
        ensure!(!is_input, "{name} is the scenario; write the charts to another file");
    }
    let strategies =
        if args.strategy.is_empty() { all_strategies() } else { args.strategy.clone() };
    let seed = args.seed.unwrap_or(DEFAULT_SEED);
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(Report::new(&name, &scenario, &strategies, seed)));
    let report = receiver
        .recv_timeout(LONGEST_RUN)
        .context("the simulation did not finish; make fewer calls, or choose one --strategy")??;

    for (path, render) in [(&args.html, Report::html as fn(_) -> _), (&args.svg, Report::svg)] {
        let Some(path) = path else { continue };
        fs::write(path, render(&report))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(if args.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        let name = report.scenario.replace(char::is_control, " ");
        format!("{name}: {}\n\n{}", report.summary(), table(&report.cells(), 1))
    })
}

fn load(path: &Path) -> anyhow::Result<Scenario> {
    if let Some(named) = path.to_str().and_then(Named::find) {
        return file::parse(named.toml);
    }
    let file = File::open(path)
        .context("not a built-in scenario (see `paceline sim --list`) or a readable file")?;
    let mut bytes = Vec::new();
    file.take(LONGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= LONGEST_FILE, "a scenario has at most {LONGEST_FILE} bytes");
    file::parse(&encoding_rs::UTF_8.decode(&bytes).0)
}

/// Lines up cells in columns: the first `labels` to the left, and the rest to the right.
fn table(rows: &[Vec<String>], labels: usize) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let pad = |(column, cell): (usize, &String)| {
        let width = width(column);
        if column < labels { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
    };
    let line = |row: &Vec<String>| Vec::from_iter(row.iter().enumerate().map(pad)).join("  ");
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}
