//! The report as one self-contained HTML page.

use html_escape::encode_text;

use super::{Report, time};

const STYLE: &str = "
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 1340px; margin: 2rem auto; padding: 0 1rem }
h1 { margin: 0; overflow-wrap: anywhere }
p { max-width: 46rem; opacity: .75 }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .25rem .9rem; text-align: right; border-bottom: 1px solid #8884 }
tr > :first-child { text-align: left }
.paceline { font-weight: 700; background: #3d8bdb22 }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)) }
.charts svg { width: 100%; height: auto }
";

impl Report {
    /// A page with the table and the charts, which loads nothing else.
    pub fn html(&self) -> String {
        let table = self.cells().into_iter().enumerate().map(|(index, row)| {
            let tag = if index == 0 { "th" } else { "td" };
            let cells: String = row.iter().map(|cell| format!("<{tag}>{cell}</{tag}>")).collect();
            format!("<tr class=\"{}\">{cells}</tr>\n", row[0])
        });
        let (name, table) = (encode_text(&self.scenario), table.collect::<String>());
        let (summary, step, (legend, charts)) = (self.summary(), time(self.step), self.figures());
        format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{name} - paceline sim</title>
<style>{STYLE}</style>
<h1>{name}</h1>
<p>{summary}. Waste is the time beyond the ideal as a share of it, plus refusals as a share of calls.
A strategy that lost calls has no figure for it.</p>
<div class="scrolls"><table>
{table}</table></div>
<h2>Load over time</h2>
<p>The height of each stack is the load offered, in steps of {step}. All charts share their axes.
Very tall spikes are cut off, and an arrow marks a job that runs past the edge.</p>
<div class="scrolls">{legend}</div>
<div class="charts">
{charts}</div>
</html>
"#
        )
    }
}
