//! The `regroom` command, which is no part of the library's API.
//!
//! It turns arguments into a request, results into files, and errors into exit codes. `command` lists the subcommands,
//! and each of them has a file that holds its own flags and runs it. The flags that several share are in `args`.
//!
//! clap prints the doc comments on flags, subcommands and value names as the command's help.

mod analyze;
mod args;
mod check;
mod command;
mod compile;
mod compiler_cache;
mod compiler_steps;
mod depfile;
mod diff;
mod doctor;
mod drop_in;
mod exit;
mod experiment;
mod input;
mod launches;
mod llc;
mod llc_args;
mod manual;
mod output;
mod own_flags;
mod ptx_alone;
mod ptxas;
mod ptxas_args;
mod response_files;
mod settings_edit;
mod settings_file;
mod terminal;
mod tune;
mod wrap;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::command::{Cli, Command};
use crate::toolchain::interrupt;

/// Runs the command on the process's arguments.
pub fn main() -> ExitCode {
    match run(std::env::args_os().collect()) {
        Ok(code) => code,
        Err(error) => {
            terminal::diagnose(format!("regroom: {error:#}"));
            exit::for_error(&error)
        }
    }
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    // Another program's arguments never go through clap, which would take `--help` and `--` for its own.
    let command = match stand_in(&arguments) {
        Some(command) => command,
        None => {
            let command = Cli::parse_from(arguments).command;
            interrupt::clean_up_on_signals()?;
            command
        }
    };
    match command {
        Command::Analyze(analyze) => analyze.run(),
        Command::Compile(compile) => compile.run(),
        Command::Diff(diff) => diff.run(),
        Command::Check(check) => check.run(),
        Command::Launches(launches) => launches.run(),
        Command::Llc { arguments } => llc::run(&arguments),
        Command::Ptxas { arguments } => ptxas::run(&arguments),
        Command::Wrap { arguments } => wrap::run(&arguments),
        Command::Experiment { step } => experiment::run(step),
        Command::Tune(tune) => tune.run(),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
        Command::Doctor { tools } => doctor::run(&tools),
    }
}

/// Returns the command if regroom stands in for another program, by a subcommand or through a link named after it.
fn stand_in(arguments: &[OsString]) -> Option<Command> {
    let (program, rest) = arguments.split_first()?;
    match Path::new(program).file_stem().unwrap_or_default().to_str() {
        Some("regroom-llc" | "llc") => return Some(Command::Llc { arguments: rest.to_vec() }),
        Some("regroom-ptxas" | "ptxas") => return Some(Command::Ptxas { arguments: rest.to_vec() }),
        _ => {}
    }
    if let Some(arguments) = wrap::arguments_from_clang(rest) {
        return Some(Command::Ptxas { arguments });
    }

    let (subcommand, rest) = rest.split_first()?;
    match subcommand.to_str()? {
        "llc" => Some(Command::Llc { arguments: rest.to_vec() }),
        "ptxas" => Some(Command::Ptxas { arguments: rest.to_vec() }),
        "wrap" => Some(Command::Wrap { arguments: rest.to_vec() }),
        _ => None,
    }
}
