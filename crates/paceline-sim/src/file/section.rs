//! Takes typed, bounded values out of one table of a scenario file.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;

use paceline_core::{Rate, parse_duration};
use toml::{Spanned, Value};

/// From one timer tick to an hour, past which the clock's rounding would show.
const SECONDS: RangeInclusive<f64> = 0.001..=3600.0;
/// From one a day to more than any client sends.
const RATES: RangeInclusive<f64> = 1.0 / 86_400.0..=100_000.0;
/// How alike two words must be for one to be offered as the other's spelling.
const LIKENESS: f64 = 0.8;
/// The most of a line that a message quotes.
const LONGEST_QUOTE: usize = 60;

pub(super) type Table = BTreeMap<Spanned<String>, Value>;
type Taken<T> = Result<Option<T>, FileError>;

/// A mistake in a scenario file: its line, its key and the likely fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError(pub(super) String);

impl FileError {
    pub(super) fn at(text: &str, offset: usize, problem: impl Display) -> Self {
        let index = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        let line = text.lines().nth(index).unwrap_or_default().trim();
        let quote: String = line.chars().take(LONGEST_QUOTE).collect();
        Self(format!("line {} (`{quote}`): {problem}", index + 1))
    }
}

impl Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for FileError {}

pub(super) struct Section<'a> {
    pub text: &'a str,
    pub name: &'static str,
    pub table: &'a Table,
}

impl Section<'_> {
    pub fn error(&self, key: &str, problem: impl Display) -> FileError {
        let problem = format!("{}.{key}: {problem}", self.name);
        match self.table.get_key_value(key) {
            Some((key, _)) => FileError::at(self.text, key.span().start, problem),
            None => FileError(problem),
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// Refuses `key`, if it is there, unless it is allowed.
    pub fn require(&self, key: &str, is_allowed: bool, problem: &str) -> Result<(), FileError> {
        if is_allowed || !self.has(key) { Ok(()) } else { Err(self.error(key, problem)) }
    }

    pub fn allow_only(&self, keys: &str) -> Result<(), FileError> {
        let known: Vec<&str> = keys.split_whitespace().collect();
        let mut used = self.table.keys().map(|key| key.get_ref().as_str());
        match used.find(|key| !known.contains(key)) {
            Some(key) => Err(self.error(key, format!("no such key; {}", suggest(key, &known)))),
            None => Ok(()),
        }
    }

    pub fn take<T>(&self, key: &str, read: impl Fn(&Value) -> Result<T, String>) -> Taken<T> {
        self.table.get(key).map(read).transpose().map_err(|problem| self.error(key, problem))
    }

    pub fn count(&self, key: &str, most: u32) -> Taken<u32> {
        self.take(key, |value| {
            let count = plain(value).parse().ok().filter(|count| (1..=most).contains(count));
            count.ok_or_else(|| format!("write a whole number from 1 to {most}"))
        })
    }

    pub fn share(&self, key: &str) -> Taken<f64> {
        self.take(key, |value| {
            let share = plain(value).parse().ok().filter(|share| (0.0..1.0).contains(share));
            share.ok_or_else(|| "write a share from 0 to below 1, such as 0.1 for 10%".into())
        })
    }

    pub fn flag(&self, key: &str) -> Taken<bool> {
        self.take(key, |value| plain(value).parse().map_err(|_| "write true or false".into()))
    }

    pub fn seconds(&self, key: &str) -> Taken<f64> {
        self.take(key, |value| seconds(&plain(value)))
    }

    pub fn rate(&self, key: &str) -> Taken<Rate> {
        self.take(key, |value| {
            let rate = plain(value).parse::<Rate>().map_err(|error| error.problem().to_owned())?;
            if RATES.contains(&rate.as_per_second()) {
                Ok(rate)
            } else {
                Err("write a rate from 1/day to 100000/s".into())
            }
        })
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Taken<T> {
        self.take(key, |value| {
            let (word, names) = (plain(value), Vec::from_iter(choices.iter().map(|pair| pair.0)));
            let found = choices.iter().find(|(name, _)| *name == word);
            found.map(|pair| pair.1).ok_or_else(|| suggest(&word, &names))
        })
    }
}

/// A value as it would be typed on a command line.
pub(super) fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

pub(super) fn seconds(text: &str) -> Result<f64, String> {
    let seconds = parse_duration(text).map_err(|error| error.problem().to_owned())?.as_secs_f64();
    if SECONDS.contains(&seconds) { Ok(seconds) } else { Err("write a time from 1ms to 1h".into()) }
}

/// Offers the likeliest of `known` for a mistyped word, or else all of them.
pub fn suggest(word: &str, known: &[&str]) -> String {
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&word.to_lowercase(), name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= LIKENESS => format!("did you mean `{name}`?"),
        _ => format!("choose from {}", known.join(", ")),
    }
}
