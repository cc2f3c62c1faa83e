//! Recognises the errors of common clients among errors of any type.

use std::any::Any;
use std::error::Error;
use std::iter::successors;

use paceline_core::{Class, Verdict};

/// Ends the walk along a chain of causes that loops. Real chains have about five.
const MOST_CAUSES: usize = 32;

/// Judges an error of your own type by the reqwest or tonic error among its
/// [sources](Error::source). Any other error may pass. thiserror's `transparent` hides a source.
pub fn sources<T, E: Error + 'static>(result: &Result<T, E>) -> Verdict {
    result.as_ref().map_or_else(|error| by_sources(Some(error)), |_| Class::Success.into())
}

/// What an error means, if it is of a type that is known here.
#[cold]
pub(super) fn guess<E>(error: &E) -> Verdict {
    by_sources(as_known_error(error))
}

/// The same, for a standard error, whose sources can be looked at too.
#[cold]
pub(crate) fn guess_with_sources<E: Error>(error: &E) -> Verdict {
    by_sources(as_known_error(error).or_else(|| error.source()))
}

fn by_sources(error: Option<&(dyn Error + 'static)>) -> Verdict {
    let mut causes = successors(error, |&error| beneath(error)).take(MOST_CAUSES);
    let known = causes.find_map(|_cause| {
        #[cfg(feature = "reqwest")]
        if let Some(error) = _cause.downcast_ref() {
            return Some(super::replies::of_reqwest_error(error));
        }
        #[cfg(feature = "tonic")]
        if let Some(status) = _cause.downcast_ref() {
            return Some(super::replies::of_status(status));
        }
        None
    });
    known.unwrap_or(Class::Transient.into())
}

/// `io::Error::source` skips the error that it wraps.
fn beneath<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<std::io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}

/// Views `$error` as a standard error, if `$cast` finds it to be of a known type.
macro_rules! view {
    ($cast:ident, $error:ident) => {{
        #[cfg(feature = "reqwest")]
        if let Some(error) = $cast!($error, ::reqwest::Error) {
            return Some(error);
        }
        #[cfg(feature = "reqwest")]
        match $cast!($error, reqwest_middleware::Error) {
            Some(reqwest_middleware::Error::Reqwest(error)) => return Some(error),
            Some(reqwest_middleware::Error::Middleware(error)) => return Some(error.as_ref()),
            None => {}
        }
        #[cfg(feature = "tonic")]
        if let Some(status) = $cast!($error, tonic::Status) {
            return Some(status);
        }
        None.or($cast!($error, std::io::Error).map(|error| error as _))
            .or($cast!($error, anyhow::Error).map(|error| error.as_ref()))
            .or($cast!($error, Box<dyn Error + Send + Sync>).map(|error| &**error as _))
            .or($cast!($error, Box<dyn Error>).map(|error| &**error))
    }};
}

pub(crate) fn as_std_error(error: &dyn Any) -> Option<&(dyn Error + 'static)> {
    macro_rules! downcast {
        ($error:ident, $type:ty) => {
            $error.downcast_ref::<$type>()
        };
    }
    view!(downcast, error)
}

#[cfg(not(any(feature = "reqwest", feature = "tonic")))]
fn as_known_error<E>(_: &E) -> Option<&(dyn Error + 'static)> {
    None
}

/// `Any` would need `E: 'static`, which would bar errors that borrow. The result must go only to
/// [`by_sources`], since it may not be as `'static` as it claims.
#[cfg(any(feature = "reqwest", feature = "tonic"))]
#[allow(unsafe_code)]
fn as_known_error<E>(error: &E) -> Option<&(dyn Error + 'static)> {
    macro_rules! cast {
        ($error:ident, $type:ty) => {
            (typeid::of::<E>() == std::any::TypeId::of::<$type>()).then(|| {
                // SAFETY: `E` is this type, up to lifetimes. Only the boxes have one, and their
                // contents are downcast only to types that have none, within this borrow.
                unsafe { &*std::ptr::from_ref($error).cast::<$type>() }
            })
        };
    }
    view!(cast, error)
}
