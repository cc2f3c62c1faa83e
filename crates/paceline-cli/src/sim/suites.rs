//! `paceline sim --suite`: paceline's figures beside its targets.

use anyhow::ensure;
use paceline_sim::{Family, Hints, Score, Target, Trial, failures};
use serde_json::json;

use super::{Args, DEFAULT_SEED, table};

/// The controller's constants were fitted on other seeds.
const HELD_OUT_SEED: u64 = 2000;
const DEFAULT_DRAWS: u64 = 10;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Suite {
    /// Random quotas of every kind, against the best rival
    Quotas,
    /// Outages, overload and failing calls, under both profiles
    Failures,
}

pub fn run(suite: Suite, args: &Args) -> anyhow::Result<String> {
    match suite {
        Suite::Quotas => quotas(args),
        Suite::Failures => failures(args),
    }
}

fn failures(args: &Args) -> anyhow::Result<String> {
    ensure!(args.draws.is_none(), "--draws goes with `--suite quotas` only");
    let seed = args.seed.unwrap_or(DEFAULT_SEED);
    let results = failures::run(seed).into_iter();
    if args.json {
        let targets = results.map(|row| {
            json!({ "name": row.name, "figure": row.figure, "target": row.target, "met": row.is_met })
        });
        return Ok(format!("{:#}\n", json!({ "seed": seed, "targets": Vec::from_iter(targets) })));
    }
    let mut rows = vec![words("scenario figure target met")];
    rows.extend(
        results.map(|row| vec![row.name, row.figure, row.target, yes_or_no(row.is_met).into()]),
    );
    Ok(table(&rows, 4))
}

fn quotas(args: &Args) -> anyhow::Result<String> {
    let (seed, draws) = (args.seed.unwrap_or(HELD_OUT_SEED), args.draws.unwrap_or(DEFAULT_DRAWS));
    let seeds: Vec<u64> = (0..draws).map(|draw| seed.wrapping_add(draw)).collect();
    let trials = Trial::run_all(Family::ALL, &seeds)?;
    let by_hints = |family| Hints::NAMED.map(|(hints, _)| Score::of(&trials, family, hints));
    let families: Vec<Score> = Family::ALL.iter().flat_map(|it| by_hints(it.name)).collect();
    let (overall, levels) = (Score::of(&trials, "all", "all"), by_hints("all"));
    if args.json {
        let targets = overall.against_targets().into_iter().map(|(name, figure, target)| {
            let met = figure.map(|figure| target.is_met_by(figure));
            json!({ "name": name, "figure": figure, "target": target, "met": met })
        });
        let report = json!({
            "seed": seed, "draws": draws, "targets": Vec::from_iter(targets), "overall": overall,
            "hints": levels, "families": families, "trials": trials,
        });
        return Ok(format!("{report:#}\n"));
    }
    Ok(format!(
        "{} scenarios from seed {seed}. Means of waste and ratio are geometric.\n\n{}\n{}\n\
         An informed line is alone on its quota and has exact quota headers.\n",
        trials.len(),
        family_table(&families),
        target_table(&overall, &levels),
    ))
}

fn family_table(scores: &[Score]) -> String {
    let mut rows = vec![words("family hints lost waste ratio worst fairness")];
    rows.extend(scores.iter().map(|score| {
        let mut row = vec![score.family.into(), score.hints.into(), score.lost.to_string()];
        let figures = [score.mean_waste, score.mean_ratio, score.worst_ratio, score.least_fairness];
        row.extend(figures.map(|figure| figure.map_or("-".into(), |it| format!("{it:.3}"))));
        row
    }));
    table(&rows, 2)
}

fn target_table(overall: &Score, levels: &[Score]) -> String {
    let mut rows = vec![words("figure target met all")];
    for (name, figure, target) in overall.against_targets() {
        let bound = match target {
            Target::AtMost(most) => format!("<= {most}"),
            Target::AtLeast(least) => format!(">= {least}"),
        };
        let met = figure.map_or("-", |figure| yes_or_no(target.is_met_by(figure)));
        rows.push(vec![name, bound, met.into(), number(figure)]);
    }
    for level in levels {
        rows[0].push(level.hints.into());
        for (row, (_, figure, _)) in rows[1..].iter_mut().zip(level.against_targets()) {
            row.push(number(figure));
        }
    }
    table(&rows, 3)
}

fn yes_or_no(is_met: bool) -> &'static str {
    if is_met { "yes" } else { "NO" }
}

fn number(figure: Option<f64>) -> String {
    match figure {
        None => "-".into(),
        Some(whole) if whole.fract() == 0.0 => whole.to_string(),
        Some(figure) => format!("{figure:.3}"),
    }
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}
