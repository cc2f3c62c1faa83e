//! `paceline status`: what one process or a fleet is doing, and why calls wait.

mod source;
mod table;

use std::io::{ErrorKind, IsTerminal, Write};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use console::Term;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{MissedTickBehavior, timeout};

use crate::config::FleetChoice;
use crate::serve::parse_address;
use source::{Report, Source};

const TICK: Duration = Duration::from_secs(1);
/// A read that takes longer would leave figures on show that are two seconds old.
const LATE: Duration = Duration::from_millis(900);

const GUIDE: &str = "\
The same figures are on the dashboard: open the --admin address in a browser.

Examples:
  paceline status --admin 127.0.0.1:9090
  paceline status --redis redis://redis.internal --watch";

#[derive(clap::Args)]
#[command(
    after_help = GUIDE,
    mut_arg("redis", |it| it.help("The Redis of a fleet to show [env: PACELINE_REDIS]")),
    mut_arg("fleet", |it| it.help("The fleet's name [default: default]"))
)]
pub struct Args {
    /// The address that a proxy or gateway was given as --admin
    #[arg(long, value_name = "ADDR", value_parser = parse_address, conflicts_with_all = ["redis", "fleet"])]
    admin: Option<SocketAddr>,
    #[command(flatten)]
    choice: FleetChoice,
    /// Keep reporting, each second
    #[arg(long)]
    watch: bool,
    /// Print JSON; with --watch, one line each second
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let source = match args.admin {
        Some(address) => Source::Admin(address),
        None => {
            let fleet = args.choice.over(FleetChoice::default()).survey()?;
            let (name, survey) =
                fleet.context("give --admin ADDR for one process, or --redis URL for a fleet")?;
            Source::Fleet { name, survey }
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let written = if args.watch {
        runtime.block_on(watch(&source, args.json))
    } else {
        let report = runtime.block_on(source.read())?;
        print(&if args.json { to_json(&report, true) } else { table::lines(&report).join("\n") })
    };
    match written {
        // A reader such as `head` has had enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

async fn watch(source: &Source, is_json: bool) -> std::io::Result<()> {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let mut read = pin!(source.read());
        let report = loop {
            match timeout(LATE, &mut read).await {
                Ok(report) => break report,
                Err(_) => show(Err(anyhow!("no answer yet")), is_json)?,
            }
        };
        show(report, is_json)?;
    }
}

fn show(report: Result<Report>, is_json: bool) -> std::io::Result<()> {
    let report = report.map_err(|error| table::printable(&format!("{error:#}")));
    let now = Timestamp::now();
    if is_json {
        let mut line = report.map_or_else(|error| json!({ "error": error }), |it| json!(it));
        line["at"] = format!("{now:.3}").into();
        return print(&to_json(&line, false));
    }
    let mut lines = vec![now.strftime("%F %T UTC").to_string()];
    match report {
        Ok(report) => lines.extend(table::lines(&report)),
        Err(error) => lines.push(format!("Trying again: {error}")),
    }
    match std::io::stdout().is_terminal() {
        true => redraw(&lines),
        false => print(&(lines.join("\n") + "\n")),
    }
}

/// Keeps to one screen, since a frame that scrolls would lose its warning.
fn redraw(lines: &[String]) -> std::io::Result<()> {
    let screen = Term::buffered_stdout();
    let (height, width) = screen.size();
    // The last two rows are for the mark of a cut and for the cursor.
    let mut rows_left = usize::from(height).saturating_sub(2);
    screen.move_cursor_to(0, 0)?;
    screen.clear_to_end_of_screen()?;
    for line in lines {
        let rows = console::measure_text_width(line).div_ceil(width.max(1).into()).max(1);
        let Some(left) = rows_left.checked_sub(rows) else {
            screen.write_line("...")?;
            break;
        };
        rows_left = left;
        screen.write_line(line)?;
    }
    screen.flush()
}

/// serde escapes only the first 32 control characters, and a terminal obeys others too.
fn to_json(value: &impl serde::Serialize, is_pretty: bool) -> String {
    let write = if is_pretty { serde_json::to_string_pretty } else { serde_json::to_string };
    let mut text = String::new();
    for character in write(value).expect("every key is a string").chars() {
        match character != '\n' && table::is_unprintable(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

fn print(text: &str) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{text}")
}
