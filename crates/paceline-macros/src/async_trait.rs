//! Finds a method's own body in what `#[async_trait]`, which expands first, has made of it.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use syn::{Block, Expr, Pat, Stmt};

/// The statements that rebind the arguments, and the body, from
/// `Box::pin(async move { .. let __ret: T = { body }; __ret })`.
pub fn split(block: &mut Block) -> Option<(&mut [Stmt], &mut Block)> {
    let [Stmt::Expr(Expr::Call(pinned), None)] = &mut block.stmts[..] else { return None };
    let Expr::Async(future) = pinned.args.first_mut()? else { return None };
    let [before @ .., Stmt::Local(result), _] = &mut future.block.stmts[..] else { return None };
    let Pat::Type(typed) = &result.pat else { return None };
    let is_result = matches!(&*typed.pat, Pat::Ident(name) if name.ident == "__ret");
    match &mut *result.init.as_mut()?.expr {
        Expr::Block(body) if is_result => Some((before, &mut body.block)),
        _ => None,
    }
}

/// In that body, `self` has been moved to `__self`.
pub fn rename_self(tokens: TokenStream) -> TokenStream {
    let mut tokens = tokens.into_iter().peekable();
    let renamed = std::iter::from_fn(|| {
        let token = tokens.next()?;
        let is_path =
            matches!(tokens.peek(), Some(TokenTree::Punct(next)) if next.as_char() == ':');
        Some(match token {
            TokenTree::Ident(name) if name == "self" && !is_path => {
                Ident::new("__self", name.span()).into()
            }
            TokenTree::Group(group) => {
                let mut renamed = Group::new(group.delimiter(), rename_self(group.stream()));
                renamed.set_span(group.span());
                renamed.into()
            }
            other => other,
        })
    });
    renamed.collect()
}
