//! Reads and checks what stands between the attribute's parentheses.

use paceline_core::{Settings, parse_duration};
use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprLit, Ident, Lit, Result, Token};

use crate::spelling::likely_meant;

/// The options that are not settings of a line.
const OWN: [&str; 5] = ["line", "when", "judge", "on_retry", "name"];
/// Per-call options, whose values are expressions. They mean nothing without other calls.
const PLACE_IN_LINE: [&str; 4] = ["priority", "cost", "key", "route"];
/// The settings that one call may override on a line.
const PER_CALL_LIMITS: [&str; 4] = ["max_attempts", "deadline", "attempt_timeout", "max_wait"];
/// The settings that act on what earlier calls did.
const STATEFUL: [&str; 8] =
    ["rate", "burst", "cost_rate", "max_concurrency", "max_queue", "max_keys", "breaker", "budget"];

#[derive(Default)]
pub struct Options {
    pub line: Option<Expr>,
    pub when: Option<Expr>,
    pub judge: Option<Expr>,
    pub on_retry: Option<Expr>,
    pub name: Option<Expr>,
    /// With a line: the methods to call on its `CallBuilder`.
    pub per_call: TokenStream,
    /// Without a line: the names and texts for `Settings::set`.
    pub texts: Vec<(Ident, String)>,
    /// What those come to.
    pub settings: Settings,
}

impl Options {
    pub fn parse(tokens: TokenStream, is_async: bool) -> Result<Self> {
        let list = |input: ParseStream| {
            Punctuated::<(Ident, Expr), Token![,]>::parse_terminated_with(input, parse_pair)
        };
        let pairs = list.parse2(tokens)?;
        let has_line = pairs.iter().any(|(key, _)| key == "line");
        let (mut options, mut seen) = (Self::default(), Vec::new());
        for (key, value) in pairs {
            if seen.contains(&key) {
                return Err(fault(&key, "is given twice; remove one"));
            }
            if key == "attempt_timeout" && !is_async {
                let problem = "cannot interrupt a function that is not async; \
                    make it async, or set a timeout on what it waits for";
                return Err(fault(&key, problem));
            }
            seen.push(key.clone());
            options.add(key, value, has_line)?;
        }
        options.settings.validate().map_err(|error| {
            let key = seen.iter().find(|key| *key == error.setting());
            Error::new(key.map_or_else(Span::call_site, Ident::span), error)
        })?;
        Ok(options)
    }

    fn add(&mut self, key: Ident, value: Expr, has_line: bool) -> Result<()> {
        match key.to_string().as_str() {
            "line" => self.line = Some(value),
            "when" => self.when = Some(value),
            "judge" => self.judge = Some(value),
            "on_retry" => self.on_retry = Some(value),
            "name" => self.name = Some(value),
            name if !is_known(name) => return Err(unknown(&key)),
            name if !has_line && (PLACE_IN_LINE.contains(&name) || STATEFUL.contains(&name)) => {
                let place = if STATEFUL.contains(&name) { "set it on" } else { "make" };
                let problem = format!(
                    "needs state that calls share, and the attribute keeps none; \
                    {place} a `paceline::Line` and pass that as `line = ..`"
                );
                return Err(fault(&key, &problem));
            }
            name if PLACE_IN_LINE.contains(&name) => self.per_call.extend(quote!(.#key(#value))),
            name if has_line && !PER_CALL_LIMITS.contains(&name) => {
                let problem = "applies to the whole line; \
                    set it on the line, with `Line::builder()`, and remove it here";
                return Err(fault(&key, problem));
            }
            name => {
                let text = literal_text(&key, &value)?;
                let refuse = |error| Error::new_spanned(&value, error);
                self.settings.set(name, &text).map_err(refuse)?;
                if let Some(most) =
                    self.settings.max_attempts.filter(|_| has_line && key == "max_attempts")
                {
                    self.per_call.extend(quote!(.#key(#most)));
                } else if has_line {
                    let limit = parse_duration(text.trim()).map_err(refuse)?;
                    let (secs, nanos) = (limit.as_secs(), limit.subsec_nanos());
                    self.per_call.extend(quote!(.#key(::core::time::Duration::new(#secs, #nanos))));
                } else {
                    self.texts.push((key, text));
                }
            }
        }
        Ok(())
    }
}

fn parse_pair(input: ParseStream) -> Result<(Ident, Expr)> {
    let misshapen =
        |error: Error| Error::new(error.span(), "write `option = value`, as in `max_attempts = 3`");
    let key = Ident::parse_any(input).map_err(misshapen)?;
    input.parse::<Token![=]>().map_err(misshapen)?;
    Ok((key, input.parse()?))
}

fn literal_text(key: &Ident, value: &Expr) -> Result<String> {
    match value {
        // A value that came through a `macro_rules` macro.
        Expr::Group(group) => literal_text(key, &group.expr),
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text.value()),
        Expr::Lit(ExprLit { lit: Lit::Int(number), .. }) => {
            Ok(format!("{}{}", number.base10_digits(), number.suffix()))
        }
        Expr::Lit(ExprLit { lit: Lit::Float(number), .. }) => {
            Ok(format!("{}{}", number.base10_digits(), number.suffix()))
        }
        _ => {
            let message = format!(
                "`{key}` takes a number or quoted text, such as 3 or \"500ms\"; \
                for a computed value, set it on a `paceline::Line` and pass that as `line = ..`"
            );
            Err(Error::new_spanned(value, message))
        }
    }
}

/// Asks `Settings` itself, so that a new setting needs no change here.
fn is_known(name: &str) -> bool {
    let problem = |name| Settings::default().set(name, "").err().map(|e| e.problem().to_owned());
    OWN.contains(&name) || PLACE_IN_LINE.contains(&name) || problem(name) != problem("")
}

fn unknown(key: &Ident) -> Error {
    let advice = match likely_meant(&key.to_string(), is_known) {
        Some(name) => format!("did you mean `{name}`?"),
        None => {
            "use `when`, `judge`, `on_retry`, `name`, `line` or a setting such as `max_attempts`"
                .to_owned()
        }
    };
    fault(key, &format!("is not an option of `retry`; {advice}"))
}

fn fault(key: &Ident, problem: &str) -> Error {
    Error::new(key.span(), format!("`{key}` {problem}"))
}
