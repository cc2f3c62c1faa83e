//! What an installed binary prints to set itself up: completions and example configs.

use std::process::Command;

const PACELINE: &str = env!("CARGO_BIN_EXE_paceline");

fn printed_by(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_example_is_a_valid_config_for_its_command() {
    for command in ["proxy", "gateway"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let example = printed_by(Command::new(PACELINE).args(["example", command]));
        std::fs::write(&file, example).unwrap();
        let summary = printed_by(Command::new(PACELINE).arg("check").arg(file.path()));
        assert!(summary.starts_with(&format!("The file is valid. The {command} ")), "{summary}");
    }
}

#[test]
fn each_shell_gets_a_script_that_knows_the_flags() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let script = printed_by(Command::new(PACELINE).args(["completions", shell]));
        assert!(script.contains("gateway") && script.contains("max-wait"), "{shell}");
    }
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = Command::new(PACELINE).args(["completions", "bash"]).stdout(writer).output();
    let error = String::from_utf8(output.unwrap().stderr).unwrap();
    assert!(!error.contains("panicked"), "{error}");
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_commands_flags_and_values() {
    /// Calls the function that the script registers, as bash does on Tab.
    const PRESS_TAB: &str = r#"
        source <("$0" completions bash)
        [[ $(complete -p paceline) =~ -F\ ([^ ]+) ]] || exit
        COMP_WORDS=(paceline "$@") COMP_CWORD=$#
        "${BASH_REMATCH[1]}" paceline "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}"
    "#;
    for (typed, offered) in [
        ("gat", "gateway"),
        ("proxy --upst", "--upstream"),
        ("run --max-w", "--max-wait"),
        ("gateway --log j", "json"),
        ("example p", "proxy"),
    ] {
        let mut bash = Command::new("bash");
        bash.args(["-c", PRESS_TAB, PACELINE]).args(typed.split(' '));
        assert_eq!(printed_by(&mut bash).trim(), offered, "{typed}");
    }
}
