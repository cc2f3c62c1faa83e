//! Wraps a function's body in a loop of attempts.
//!
//! The loop is inline, since the compiler cannot prove an async closure's future `Send`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, ItemFn, Result, ReturnType, Signature, Stmt, Type};

use crate::arguments::Arguments;
use crate::options::Options;

pub fn retry(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(item).map_err(|error| {
        Error::new(error.span(), "`retry` goes on a function or method that has a body")
    })?;
    let is_async = function.sig.asyncness.is_some();
    let options = Options::parse(options, is_async)?;
    let at_return_type = check_signature(&function.sig)?;
    let Arguments { before, exclusive } = Arguments::take(&mut function.sig)?;

    // Statics and constants are not hygienic, hence the prefix as well.
    let [returns, call, attempt, result] = ["returns", "call", "attempt", "result"]
        .map(|name| Ident::new(&format!("__paceline_{name}"), Span::mixed_site()));
    let begin = begin(&options, &function.sig.ident, &exclusive, [&returns, &call], at_return_type);
    let checked = quote_spanned!(at_return_type=> ::paceline::expansion::a_result(#returns));
    let (is_alone, texts) = (is_alone(&options), texts(&options));
    let when = options.when.map_or_else(|| quote!(|_| true), Expr::into_token_stream);
    let body = std::mem::take(&mut function.block.stmts);
    // Never taken. It ties `returns` to what the enclosing function or block returns, even where
    // that type cannot be written, so that `?` and coercions in the body work as they did.
    let tie = quote! {
        if let ::core::option::Option::Some(#result) = #returns.never() {
            return #result;
        }
    };
    let body = if is_async {
        quote!(async { #tie #before #(#body)* })
    } else {
        quote!(#returns.run(|| { #before #(#body)* }))
    };
    let round = if is_alone {
        let (run, wait) = if is_async {
            (quote!(#body.await), quote!(#call.wait().await))
        } else {
            (body, quote!(#call.wait_blocking()))
        };
        // The block ends before the wait, so that the error need not be `Send`.
        quote! {
            {
                let #result = #run;
                if !#call.retries(&#result, #when, #texts) {
                    return #result;
                }
            }
            #wait;
        }
    } else {
        let (turn, run) = if is_async {
            (quote!(#call.turn().await), quote!(::paceline::expansion::run(#attempt, #body).await))
        } else {
            (quote!(#call.turn_blocking()), quote!(::core::option::Option::Some(#body)))
        };
        quote! {
            let #attempt = match #turn {
                ::core::result::Result::Ok(#attempt) => #attempt,
                ::core::result::Result::Err(#result) => return ::core::result::Result::Err(#result),
            };
            let #result = #run;
            if let ::core::option::Option::Some(#result) = #call.settle(#result, #when) {
                return #result;
            }
        }
    };
    let attempts = quote! {
        let #returns = ::paceline::expansion::Returns::unknown();
        #tie
        let #returns = #checked;
        #begin
        loop { #round }
    };
    function.block.stmts = vec![Stmt::Expr(Expr::Verbatim(attempts), None)];
    Ok(function.into_token_stream())
}

/// Returns where errors about the return type should point.
fn check_signature(signature: &Signature) -> Result<Span> {
    if let Some(constness) = &signature.constness {
        return Err(Error::new_spanned(constness, "a `const fn` cannot wait; remove `const`"));
    }
    let ReturnType::Type(_, ty) = &signature.output else {
        let message = "`retry` needs a function that returns a `Result`; return `Err` to try again";
        return Err(Error::new(signature.ident.span(), message));
    };
    if matches!(**ty, Type::ImplTrait(_)) {
        let message = "`retry` needs a function that returns a `Result`; \
            in place of `impl Future`, write an `async fn`";
        return Err(Error::new_spanned(ty, message));
    }
    // Aliases are left to the type checker, whose message comes with others in its wake.
    if let Type::Path(path) = &**ty
        && path.path.segments.last().is_some_and(|last| last.ident == "Option")
    {
        let message = "`retry` needs a function that returns a `Result`; use `ok_or` to make one";
        return Err(Error::new_spanned(ty, message));
    }
    Ok(Span::call_site().located_at(ty.span()))
}

/// The statements that bind `call`.
fn begin(
    options: &Options,
    function: &Ident,
    exclusive: &[Ident],
    [returns, call]: [&Ident; 2],
    at_return_type: Span,
) -> TokenStream {
    let own_name = function.unraw().to_string();
    let name = options.name.as_ref().map_or_else(|| quote!(#own_name), Expr::to_token_stream);
    let convert = quote_spanned!(at_return_type=> ::paceline::expansion::converter(#returns));
    if let Some(expression) = &options.line {
        let (line, per_call) =
            (Ident::new("__paceline_line", Span::mixed_site()), &options.per_call);
        let mut borrowed = quote!(&(#expression));
        // A clone costs two contended atomics, so only where the body could not share a borrow.
        if mentions(expression.to_token_stream(), exclusive) {
            borrowed = quote!(&<::paceline::Line as ::core::clone::Clone>::clone(#borrowed));
        }
        return quote! {
            let #line: &::paceline::Line = #borrowed;
            let mut #call =
                ::paceline::expansion::on_line(#returns, #line.with().name(#name) #per_call, #convert);
        };
    }
    if is_alone(options) {
        return quote!(let mut #call = ::paceline::expansion::Alone::new(#returns, #name););
    }
    let (texts, settings) = (texts(options), &options.settings);
    let (convert, timeout) =
        match settings.deadline.into_iter().chain(settings.attempt_timeout).min() {
            Some(timeout) => {
                let (secs, nanos) = (timeout.as_secs(), timeout.subsec_nanos());
                let timeout = quote!(::core::time::Duration::new(#secs, #nanos));
                (convert, quote!(::core::option::Option::Some(#timeout)))
            }
            None => (
                quote!(::paceline::expansion::never_converted),
                quote!(::core::option::Option::None),
            ),
        };
    let counts_from_start = settings.deadline.or(settings.max_elapsed).is_some();
    quote! {
        let mut #call =
            ::paceline::expansion::timed(#returns, #name, #texts, #convert, #timeout, #counts_from_start);
    }
}

/// Whether the function has neither a line nor a limit on time.
fn is_alone(options: &Options) -> bool {
    let settings = &options.settings;
    options.line.is_none()
        && settings.deadline.or(settings.attempt_timeout).or(settings.max_elapsed).is_none()
}

fn texts(options: &Options) -> TokenStream {
    let texts = options.texts.iter().map(|(key, text)| {
        let key = key.to_string();
        quote!((#key, #text))
    });
    quote!(&[#(#texts),*])
}

fn mentions(tokens: TokenStream, names: &[Ident]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => names.contains(&name),
        TokenTree::Group(group) => mentions(group.stream(), names),
        _ => false,
    })
}
