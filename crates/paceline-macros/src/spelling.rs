//! Guesses which option an unknown name was meant to be.

/// What other retry libraries call our settings.
const SYNONYMS: [(&str, &[&str]); 6] = [
    ("max_attempts", &["attempts", "tries", "max_tries", "retries", "max_retries", "max_times"]),
    ("base", &["delay", "min_delay", "initial", "wait"]),
    ("cap", &["max_delay", "max_backoff"]),
    ("schedule", &["backoff", "strategy"]),
    ("attempt_timeout", &["timeout"]),
    ("when", &["retry_if", "on", "condition"]),
];
/// No option's name is nearly this long, and the search grows with the square of the length.
const LONGEST_NAME: usize = 32;

/// A synonym of `name`, or a known name that is one slip of the hand away.
pub fn likely_meant(name: &str, is_known: impl Fn(&str) -> bool) -> Option<String> {
    if let Some((ours, _)) = SYNONYMS.iter().find(|(_, theirs)| theirs.contains(&name)) {
        return Some((*ours).to_owned());
    }
    if !name.is_ascii() || name.len() > LONGEST_NAME {
        return None;
    }
    let name = name.to_ascii_lowercase();
    (0..=name.len()).flat_map(|at| edits(name.split_at(at))).find(|guess| is_known(guess))
}

/// Each way to insert, replace, drop or swap a letter between `head` and `tail`.
fn edits((head, tail): (&str, &str)) -> Vec<String> {
    let rest = tail.get(1..).unwrap_or_default();
    let mut edits = vec![format!("{head}{rest}")];
    for letter in ('a'..='z').chain(['_']) {
        edits.extend([format!("{head}{letter}{tail}"), format!("{head}{letter}{rest}")]);
    }
    if tail.len() >= 2 {
        edits.push(format!("{head}{}{}{}", &tail[1..2], &tail[..1], &tail[2..]));
    }
    edits
}
