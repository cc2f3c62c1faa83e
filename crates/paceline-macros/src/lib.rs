//! The `#[retry]` attribute. Use it through the `paceline` crate.

mod arguments;
mod async_trait;
mod expand;
mod options;
mod spelling;

use proc_macro::TokenStream;

/// Its arguments are checked at compile time.
#[proc_macro_attribute]
pub fn retry(options: TokenStream, item: TokenStream) -> TokenStream {
    match expand::retry(options.into(), item.clone().into()) {
        Ok(function) => function.into(),
        // Keeping the item spares its callers errors of their own.
        Err(error) => [error.into_compile_error().into(), item].into_iter().collect(),
    }
}
