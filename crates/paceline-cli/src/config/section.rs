//! Takes values out of one table of a file. Its errors never quote a value, which may be a secret.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use bytesize::ByteSize;
use paceline::Settings;
use toml::de::{DeTable, DeValue};

use super::variables;
use crate::usage::redact;

/// Longer than any key, and as long as a name in a log or a label should be.
const LONGEST_NAME: usize = 32;
/// How alike two words must be for one to be offered as the other's spelling.
const LIKENESS: f64 = 0.8;

pub struct Section<'a> {
    text: &'a str,
    /// Its dotted name and a dot; empty for the top of the file.
    path: String,
    /// Where it begins in `text`.
    offset: usize,
    table: &'a DeTable<'a>,
    expands_variables: bool,
}

/// `heading` is the example given for a line that is neither a key nor a heading.
pub fn parse<'a>(text: &'a str, heading: &str) -> Result<DeTable<'a>> {
    DeTable::parse(text).map(toml::Spanned::into_inner).map_err(|error| {
        let number = line_number(text, error.span().map_or(0, |span| span.start));
        let line = text.lines().nth(number - 1).unwrap_or_default();
        let either = format!("write key = \"text\", or a heading such as {heading}");
        let (key, hint) = match line.split_once(['=', ':']) {
            _ if error.message().contains("duplicate") => (line.split('=').next(), "keep only one"),
            Some((key, _)) if !line.is_ascii() => {
                (Some(key), "retype the line, which may hold a curly quote or a no-break space")
            }
            Some((key, _)) => (Some(key), "write key = \"text\", with straight quotes"),
            None => (None, either.as_str()),
        };
        let key = key.map(str::trim).filter(|key| is_word(key));
        let key = key.map(|key| format!("{key}: ")).unwrap_or_default();
        anyhow!("line {number}: {key}{}; {hint}", error.message())
    })
}

impl<'a> Section<'a> {
    pub fn top(text: &'a str, table: &'a DeTable<'a>) -> Self {
        Self { text, path: String::new(), offset: 0, table, expands_variables: true }
    }

    /// Leaves `${NAME}` as it is written, here and in the tables below.
    pub fn without_variables(self) -> Self {
        Self { expands_variables: false, ..self }
    }

    pub fn error(&self, key: &str, problem: impl Display) -> Error {
        self.error_shown_as(key, key, problem)
    }

    fn error_shown_as(&self, key: &str, shown: &str, problem: impl Display) -> Error {
        let offset = self.table.get_key_value(key).map_or(self.offset, |(key, _)| key.span().start);
        anyhow!("line {}: {}{shown}: {problem}", line_number(self.text, offset), self.path)
    }

    /// Refuses a key that is not `known`. One that is `misplaced` belongs under `home`.
    pub fn allow_only(&self, known: &[&str], misplaced: &[&str], home: &str) -> Result<()> {
        let Some(key) = self.keys().into_iter().find(|key| !known.contains(key)) else {
            return Ok(());
        };
        let fix =
            if misplaced.contains(&key) { format!("move it {home}") } else { suggest(key, known) };
        let shown = if is_word(key) { key } else { "..." };
        Err(self.error_shown_as(key, shown, format!("no such key here; {fix}")))
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// Refuses `key`, if it is there, unless it is allowed.
    pub fn require(&self, key: &str, is_allowed: bool, problem: &str) -> Result<()> {
        if is_allowed || !self.has(key) { Ok(()) } else { Err(self.error(key, problem)) }
    }

    /// In the file's order.
    pub fn keys(&self) -> Vec<&'a str> {
        let mut keys: Vec<_> = self.table.keys().collect();
        keys.sort_by_key(|key| key.span().start);
        keys.into_iter().map(|key| key.get_ref().as_ref()).collect()
    }

    pub fn table(&self, key: &str) -> Result<Option<Self>> {
        let Some((name, value)) = self.table.get_key_value(key) else { return Ok(None) };
        let (path, offset) = (format!("{}{key}.", self.path), name.span().start);
        match value.get_ref() {
            DeValue::Table(table) => Ok(Some(Self { path, offset, table, ..*self })),
            _ => Err(self.error(key, format!("write it as a heading, [{}{key}]", self.path))),
        }
    }

    pub fn table_or_empty(&self, key: &str) -> Result<Self> {
        static EMPTY: LazyLock<DeTable> = LazyLock::new(DeTable::new);
        let empty = || Self { path: format!("{}{key}.", self.path), table: &EMPTY, ..*self };
        Ok(self.table(key)?.unwrap_or_else(empty))
    }

    /// The tables `[key.NAME]`, in the file's order.
    pub fn named(&self, key: &str) -> Result<Vec<(&'a str, Self)>> {
        let misshapen = || {
            self.error(key, format!("give each a heading with a name, [{}{key}.NAME]", self.path))
        };
        let Some(all) = self.table(key).map_err(|_| misshapen())? else { return Ok(Vec::new()) };
        let read = |name: &'a str| {
            let is_fit = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
            if name.is_empty() || name.len() > LONGEST_NAME || !name.chars().all(is_fit) {
                let fix = format!("write a name of up to {LONGEST_NAME} letters, digits, - and _");
                return Err(all.error_shown_as(name, "...", fix));
            }
            Ok((name, all.table(name).ok().flatten().ok_or_else(misshapen)?))
        };
        all.keys().into_iter().map(read).collect()
    }

    /// Reads a value as it would be typed on a command line.
    pub fn take<T, E: Display>(
        &self,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        self.table.get(key).map(|value| self.read(key, value.get_ref(), read)).transpose()
    }

    /// Reads a list, or a single value as a list of one.
    pub fn list<T, E: Display>(
        &self,
        key: &str,
        read: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        match self.table.get(key).map(|value| value.get_ref()) {
            Some(DeValue::Array(items)) if items.is_empty() => {
                Err(self.error(key, "the list is empty; fill it or leave the key out"))
            }
            Some(DeValue::Array(items)) => {
                items.iter().map(|item| self.read(key, item.get_ref(), &read)).collect()
            }
            _ => Ok(Vec::from_iter(self.take(key, read)?)),
        }
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.take(key, |text| text.parse().map_err(|_| "write true or false"))
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.take(key, |word| {
            let found = choices.iter().find(|(name, _)| *name == word).map(|pair| pair.1);
            found.ok_or_else(|| suggest(word, &Vec::from_iter(choices.iter().map(|pair| pair.0))))
        })
    }

    pub fn number<T>(&self, key: &str, least: T, most: T) -> Result<Option<T>>
    where
        T: Copy + Display + FromStr + PartialOrd,
    {
        self.take(key, |text| {
            let number = text.parse().ok().filter(|number| (least..=most).contains(number));
            number.ok_or_else(|| format!("write a whole number from {least} to {most}"))
        })
    }

    pub fn size(&self, key: &str, least: ByteSize, most: ByteSize) -> Result<Option<usize>> {
        self.take(key, |text| {
            let size = text.parse().ok().filter(|size| (least..=most).contains(size));
            let bytes = size.and_then(|size: ByteSize| usize::try_from(size.0).ok());
            bytes.ok_or_else(|| format!("write a size from {least} to {most}, such as \"64KiB\""))
        })
    }

    pub fn time(&self, key: &str, least: Duration, most: Duration) -> Result<Option<Duration>> {
        self.take(key, |text| match paceline::parse_duration(text) {
            Ok(time) if (least..=most).contains(&time) => Ok(time),
            Ok(_) => Err(format!("write a time from {least:?} to {}h", most.as_secs() / 3600)),
            Err(error) => Err(error.problem().to_owned()),
        })
    }

    /// Sets those of `names` that the table has.
    pub fn fill(&self, settings: &mut Settings, names: &[&str]) -> Result<()> {
        for name in names {
            self.take(name, |text| settings.set(name, text).map_err(|e| e.problem().to_owned()))?;
        }
        settings.validate().map_err(|error| self.error(error.setting(), error.problem()))
    }

    fn read<T, E: Display>(
        &self,
        key: &str,
        value: &DeValue,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        let text = match value {
            DeValue::String(text) if !self.expands_variables => text.trim().to_owned(),
            DeValue::String(text) => {
                let text = variables::expand(text, |name| std::env::var(name).ok());
                text.map_err(|problem| self.error(key, problem))?.trim().to_owned()
            }
            DeValue::Integer(number) => number.to_string(),
            DeValue::Float(number) => number.to_string(),
            DeValue::Boolean(flag) => flag.to_string(),
            _ => return Err(self.error(key, "write one value: text in quotes, or a number")),
        };
        read(&text).map_err(|problem| {
            let problem = problem.to_string().replace(&format!("{text:?}"), "the value");
            self.error(key, redact(&problem, &text))
        })
    }
}

/// Offers the likeliest of `known` for a mistyped word, or else all of them.
fn suggest(word: &str, known: &[&str]) -> String {
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&word.to_lowercase(), name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= LIKENESS => format!("did you mean `{name}`?"),
        _ => format!("choose from {}", known.join(", ")),
    }
}

fn line_number(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Whether this looks like a mistyped key, and not like a pasted credential.
fn is_word(text: &str) -> bool {
    let is_fit = |c: char| c.is_ascii_alphabetic() || matches!(c, '_' | '-');
    (1..=LONGEST_NAME / 4 * 3).contains(&text.len()) && text.chars().all(is_fit)
}
