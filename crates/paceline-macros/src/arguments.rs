//! Sees that each attempt finds the function's arguments as the caller passed them.
//!
//! Consuming an argument needs no check here: the compiler refuses a move inside the loop, points
//! at the argument and suggests a clone.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{
    Attribute, Error, FnArg, Ident, Pat, PatIdent, PatType, Receiver, ReceiverKind, Result,
    Signature, Stmt, Type,
};

#[derive(Default)]
pub struct Arguments {
    /// Statements that open each attempt.
    pub before: TokenStream,
    /// The arguments that an attempt borrows exclusively.
    pub exclusive: Vec<Ident>,
}

impl Arguments {
    /// Moves each `mut` from the signature to the attempt's own copy.
    pub fn take(signature: &mut Signature) -> Result<Self> {
        let mut arguments = Self::default();
        for input in &mut signature.inputs {
            match input {
                FnArg::Receiver(receiver) => arguments.add_receiver(receiver)?,
                FnArg::Typed(argument) => arguments.add(argument)?,
            }
        }
        Ok(arguments)
    }

    /// Does the same for arguments that statements have bound anew.
    pub fn take_rebound(&mut self, statements: &mut [Stmt]) {
        for statement in statements {
            let Stmt::Local(local) = statement else { continue };
            for binding in bindings(&mut local.pat) {
                if binding.ident != "__self" || !self.exclusive.iter().any(|name| name == "self") {
                    self.copy_if_mutable(binding, &local.attrs);
                }
            }
        }
    }

    fn copy_if_mutable(&mut self, binding: &mut PatIdent, attrs: &[Attribute]) {
        let (Some(mutability), name) = (binding.mutability.take(), &binding.ident) else { return };
        let span = Span::call_site().located_at(name.span());
        let copy = quote_spanned!(span=> ::paceline::expansion::afresh(&#name));
        self.before.extend(quote!(#(#attrs)* let #mutability #name = #copy;));
    }

    fn add_receiver(&mut self, receiver: &Receiver) -> Result<()> {
        let this = Ident::new("self", receiver.self_token.span);
        let (is_exclusive, is_pinned) = match &receiver.kind {
            ReceiverKind::Reference(_, _, mutability) => (mutability.is_some(), false),
            ReceiverKind::Typed(_, ty) => (is_exclusive(ty), is_pin(ty)),
            _ => (false, false),
        };
        if is_exclusive {
            // Captured by `&`, it would have to be `Sync` for the future to be `Send`.
            self.before.extend(quote!(let _ = &mut *#this;));
        } else if receiver.mutability.is_some() && !is_pinned {
            let message = "the next attempt would see what this one did to `mut self`; \
                take `&mut self` if it should, or take `self` and clone it inside the function";
            return Err(Error::new_spanned(receiver, message));
        }
        if is_exclusive || is_pinned {
            self.exclusive.push(this.clone());
        }
        Ok(())
    }

    fn add(&mut self, argument: &mut PatType) -> Result<()> {
        let is_exclusive = is_exclusive(&argument.ty);
        let is_reborrowed = is_exclusive && matches!(*argument.pat, Pat::Ident(_));
        let attrs = &argument.attrs;
        for binding in bindings(&mut argument.pat) {
            if binding.by_ref.is_some() && binding.mutability.is_some() {
                let message = "the next attempt would see what this one changed; \
                    take a `&mut` argument if it should, or clone this one inside the function";
                return Err(Error::new_spanned(binding, message));
            }
            if is_exclusive {
                self.exclusive.push(binding.ident.clone());
            }
            if is_reborrowed {
                let (mutability, name) = (binding.mutability.take(), &binding.ident);
                // Only the attribute's own closures may use it.
                let allow = quote!(#[allow(unused_variables)]);
                self.before.extend(quote!(#(#attrs)* #allow let #mutability #name = &mut *#name;));
            } else {
                self.copy_if_mutable(binding, attrs);
            }
        }
        Ok(())
    }
}

fn is_exclusive(ty: &Type) -> bool {
    match ty {
        Type::Reference(reference) => reference.mutability.is_some(),
        Type::Group(group) => is_exclusive(&group.elem),
        _ => false,
    }
}

fn is_pin(ty: &Type) -> bool {
    matches!(ty, Type::Path(ty) if ty.path.segments.last().is_some_and(|last| last.ident == "Pin"))
}

fn bindings(pattern: &mut Pat) -> Vec<&mut PatIdent> {
    let parts: Vec<&mut Pat> = match pattern {
        Pat::Ident(binding) => return vec![binding],
        Pat::Paren(inner) => vec![&mut inner.pat],
        Pat::Reference(inner) => vec![&mut inner.pat],
        Pat::Or(or) => or.cases.iter_mut().collect(),
        Pat::Slice(slice) => slice.elems.iter_mut().collect(),
        Pat::Tuple(tuple) => tuple.elems.iter_mut().collect(),
        Pat::TupleStruct(tuple) => tuple.elems.iter_mut().collect(),
        Pat::Struct(record) => record.fields.iter_mut().map(|field| &mut *field.pat).collect(),
        _ => Vec::new(),
    };
    parts.into_iter().flat_map(bindings).collect()
}
