//! What one request asks of the line.

use std::time::Duration;

/// Settings for one request, given as an extension. What is left out follows the line.
///
/// ```
/// # use paceline_http::RequestOptions;
///
/// let request = http::Request::post("https://api.example.com/search")
///     .extension(RequestOptions::default().repeatable(true))
///     .body(());
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RequestOptions {
    /// From 0, served first, to 7. By default the `u` of the `Priority` header, or else 3.
    pub priority: Option<u8>,
    /// What the call takes from a quota that counts cost, such as tokens. By default the
    /// presets for language models estimate it from the body.
    pub cost: Option<u64>,
    /// The most time to spend queueing and sleeping.
    pub max_wait: Option<Duration>,
    /// How long the caller will listen, from the call's start. It limits waiting, and never cuts
    /// a running attempt short.
    pub max_elapsed: Option<Duration>,
    /// The longest that one attempt may take.
    pub attempt_timeout: Option<Duration>,
    /// The longest that the whole call may take. Cuts a running attempt short.
    pub deadline: Option<Duration>,
    /// Whether the request may be sent again after it may have run. This overrules its method,
    /// its key and the provider.
    pub repeatable: Option<bool>,
    /// Whether to add an `Idempotency-Key` where there is none. Say yes only if the server
    /// honours keys, since a key makes the request repeatable. By default the provider decides.
    pub generate_key: Option<bool>,
    /// Whether a success too says if it is unrepeatable, for a caller with retries of its own.
    /// Finding out may mean reading the request's body.
    #[doc(hidden)]
    pub mark_unrepeatable: bool,
}

/// A setter for each field.
macro_rules! setters {
    ($($name:ident: $type:ty),*) => {$(
        #[doc = concat!("Sets [`", stringify!($name), "`](#structfield.", stringify!($name), ").")]
        #[inline]
        #[must_use]
        pub fn $name(self, $name: impl Into<Option<$type>>) -> Self {
            Self { $name: $name.into(), ..self }
        }
    )*};
}

impl RequestOptions {
    setters!(
        priority: u8,
        cost: u64,
        max_wait: Duration,
        max_elapsed: Duration,
        attempt_timeout: Duration,
        deadline: Duration,
        repeatable: bool,
        generate_key: bool
    );
}
