//! The mark of a request that was not acted on.

/// A response extension: this response proves that nothing ran, so the request may be sent again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NotRun;
