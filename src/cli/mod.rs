//! The command: arguments to a request, results to files, errors to exit codes. It is no part of the library's API.

mod analyze;
mod args;
mod check;
mod compile;
mod doctor;
mod experiment;
mod launches;
mod manual;
mod output;
mod response_files;
mod wrapper;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use self::args::{Cli, Command};
use crate::toolchain::interrupt;
use crate::{Error, ErrorKind, Input};

const FINDING: u8 = 1;
const BAD_INPUT: u8 = 2;
const TOOL_FAILED: u8 = 3;

/// Runs the command on the process's arguments.
pub fn main() -> ExitCode {
    run(std::env::args_os().collect()).unwrap_or_else(|error| {
        output::diagnose(&format!("regroom: {error:#}"));
        ExitCode::from(match error.downcast_ref::<Error>().map(Error::kind) {
            Some(ErrorKind::Refused) => FINDING,
            Some(ErrorKind::Tool) => TOOL_FAILED,
            Some(ErrorKind::Input) | None => BAD_INPUT,
        })
    })
}

/// For a failure that cannot be returned. Nothing of the run is left behind.
pub fn exit_for_missing_tool(message: &str) -> ! {
    output::diagnose(&format!("regroom: {message}"));
    let _nothing_new = interrupt::clean_up();
    std::process::exit(TOOL_FAILED.into())
}

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    // llc's arguments never go through clap, which would take `--help` and `--` for its own.
    let program = arguments.first().and_then(|program| Path::new(program).file_stem());
    if program.is_some_and(|name| name == "regroom-llc" || name == "llc") {
        return wrapper::run(&arguments[1..]);
    }
    if arguments.get(1).is_some_and(|first| first == "llc") {
        return wrapper::run(&arguments[2..]);
    }
    let command = Cli::parse_from(arguments).command;
    interrupt::clean_up_on_signals()?;
    match command {
        Command::Analyze(analyze) => analyze.run(),
        Command::Compile(compile) => compile.run().map(|()| ExitCode::SUCCESS),
        Command::Diff(diff) => diff.run(),
        Command::Check(check) => check.run(),
        Command::Launches(launches) => launches.run().map(|()| ExitCode::SUCCESS),
        Command::Llc { arguments } => wrapper::run(&arguments),
        Command::Experiment { step } => experiment::run(step),
        Command::Completions { shell } => manual::completions(shell).map(|()| ExitCode::SUCCESS),
        Command::Man => manual::man_page().map(|()| ExitCode::SUCCESS),
        Command::Doctor { tools } => doctor::run(&tools),
    }
}

fn read(path: &Path) -> Result<Input> {
    Ok(if path == "-" { Input::from_reader("<stdin>", std::io::stdin().lock())? } else { Input::read(path)? })
}
