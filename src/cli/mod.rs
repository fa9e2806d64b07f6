//! The command: arguments to a request, results to files, errors to exit codes. It is no part of the library's API.

mod args;
mod doctor;
mod experiment;
mod output;
mod wrapper;

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use self::args::{Cli, Command, Emit, Format, Rewrite};
use crate::pipeline::{self, Options};
use crate::{Error, ErrorKind, Input, report};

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

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    // llc's arguments never go through clap, which would take `--help` and `--` for its own.
    let program = arguments.first().and_then(|program| Path::new(program).file_stem());
    if program.is_some_and(|name| name == "regroom-llc" || name == "llc") {
        return wrapper::run(&arguments[1..]);
    }
    if arguments.get(1).is_some_and(|first| first == "llc") {
        return wrapper::run(&arguments[2..]);
    }
    match Cli::parse_from(arguments).command {
        Command::Analyze { job, format } => {
            let analyzed = pipeline::analyze(&read(&job.input)?, &job.options())?;
            analyzed.warnings.iter().for_each(|warning| output::diagnose(warning));
            output::print(&match format {
                Format::Text => report::analysis_text(&analyzed),
                Format::Json => report::analysis_json(&analyzed),
            })?;
        }
        Command::Compile { job, output, rewrite, emit } => {
            compile(&job.input, &output, &job.options(), &rewrite, emit)?
        }
        Command::Llc { arguments } => return wrapper::run(&arguments),
        Command::Experiment { step } => return experiment::run(step),
        Command::Doctor { tools } => return doctor::run(&tools),
    }
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> Result<Input> {
    if path != "-" {
        return Ok(Input::read(path)?);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(Input::from_bytes("<stdin>", bytes))
}

fn compile(input: &Path, destination: &Path, options: &Options, rewrite: &Rewrite, emit: Emit) -> Result<()> {
    let destinations: Vec<&Path> = [Some(destination), rewrite.table.as_deref()].into_iter().flatten().collect();
    output::check_distinct(input, &destinations)?;
    let input = read(input)?;
    let bar = output::progress_bar("builds")?;
    let progress = |kernel: &str, done, most| {
        bar.set_message(kernel.to_owned());
        output::advance(&bar, done, most);
    };
    let compiled = pipeline::compile(&input, options, &rewrite.request(emit), &mut [], &progress);
    drop(bar);
    let compiled = compiled?;
    for outcome in compiled.kernels.iter().filter_map(|kernel| kernel.demotion.as_ref()) {
        output::diagnose(report::demotion_text(outcome).trim_end());
    }
    compiled.warnings.iter().for_each(|warning| output::diagnose(warning));
    let table = report::table_json(&compiled);
    output::write_all(destinations.into_iter().zip([&*compiled.text, &table]))
}
