//! `regroom llc`: llc's own command line, plus `--regroom-OPTION`.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser};

use super::args::{self, Intake, Launch, Rewrite, Tools};
use super::compile::{Files, compile};
use super::response_files;
use crate::Error;
use crate::pipeline::{Emit, Options, Request};
use crate::toolchain::{Llc, interrupt};

const PREFIX: &str = "regroom-";

/// llc's options whose value can be the next argument and can look like a file's name.
const VALUED: [&str; 12] = [
    "o",
    "O",
    "x",
    "I",
    "load",
    "mcpu",
    "march",
    "mtriple",
    "mattr",
    "filetype",
    "pass-remarks-output",
    "split-dwarf-file",
];

/// Stand in for llc. Every other argument is llc's; without an option below, llc itself is run
#[derive(Parser)]
#[command(name = "regroom llc")]
struct Own {
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    intake: Intake,
    #[command(flatten)]
    rewrite: Rewrite,
    #[command(flatten)]
    tools: Tools,
}

fn own_command() -> clap::Command {
    let help = clap::Arg::new("help").long("help").action(clap::ArgAction::Help).help("Print this help");
    Own::command().disable_help_flag(true).arg(help).mut_args(|arg| {
        let long = format!("{PREFIX}{}", arg.get_long().unwrap_or_default());
        arg.long(long)
    })
}

/// `name` and `value` of `-name`, `--name` or `-name=value`.
fn option(argument: &OsString) -> Option<(&str, Option<&str>)> {
    let text = argument.to_str()?.strip_prefix('-').filter(|rest| !rest.is_empty())?.trim_start_matches('-');
    Some(text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))))
}

pub(super) fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let command = own_command();
    let (mut own, mut theirs) = (vec![OsString::from("regroom llc")], Vec::new());
    let expanded = response_files::expand(arguments)?;
    let mut remaining = expanded.arguments.into_iter();
    while let Some(argument) = remaining.next() {
        let Some((name, value)) = option(&argument).filter(|(name, _)| name.starts_with(PREFIX)) else {
            theirs.push(argument);
            continue;
        };
        own.push(format!("--{name}{}", value.map(|value| format!("={value}")).unwrap_or_default()).into());
        let takes_value =
            command.get_arguments().any(|arg| arg.get_long() == Some(name) && arg.get_action().takes_values());
        own.extend((takes_value && value.is_none()).then(|| remaining.next()).flatten());
    }
    let had_own = own.len() > 1;
    let own = Own::from_arg_matches(&command.get_matches_from(own))?;

    let only_asks = theirs.iter().filter_map(option).any(|(name, _)| name == "version" || name.starts_with("help"));
    let options = own.intake.applied_to(args::options(&own.launch, &own.tools))?;
    if (own.rewrite.request().is_empty() && !options.mends()) || only_asks {
        // Response files keep a long command line within the system's limit, but a pipe cannot be read twice.
        let is_repeatable = !had_own && expanded.files.iter().all(|file| file.is_file());
        let mut llc = Llc::bare_command(own.tools.llc.as_deref())?;
        let error = llc.args(if is_repeatable { arguments } else { &theirs[..] }).exec();
        return Err(Error::tool(format!("cannot run `{}`: {error}", llc.get_program().display())).into());
    }
    interrupt::clean_up_on_signals()?;
    let (input, output, emit, llc_flags) = split_files(&theirs)?;
    let (options, request) =
        (Options { llc_flags, exact_flags: true, ..options }, Request { emit, ..own.rewrite.request() });
    let also_read = own.intake.files().chain(expanded.files.iter().map(PathBuf::as_path)).collect();
    compile(
        Files { input: &input, also_read, output: &output, table: own.rewrite.table.as_deref() },
        &options,
        &request,
    )?;
    Ok(ExitCode::SUCCESS)
}

/// The input, the output and its kind, and the other flags.
fn split_files(arguments: &[OsString]) -> Result<(PathBuf, PathBuf, Emit, Vec<String>)> {
    let (mut inputs, mut output, mut flags) = (Vec::<PathBuf>::new(), None, Vec::<String>::new());
    let mut remaining = arguments.iter();
    let (mut may_want_value, mut emit) = (false, Emit::Assembly);
    while let Some(argument) = remaining.next() {
        let text = |word: &OsString| word.to_str().map(String::from).with_context(|| format!("{word:?} is not UTF-8"));
        let Some((name, value)) = option(argument) else {
            // llc has thousands of options. A word after one is its value unless it is a file.
            if std::mem::take(&mut may_want_value)
                && argument != "-"
                && !Path::new(argument).exists()
                && argument_is_value(argument)
            {
                flags.push(text(argument)?);
            } else {
                inputs.push(argument.into());
            }
            continue;
        };
        let value = value.map(OsString::from).or_else(|| VALUED.contains(&name).then(|| remaining.next().cloned())?);
        may_want_value = value.is_none();
        match (name, value) {
            ("o", value) => output = Some(PathBuf::from(value.context("-o needs a file")?)),
            ("x" | "", _) => {}
            ("filetype", Some(kind)) if kind == "obj" => emit = Emit::Object,
            ("filetype", Some(kind)) if kind == "asm" => emit = Emit::Assembly,
            ("filetype", _) => bail!("regroom's options need -filetype=asm or -filetype=obj"),
            (name, Some(value)) => flags.push(format!("-{name}={}", text(&value)?)),
            (_, None) => flags.push(text(argument)?),
        }
    }
    if let [first, second, ..] = &inputs[..] {
        bail!("llc takes one input, but got {} and {}", first.display(), second.display());
    }
    let input = inputs.pop().unwrap_or_else(|| "-".into());
    Ok((
        input.clone(),
        output.unwrap_or_else(|| default_output(&input, if emit == Emit::Object { "o" } else { "s" })),
        emit,
        flags,
    ))
}

fn argument_is_value(argument: &OsString) -> bool {
    !Path::new(argument).extension().is_some_and(is_module_extension)
}

fn is_module_extension(extension: &OsStr) -> bool {
    ["ll", "bc", "mir"].iter().any(|kind| extension == *kind)
}

fn default_output(input: &Path, extension: &str) -> PathBuf {
    if input == "-" {
        input.to_owned()
    } else if input.extension().is_some_and(is_module_extension) {
        input.with_extension(extension)
    } else {
        let mut name = input.as_os_str().to_owned();
        name.push(format!(".{extension}"));
        name.into()
    }
}
