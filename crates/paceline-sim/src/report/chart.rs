//! Load over time as SVG. Every colour reads on both light and dark backgrounds.

use super::{Report, Row, Step, round_up, time};

const INK: &str = "#768390";
const ACCEPTED: &str = "#3d8bdb";
const REFUSED: &str = "#ee7733";
const FAILED: &str = "#b066c9";
const QUOTA: &str = "#1fa463";
const IN_TIME: &str = "#d4a000";

/// One panel, and the plot within it, in pixels.
const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 240.0;
const LEFT: f64 = 46.0;
const RIGHT: f64 = 424.0;
const TOP: f64 = 34.0;
const BOTTOM: f64 = 208.0;
const LEGEND_HEIGHT: f64 = 30.0;
const COLUMNS: usize = 2;
/// About this many labels on an axis.
const TICKS: f64 = 6.0;
/// The load axis ends at this many quotas, so that one spike cannot flatten the rest.
const TALLEST: f64 = 8.0;

/// The axes that all panels share.
struct Axes {
    step: f64,
    seconds: f64,
    rate: f64,
}

impl Axes {
    fn x(&self, seconds: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * (seconds / self.seconds).min(1.0)
    }

    fn y(&self, rate: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * (rate / self.rate).min(1.0)
    }

    /// A path that holds each rate from its time until the next.
    fn stairs(&self, steps: impl Iterator<Item = (f64, f64)>) -> String {
        let stair = |(at, rate)| format!("H{:.1}V{:.1}", self.x(at), self.y(rate));
        format!("M{LEFT} {BOTTOM}{}H{RIGHT}", steps.map(stair).collect::<String>())
    }

    fn series(&self, row: &Row, rate: impl Fn(&Step) -> f64) -> String {
        self.stairs(
            row.load.iter().enumerate().map(|(at, step)| (at as f64 * self.step, rate(step))),
        )
    }

    fn grid(&self) -> String {
        let ticks = |end: f64| {
            let gap = round_up(end / TICKS);
            (0..=(end / gap) as u32).map(move |index| (f64::from(index) * gap * 1e6).round() / 1e6)
        };
        let rates = ticks(self.rate).map(|rate| {
            let (x, y) = (LEFT - 6.0, self.y(rate));
            format!(
                r#"<path d="M{LEFT} {y:.1}H{RIGHT}" stroke="{INK}" opacity=".25"/><text x="{x}" y="{y:.1}" dy="4" text-anchor="end">{rate}</text>"#
            )
        });
        let times = ticks(self.seconds).map(|at| {
            let (x, y) = (self.x(at), BOTTOM + 16.0);
            format!(r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{at}s</text>"#)
        });
        rates.chain(times).collect()
    }
}

impl Report {
    /// One image with a panel for each strategy, on shared axes.
    pub fn svg(&self) -> String {
        let height = LEGEND_HEIGHT + HEIGHT * self.rows.len().div_ceil(COLUMNS) as f64;
        let panels = self.panels().into_iter().enumerate().map(|(index, panel)| {
            let (x, y) = ((index % COLUMNS) as f64 * WIDTH, (index / COLUMNS) as f64 * HEIGHT);
            format!("<g transform=\"translate({x} {})\">{panel}</g>\n", y + LEGEND_HEIGHT)
        });
        let body = self.legend() + &panels.collect::<String>();
        image(WIDTH * COLUMNS as f64, height, "Load over time under each strategy", &body)
    }

    /// The legend, and an image for each strategy, for a page to lay out.
    pub(super) fn figures(&self) -> (String, String) {
        let figure = |(row, panel): (&Row, String)| image(WIDTH, HEIGHT, row.strategy, &panel);
        let legend = image(WIDTH * COLUMNS as f64, LEGEND_HEIGHT, "Legend", &self.legend());
        (legend, self.rows.iter().zip(self.panels()).map(figure).collect())
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.rows.iter().flat_map(|row| &row.load)
    }

    fn panels(&self) -> Vec<String> {
        let steps = self.rows.first().map_or(1, |row| row.load.len());
        let quota = self.quota.iter().map(|step| step.1).fold(0.0, f64::max);
        let peak = |rate: fn(&Step) -> f64| self.steps().map(rate).fold(quota, f64::max);
        let tallest = if quota > 0.0 { quota * TALLEST } else { f64::INFINITY };
        let rate = peak(Step::offered).min(tallest.max(peak(|step| step.accepted)));
        let rate = rate.max(1.0 / self.step) * 1.05;
        let axes = Axes { step: self.step, seconds: steps as f64 * self.step, rate };
        self.rows.iter().map(|row| self.panel(row, &axes)).collect()
    }

    fn panel(&self, row: &Row, axes: &Axes) -> String {
        let lost = if row.lost > 0 { format!("{} lost, ", row.lost) } else { String::new() };
        let beyond = if row.seconds > axes.seconds { " →" } else { "" };
        let mut panel = format!(
            r#"<text x="{LEFT}" y="22" font-size="15" font-weight="700">{}</text><text x="{RIGHT}" y="22" text-anchor="end">{lost}{} refused, ends at {}{beyond}</text>{}"#,
            row.strategy,
            row.refused,
            time(row.seconds),
            axes.grid()
        );
        // Each area covers the foot of the one before, which stacks them.
        for (colour, path) in [
            (REFUSED, axes.series(row, Step::offered)),
            (FAILED, axes.series(row, |step| step.accepted + step.failed)),
            (ACCEPTED, axes.series(row, |step| step.accepted)),
        ] {
            panel += &format!(
                r#"<path d="{path}V{BOTTOM}Z" fill="{colour}" shape-rendering="crispEdges"/>"#
            );
        }
        if self.has_timeout {
            let path = axes.series(row, |step| step.in_time);
            panel +=
                &format!(r#"<path d="{path}" fill="none" stroke="{IN_TIME}" stroke-width="2"/>"#);
        }
        if !self.quota.is_empty() {
            let path = axes.stairs(self.quota.iter().copied());
            panel += &format!(
                r#"<path d="{path}" fill="none" stroke="{QUOTA}" stroke-width="2" stroke-dasharray="6 3"/>"#
            );
        }
        panel
    }

    fn legend(&self) -> String {
        let entries = [
            ("accepted", ACCEPTED, 12, true),
            ("refused", REFUSED, 12, true),
            ("failed", FAILED, 12, self.steps().any(|step| step.failed > 0.0)),
            ("quota", QUOTA, 2, !self.quota.is_empty()),
            ("answered in time", IN_TIME, 2, self.has_timeout),
        ];
        let shown = entries.into_iter().filter(|entry| entry.3).enumerate();
        let keys = shown.map(|(index, (label, colour, thickness, _))| {
            let x = 236 + index * 96;
            format!(
                r#"<path d="M{x} 14h16" stroke="{colour}" stroke-width="{thickness}"/><text x="{x}" dx="21" y="18">{label}</text>"#
            )
        });
        let keys: String = keys.collect();
        format!("<text x=\"{LEFT}\" y=\"18\">Requests offered a second:</text>{keys}\n")
    }
}

fn image(width: f64, height: f64, label: &str, body: &str) -> String {
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" \
         width=\"{width}\" height=\"{height}\" role=\"img\" aria-label=\"{label}\" \
         font-family=\"system-ui,sans-serif\" font-size=\"12\" fill=\"{INK}\">\n{body}</svg>\n"
    )
}
