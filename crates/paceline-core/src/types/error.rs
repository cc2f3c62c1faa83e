//! A setting that cannot be used.

use std::fmt;

/// A setting whose value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    setting: String,
    problem: String,
}

impl SettingError {
    /// For the crates that build on this one.
    #[doc(hidden)]
    pub fn new(setting: &str, problem: impl Into<String>) -> Self {
        Self { setting: setting.to_owned(), problem: problem.into() }
    }

    /// The name of the setting.
    pub fn setting(&self) -> &str {
        &self.setting
    }

    /// What is wrong, and how to put it right.
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`: {}", self.setting.escape_debug(), self.problem)
    }
}

impl std::error::Error for SettingError {}
