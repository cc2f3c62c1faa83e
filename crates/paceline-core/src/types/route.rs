//! How a route's number is made up.

/// The low bits of a route tell it from its siblings. The rest name its *family*: the routes that
/// have one parent path, and may be one route with names for ids.
pub const SIBLING_BITS: u32 = 20;

pub(crate) fn family(route: u32) -> u32 {
    route >> SIBLING_BITS
}
