//! State that outlives a reload, as long as its settings stay the same.

use anyhow::Result;

#[derive(Clone)]
pub struct Kept<T> {
    pub value: T,
    /// Whether it was made by the latest reading of the file.
    pub is_new: bool,
    settings: String,
}

impl<T: Clone> Kept<T> {
    /// The one of `before` that was made from the same `settings`, or else a new one.
    pub fn or_make<'a>(
        before: impl IntoIterator<Item = &'a Self>,
        settings: impl std::fmt::Debug,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Self>
    where
        T: 'a,
    {
        let settings = format!("{settings:?}");
        Ok(match before.into_iter().find(|old| old.settings == settings) {
            Some(old) => Self { is_new: false, ..old.clone() },
            None => Self { value: make()?, is_new: true, settings },
        })
    }
}
