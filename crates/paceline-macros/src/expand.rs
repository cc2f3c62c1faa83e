//! Wraps a function's body in a loop of attempts.
//!
//! The loop is inline, since the compiler cannot prove an async closure's future `Send`.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, ItemFn, Result, ReturnType, Signature, Stmt, Type};

use crate::arguments::Arguments;
use crate::async_trait;
use crate::options::Options;

pub fn retry(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(item).map_err(|error| {
        Error::new(error.span(), "`retry` goes on a function or method that has a body")
    })?;
    let is_boxed = async_trait::split(&mut function.block).is_some();
    let is_async = is_boxed || function.sig.asyncness.is_some();
    let renamed = |tokens| if is_boxed { async_trait::rename_self(tokens) } else { tokens };
    let options = Options::parse(renamed(options), is_async)?;
    let at_return_type = check_signature(&function.sig)?;
    let mut arguments = Arguments::take(&mut function.sig)?;
    let block = if is_boxed {
        let (rebinding, body) = async_trait::split(&mut function.block).expect("it was found");
        arguments.take_rebound(rebinding);
        body
    } else {
        &mut *function.block
    };
    let before = renamed(arguments.before);
    let exclusive =
        Vec::from_iter(renamed(arguments.exclusive.iter().map(Ident::to_token_stream).collect()));

    // Statics and constants are not hygienic, hence the prefix as well.
    let [returns, call, attempt, result, last] = ["returns", "call", "attempt", "result", "last"]
        .map(|name| Ident::new(&format!("__paceline_{name}"), Span::mixed_site()));
    let begin = begin(&options, &function.sig.ident, &exclusive, &call);
    let checked = quote_spanned!(at_return_type=> ::paceline::expansion::a_result(#returns));
    let judge = judge(&options, &returns, &function.sig.output);
    let body = std::mem::take(&mut block.stmts);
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
    let acquire =
        if is_async { quote!(#call.acquire().await) } else { quote!(#call.acquire_blocking()) };
    let rounds = match converter(&options, &returns, at_return_type) {
        // The block ends before the wait, so that the error need not be `Send`.
        None => {
            let run = if is_async { quote!(#body.await) } else { body };
            quote! {
                loop {
                    {
                        let #result = #run;
                        if !#call.report(#returns, ::core::option::Option::Some(&#result), #judge) {
                            return #result;
                        }
                    }
                    // If it is refused, there is no error to return, so it makes one last attempt.
                    let _ = #acquire;
                }
            }
        }
        Some(convert) => {
            let run = if is_async {
                quote!(::paceline::expansion::run(#attempt, #body).await)
            } else {
                quote!(::core::option::Option::Some(#body))
            };
            // Only a judge can reject a value. Without one, a value need not be `Send`.
            let (keep, restore) = match options.judge {
                Some(_) => {
                    (quote!(::core::option::Option::Some), quote!(::core::convert::identity))
                }
                None => (quote!(::core::result::Result::err), quote!(::core::result::Result::Err)),
            };
            quote! {
                let mut #last = ::core::option::Option::None;
                loop {
                    let #attempt = match #acquire {
                        ::core::result::Result::Ok(#attempt) => #attempt,
                        ::core::result::Result::Err(#result) => {
                            return #last.map_or_else(|| ::core::result::Result::Err(#convert(#result)), #restore);
                        }
                    };
                    let #result = #run;
                    #last = match (#call.report(#returns, #result.as_ref(), #judge), #result) {
                        (false, ::core::option::Option::Some(#result)) => return #result,
                        (_, #result) => #result.and_then(#keep),
                    };
                }
            }
        }
    };
    let attempts = quote! {
        let #returns = ::paceline::expansion::Returns::unknown();
        #tie
        let #returns = #checked;
        #begin
        #rounds
    };
    block.stmts = vec![Stmt::Expr(Expr::Verbatim(attempts), None)];
    Ok(function.into_token_stream())
}

fn is_opaque(tokens: TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        proc_macro2::TokenTree::Group(group) => is_opaque(group.stream()),
        token => token.to_string() == "impl",
    })
}

fn judge(options: &Options, returns: &Ident, output: &syn::ReturnType) -> TokenStream {
    let mut judge = match &options.judge {
        Some(judge) => quote!(#returns.judge(#judge)),
        // The error's type may be hidden, and so not known yet.
        None if is_opaque(output.to_token_stream()) => quote!(::paceline::judge::AnyError),
        None => quote!({
            #[allow(unused_imports)]
            use ::paceline::expansion::{OfAnyError as _, OfStdError as _};
            #returns.default_judge()
        }),
    };
    if let Some(when) = &options.when {
        judge = quote!(#returns.when(#judge, #when));
    }
    if let Some(hook) = &options.on_retry {
        judge = quote!(#returns.on_retry(#judge, #hook));
    }
    judge
}

/// Makes the function's error of a `GaveUp`, if a call can be refused or cut short.
fn converter(options: &Options, returns: &Ident, at_return_type: Span) -> Option<TokenStream> {
    let settings = &options.settings;
    if options.line.is_some() || settings.deadline.or(settings.attempt_timeout).is_some() {
        return Some(quote_spanned!(at_return_type=> ::paceline::expansion::converter(#returns)));
    }
    settings.max_elapsed.map(|_| quote!(::paceline::expansion::never_converted))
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
    exclusive: &[TokenTree],
    call: &Ident,
) -> TokenStream {
    let own_name = function.unraw().to_string();
    let name = options.name.as_ref().map_or_else(|| quote!(#own_name), Expr::to_token_stream);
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
            let mut #call = ::paceline::expansion::Retried::on_line(#line.with().name(#name) #per_call);
        };
    }
    let settings = &options.settings;
    let timeout = match settings.deadline.into_iter().chain(settings.attempt_timeout).min() {
        Some(timeout) => {
            let (secs, nanos) = (timeout.as_secs(), timeout.subsec_nanos());
            quote!(::core::option::Option::Some(::core::time::Duration::new(#secs, #nanos)))
        }
        None => quote!(::core::option::Option::None),
    };
    let texts = options.texts.iter().map(|(key, text)| {
        let key = key.to_string();
        quote!((#key, #text))
    });
    let is_timed = settings.deadline.or(settings.max_elapsed).is_some();
    quote! {
        let mut #call = ::paceline::expansion::Retried::alone(#name, &[#(#texts),*], #timeout, #is_timed);
    }
}

fn mentions(tokens: TokenStream, names: &[TokenTree]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(name) => names.iter().any(|it| name == it.to_string()),
        TokenTree::Group(group) => mentions(group.stream(), names),
        _ => false,
    })
}
