//! One-line messages on stderr, including those for a mistyped command line.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};

/// The customary exit code for a bad command line.
const USAGE: u8 = 2;

/// Prints one line on stderr, in one write so that it cannot interleave with a child's output.
pub fn say(message: impl Display) {
    let text = message.to_string().replace(char::is_control, " ");
    // A closed stderr must not stop the proxy.
    let _ = std::io::stderr().write_all(format!("paceline: {text}\n").as_bytes());
}

/// Prints help as clap lays it out, and a mistake as one line.
pub fn report(mut error: clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    // Its tip to put an unknown flag after `--` would make that flag the command to run.
    error.remove(ContextKind::Suggested);
    say(one_line(&error));
    ExitCode::from(USAGE)
}

fn one_line(error: &clap::Error) -> String {
    let mut text = error.render().to_string();
    // clap quotes what was typed, which may be a URL with a key in it or a misplaced key.
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        let Some(typed) = error.get(kind).map(ToString::to_string) else { continue };
        text = redact(&text, &typed);
    }
    let parts: Vec<String> = text
        .split("\n\n")
        .filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more information"))
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let advice = advice(error).unwrap_or("see --help");
    format!("{}; {advice}", parts.join("; ").trim_start_matches("error: "))
}

/// For an argument that is right in another place.
fn advice(error: &clap::Error) -> Option<&'static str> {
    let typed = error.get(ContextKind::InvalidArg)?.to_string();
    match error.kind() {
        ErrorKind::UnknownArgument if typed == "--upstream" => {
            Some("it is for `proxy` and `gateway`, while `run` takes --host NAME or --env NAME=URL")
        }
        ErrorKind::UnknownArgument if typed.starts_with("http") => {
            Some("a URL goes after its flag, as in --upstream URL")
        }
        _ => None,
    }
}

/// Blanks `typed` out of a message if it could hold a credential.
pub fn redact(message: &str, typed: &str) -> String {
    if could_be_secret(typed) { message.replace(typed, "...") } else { message.to_owned() }
}

fn could_be_secret(typed: &str) -> bool {
    /// Longer than any word that paceline takes, shorter than an API key.
    const LONGEST_WORD: usize = 16;
    typed.contains(['@', '?'])
        || typed.contains("://")
        || (!typed.starts_with(['-', '<']) && typed.len() > LONGEST_WORD)
}
