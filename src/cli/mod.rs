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
mod diff;
mod doctor;
mod exit;
mod experiment;
mod input;
mod launches;
mod llc_args;
mod manual;
mod output;
mod response_files;
mod settings_file;
mod terminal;
mod wrapper;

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
            terminal::diagnose(&format!("regroom: {error:#}"));
            exit::for_error(&error)
        }
    }
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    // llc's arguments never go through clap, which would take `--help` and `--` for its own.
    if let Some(llc_arguments) = arguments_for_llc(&arguments) {
        return wrapper::run(llc_arguments);
    }

    let command = Cli::parse_from(arguments).command;
    interrupt::clean_up_on_signals()?;
    match command {
        Command::Analyze(analyze) => analyze.run(),
        Command::Compile(compile) => compile.run(),
        Command::Diff(diff) => diff.run(),
        Command::Check(check) => check.run(),
        Command::Launches(launches) => launches.run(),
        Command::Llc { arguments } => wrapper::run(&arguments),
        Command::Experiment { step } => experiment::run(step),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
        Command::Doctor { tools } => doctor::run(&tools),
    }
}

/// Returns llc's arguments if the command was started as `regroom llc`, or through a link that is named after llc.
fn arguments_for_llc(arguments: &[OsString]) -> Option<&[OsString]> {
    let (program, rest) = arguments.split_first()?;
    let name = Path::new(program).file_stem().unwrap_or_default();
    if name == "regroom-llc" || name == "llc" {
        return Some(rest);
    }
    match rest {
        [subcommand, rest @ ..] if subcommand == "llc" => Some(rest),
        _ => None,
    }
}
