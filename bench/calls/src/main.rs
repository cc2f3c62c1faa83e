//! The cost of a successful call through paceline beside its peers, and the cost of waiting.
//!
//! `bench/run calls [FILTER]` times the rows whose names hold FILTER.
//! `bench/run calls ROW paceline|peers|bare COUNT` makes COUNT calls untimed, for a profiler.

mod closures;
mod features;
mod peers;
mod reqwest_rows;
mod row;
mod tower_rows;
mod waiting;

use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let rows = [closures::rows, features::rows, tower_rows::rows, reqwest_rows::rows];
    let mut rows: Vec<_> = rows.into_iter().flat_map(|rows| rows()).collect();
    match arguments.as_slice() {
        [] | [_] => {
            let filter = arguments.first().map_or("", String::as_str);
            rows.retain(|row| row.name.contains(filter));
            row::print_table(&rows);
            if "waiting".contains(filter) {
                waiting::print_tables();
            }
        }
        [name, side, count] => {
            let work = rows.iter().find(|row| row.name == *name).and_then(|row| row.side(side));
            let Some((work, count)) = work.zip(count.parse().ok()) else { return usage() };
            work(count);
        }
        _ => return usage(),
    }
    ExitCode::SUCCESS
}

fn usage() -> ExitCode {
    eprintln!("usage: bench/run calls [FILTER | ROW paceline|peers|bare COUNT]");
    ExitCode::from(2)
}
