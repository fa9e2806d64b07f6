//! Where regroom stands in for another program, its own options are spelled `--regroom-OPTION` and picked out here.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, ArgAction, Command, Parser};

const PREFIX: &str = "regroom-";

/// A command line, sorted by who each argument is for.
pub(super) struct Split<T> {
    pub flags: T,
    /// These are the arguments that `flags` were parsed from.
    pub own: Vec<OsString>,
    pub others: Vec<OsString>,
}

/// Parses regroom's options out of `arguments`. On a mistake in them, or on `--regroom-help`, clap ends the process.
pub(super) fn split<T: Parser>(arguments: &[OsString]) -> Split<T> {
    let command = prefixed(T::command());
    let mut own = Vec::new();
    let mut others = Vec::new();

    let mut remaining = arguments.iter();
    while let Some(argument) = remaining.next() {
        let Some(option) = own_option(argument) else {
            others.push(argument.clone());
            continue;
        };
        // llc and ptxas have options with one dash as well as two, but clap needs two.
        own.push(OsString::from_iter([OsStr::new("--"), option]));
        if takes_value(&command, option)
            && let Some(value) = remaining.next()
        {
            own.push(value.clone());
        }
    }

    let flags = T::from_arg_matches(&command.get_matches_from(&own)).unwrap_or_else(|error| error.exit());
    Split { flags, own, others }
}

/// Gives every name the prefix, even that of `--help`.
fn prefixed(command: Command) -> Command {
    let help = Arg::new("help").long("help").action(ArgAction::Help).help("Print this help");
    command.no_binary_name(true).disable_help_flag(true).arg(help).mut_args(|arg| {
        let long = format!("{PREFIX}{}", arg.get_long().unwrap_or_default());
        arg.long(long)
    })
}

/// Returns the argument without its dashes, if it is one of regroom's.
fn own_option(argument: &OsStr) -> Option<&OsStr> {
    let bytes = argument.as_bytes();
    let option = bytes.strip_prefix(b"--").or_else(|| bytes.strip_prefix(b"-"))?;
    if option.starts_with(PREFIX.as_bytes()) { Some(OsStr::from_bytes(option)) } else { None }
}

/// Returns whether the next argument is the value of `option`, which it is not if `option` ends in `=VALUE`.
fn takes_value(command: &Command, option: &OsStr) -> bool {
    command.get_arguments().any(|arg| arg.get_long() == option.to_str() && arg.get_action().takes_values())
}
