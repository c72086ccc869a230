//! The `completions` and `man` commands, which describe the command line to other programs.

use clap::Command;

use crate::exit::{Exit, OrExit, Result};
use crate::output;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(tokometer completions bash)")]
pub struct Completions {
    shell: clap_complete::Shell,
}

/// Print the manual page of the program, or of one command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tokometer man run | man -l -")]
pub struct Man {
    command: Option<String>,
}

pub fn completions(args: Completions, mut program: Command) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut program, "tokometer", &mut script);
    output::result(String::from_utf8_lossy(&script)).map(|()| Exit::Success)
}

pub fn man(args: Man, mut command: Command) -> Result {
    command.build();
    if let Some(name) = args.command {
        let found = command.find_subcommand(&name).cloned();
        command =
            found.ok_or_else(|| anyhow::anyhow!("there is no command {name:?}; see tokometer --help"))?;
    }
    let mut page = Vec::new();
    clap_mangen::Man::new(command).render(&mut page).or_exit(Exit::Failed)?;
    output::result(String::from_utf8_lossy(&page)).map(|()| Exit::Success)
}
