//! A status as lines for a terminal.

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use super::source::Report;
use crate::admin::status::on_its_own;
use crate::admin::summary::{Figures, Row, Summary, percent};

const HEADINGS: [&str; 8] =
    ["UPSTREAM", "CLIENTS", "BACKOFF", "RETRIES", "SENT/S", "ALLOWED/S", "QUEUED", "BREAKERS"];
/// Any name in a config fits, and one from elsewhere cannot stretch the table.
const WIDEST_NAME: usize = 64;
const UNKNOWN: &str = "-";

pub fn lines(report: &Report) -> Vec<String> {
    match report {
        Report::Fleet { fleet, summary } if summary.total.clients + summary.total.gateways == 0 => {
            vec![format!("The fleet `{fleet}` has no live members. Name another with --fleet.")]
        }
        Report::Fleet { fleet, summary } => overview(&format!("Fleet `{fleet}`"), summary),
        Report::Process(status) => {
            let upstreams = status.upstreams.iter().map(|it| it.figures.clone()).collect();
            let fleet = status.fleet.as_ref().map(|name| format!(" of the fleet `{name}`"));
            let title = format!("One process{}", fleet.unwrap_or_default());
            let draining = status.draining.then(|| "This process is shutting down.".to_owned());
            let alone = status.on_its_own_because.as_deref().map(on_its_own);
            let mut lines = Vec::from_iter(draining.iter().chain(&alone).map(|it| printable(it)));
            lines.extend(overview(&title, &Summary { total: status.total, upstreams }));
            lines.extend(["", "In detail:"].map(String::from));
            lines.extend(status.upstreams.iter().map(|it| printable(&format!("  {it}"))));
            lines
        }
    }
}

/// Control characters, and those that break a line or turn its direction.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

fn overview(title: &str, summary: &Summary) -> Vec<String> {
    let mut lines = vec![printable(&format!("{title}: {}", headcount(&summary.total)))];
    let warning = summary.warning().map(|text| format!("WARNING: {}", printable(&text)));
    lines.extend(warning.map(|text| style(text).red().bold().to_string()));
    if summary.upstreams.is_empty() {
        return lines;
    }
    lines.push(String::new());
    lines.extend(align(&summary.upstreams));
    let reasons = Vec::from_iter(summary.upstreams.iter().flat_map(|row| {
        row.waiting.iter().map(|it| printable(&format!("  {}: {}", name(row), it.text)))
    }));
    let heading = if reasons.is_empty() { "Nothing is waiting." } else { "Why calls wait:" };
    lines.extend(["", heading].map(String::from).into_iter().chain(reasons));
    lines
}

fn headcount(&Figures { clients, backing_off, paced, gateways, .. }: &Figures) -> String {
    let calling =
        format!("{}, {backing_off} in backoff, {paced} paced", counted(clients, "client"));
    match (clients, gateways) {
        (0, _) => counted(gateways, "gateway"),
        (_, 0) => calling,
        _ => format!("{calling}; {}", counted(gateways, "gateway")),
    }
}

fn align(rows: &[Row]) -> Vec<String> {
    let rows =
        Vec::from_iter([HEADINGS.map(String::from)].into_iter().chain(rows.iter().map(cells)));
    let widths: [_; HEADINGS.len()] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let line = |row: &[String; HEADINGS.len()]| {
        let padded = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            pad_str(cell, width, if column == 0 { Alignment::Left } else { Alignment::Right }, None)
        });
        Vec::from_iter(padded).join("  ")
    };
    rows.iter().map(line).collect()
}

fn cells(row: &Row) -> [String; HEADINGS.len()] {
    let it = &row.figures;
    let backoff = it.backoff_share.map(|share| format!("{} ({})", it.backing_off, percent(share)));
    [
        Some(name(row)),
        Some(if it.gateways > 0 {
            counted(it.gateways, "gateway")
        } else {
            it.clients.to_string()
        }),
        backoff,
        it.retry_ratio.map(percent),
        Some(rate(it.sends_per_second)),
        it.allowed_per_second.map(rate),
        Some(it.queued.to_string()),
        (it.clients > 0).then(|| format!("{} open", it.open_breakers)),
    ]
    .map(|cell| cell.unwrap_or_else(|| UNKNOWN.to_owned()))
}

fn name(row: &Row) -> String {
    truncate_str(&printable(&row.name), WIDEST_NAME, "...").into_owned()
}

/// With enough places that a rate of a few an hour is not shown as none.
fn rate(per_second: f64) -> String {
    let places = if per_second > 0.0 && per_second < 0.1 { 4 } else { 1 };
    format!("{per_second:.places$}")
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
