//! Misuse of the attribute draws a compile error that says what to do.
//!
//! Only the advice is compared, since the rest varies with the compiler's version.

use std::fs;
use std::path::Path;
use std::process::Command;

#[test]
fn each_misuse_draws_an_error_with_advice() {
    let paceline = Path::new(env!("CARGO_MANIFEST_DIR"));
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("misuse");
    let cases = include_str!("cases.rs");
    let manifest = format!(
        "package = {{ name = 'misuse', edition = '2024' }}\n\
        lib.path = 'cases.rs'\n\
        dependencies.paceline.path = {paceline:?}\n\
        [workspace]"
    );
    fs::create_dir_all(&project).unwrap();
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::write(project.join("cases.rs"), cases).unwrap();
    let lock = paceline.ancestors().map(|dir| dir.join("Cargo.lock")).find(|lock| lock.exists());
    fs::copy(lock.unwrap(), project.join("Cargo.lock")).unwrap();
    let output = Command::new(env!("CARGO"))
        .args(["check", "--offline", "--color=never", "--target-dir=target"])
        .current_dir(project)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<_> = report.split("\nerror").collect();

    for (comment_line, text) in (1..).zip(cases.lines()) {
        let Some(advice) = text.trim().strip_prefix("// says: ") else { continue };
        let places = [1, 2].map(|below| format!("--> cases.rs:{}:", comment_line + below));
        let is_here = |error: &&&str| {
            error.lines().nth(1).is_some_and(|line| places.iter().any(|place| line.contains(place)))
        };
        let first = errors.iter().find(is_here);
        assert!(first.is_some_and(|error| error.contains(advice)), "{advice}:\n{report}");
    }
}
