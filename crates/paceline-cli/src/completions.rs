//! `paceline completions`: prints a shell's completion script.

use std::io::Write;

use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "For bash, add this to ~/.bashrc: source <(paceline completions bash)")]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> anyhow::Result<()> {
    // The generator panics if a write fails, as it does on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "paceline", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
