//! The manual's TOML files and command lines, given to the real binary.

use std::fs;
use std::path::Path;
use std::process::Command;

use toml::Table;

use crate::page::{Page, manual, root};

/// The commands that end by themselves, and need no server, network or other program.
const SELF_CONTAINED: &[&str] = &["check", "completions", "demo", "example", "schedule", "sim"];
/// A whole demo takes most of a minute.
const SHORT_DEMO: [&str; 2] = ["--calls", "30"];

/// Returns what it printed, or its complaint.
pub fn paceline(folder: &Path, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_paceline"));
    let output = command.args(args).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

/// Has the flags read and nothing done: `--help` ends the command once those before it have parsed.
fn parse(folder: &Path, args: &[&str]) -> Result<String, String> {
    let flags = args.iter().copied().take_while(|&arg| arg != "--");
    paceline(folder, &Vec::from_iter(flags.chain(["--help"])))
}

/// Runs it with every path, absolute ones included, inside `folder`.
fn run(folder: &Path, args: &[&str]) -> Result<String, String> {
    let mut args = Vec::from_iter(args.iter().map(|arg| arg.trim_start_matches('/')));
    if args[0] == "demo" {
        args.extend(SHORT_DEMO);
    }
    let [args @ .., ">", file] = &args[..] else { return paceline(folder, &args) };
    let (printed, file) = (paceline(folder, args)?, folder.join(file));
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, &printed).unwrap();
    Ok(printed)
}

/// The arguments of each `paceline` command in a page's shell blocks.
fn commands(page: &Page) -> Vec<Vec<String>> {
    let scripts = page.blocks("sh").collect::<String>().replace("\\\n", " ");
    let typed = page.blocks("console").flat_map(str::lines).filter_map(|it| it.strip_prefix("$ "));
    let mut commands = Vec::new();
    for line in scripts.lines().chain(typed) {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{:?}: {line}", page.path));
        for command in words.split(|word| ["|", "&", "&&"].contains(&word.as_str())) {
            let mut command = command.iter().skip_while(|word| word.contains('='));
            if command.next().is_some_and(|program| program == "paceline") {
                commands.push(command.cloned().collect());
            }
        }
    }
    commands
}

#[test]
fn each_command_runs_or_at_least_parses() {
    let (mut ran, mut parsed) = (0, 0);
    for page in manual() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("docs")).unwrap();
        if let Some(config) = page.blocks("toml").next() {
            fs::write(folder.path().join("paceline.toml"), config).unwrap();
        }
        for args in commands(&page) {
            let args = Vec::from_iter(args.iter().map(String::as_str));
            // The suites take minutes, and the simulator's own tests run them.
            let result = if SELF_CONTAINED.contains(&args[0]) && !args.contains(&"--suite") {
                ran += 1;
                run(folder.path(), &args)
            } else {
                parsed += 1;
                parse(folder.path(), &args)
            };
            assert_eq!(result.err(), None, "{:?}: {args:?}", page.path);
        }
    }
    assert!(ran > 0 && parsed > 0);
}

#[test]
fn parsing_alone_notices_a_wrong_flag_or_value() {
    for args in [&["run", "--pace", "--", "true"][..], &["gateway", "--rate", "fast"], &["serve"]] {
        assert!(parse(&root(), args).is_err(), "{args:?}");
    }
}

#[test]
fn each_toml_block_is_a_valid_config_scenario_or_manifest() {
    let folder = tempfile::tempdir().unwrap();
    let mut checked = 0;
    for page in manual() {
        for block in page.blocks("toml") {
            let table: Table = block.parse().unwrap();
            if let Some(dependencies) = table.get("dependencies") {
                assert_fit_the_library(dependencies.as_table().unwrap());
                continue;
            }
            let command = if table.contains_key("api") { "sim" } else { "check" };
            fs::write(folder.path().join("block.toml"), block).unwrap();
            let result = paceline(folder.path(), &[command, "block.toml"]);
            assert_eq!(result.err(), None, "{:?}", page.path);
            checked += 1;
        }
    }
    assert!(checked > 0);
}

/// The features must exist, and the versions must be those that the doctests are built with.
fn assert_fit_the_library(dependencies: &Table) {
    let manifest = fs::read_to_string(root().join("crates/paceline/Cargo.toml")).unwrap();
    let manifest: Table = manifest.parse().unwrap();
    let version = |entry: &toml::Value| entry.get("version").unwrap_or(entry).clone();
    for (name, entry) in dependencies {
        if name == "paceline" {
            for feature in entry["features"].as_array().unwrap() {
                assert!(manifest["features"].get(feature.as_str().unwrap()).is_some(), "{feature}");
            }
        } else {
            assert_eq!(version(entry), version(&manifest["dev-dependencies"][name]), "{name}");
        }
    }
}
