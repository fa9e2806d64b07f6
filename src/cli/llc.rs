//! `regroom llc`, which takes llc's own command line, plus regroom's options spelled `--regroom-OPTION`.
//!
//! If neither those options nor the settings ask for a change, the process becomes llc, so that a build cannot tell the
//! difference. The settings hold for a whole project, so where they alone ask, llc also gets what regroom cannot handle.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use super::args::{ConfigFlag, IntakeFlags, LaunchFlags, RewriteFlags, ToolFlags};
use super::compile::{Files, compile, read_input};
use super::exit::exec;
use super::llc_args::{self, Invocation};
use super::{own_flags, response_files, terminal};
use crate::diagnostic::StandIn;
use crate::pipeline;
use crate::request::Rewriting;
use crate::toolchain::{Llc, interrupt};

/// Stand in for llc. Every other argument is llc's; without an option below or a rewrite in regroom.toml, llc itself is run
#[derive(Parser)]
#[command(name = "regroom llc")]
struct OwnFlags {
    #[command(flatten)]
    launch: LaunchFlags,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    intake: IntakeFlags,
    #[command(flatten)]
    rewrite: RewriteFlags,
    #[command(flatten)]
    tools: ToolFlags,
}

pub(super) fn run(arguments: &[OsString]) -> Result<ExitCode> {
    StandIn::Llc.announce();
    let expanded = response_files::expand(arguments)?;
    let split = own_flags::split::<OwnFlags>(&expanded.arguments);
    let own = split.flags;

    let rewriting = own.rewrite.rewriting();
    let mut options = own.tools.options();
    own.launch.apply(&mut options);
    own.intake.apply(&mut options)?;

    // Response files keep a long command line within the system's limit, but a pipe cannot be read twice.
    let can_pass_as_given = split.own.is_empty() && expanded.files.iter().all(|file| file.is_file());
    let for_llc = if can_pass_as_given { arguments } else { &split.others };
    let become_llc = |stdin: Option<&[u8]>| exec_llc(own.tools.llc.as_deref(), for_llc, stdin);
    if llc_args::asks_for_information(&split.others) {
        return become_llc(None);
    }

    options.settings = own.config.load()?;
    own.rewrite.check_strategy(&options)?;
    let flags_ask_nothing = rewriting.is_empty() && !options.mends();
    if flags_ask_nothing && !options.settings.has_goals() && !options.settings.has_overlays() {
        return become_llc(None);
    }
    let invocation = match Invocation::parse(&split.others) {
        Err(_) if flags_ask_nothing => return become_llc(None),
        invocation => invocation?,
    };

    interrupt::clean_up_on_signals()?;
    options.llc_flags = invocation.flags;
    options.exact_flags = true;
    let rewriting = Rewriting { emit: invocation.emit, ..rewriting };
    let files = Files {
        input: &invocation.input,
        also_read: own.intake.files().chain(expanded.files.iter().map(PathBuf::as_path)).collect(),
        output: Some(&invocation.output),
        page: None,
        table: own.rewrite.table.as_deref(),
    };
    let input = match read_input(&files, &options) {
        Err(_) if flags_ask_nothing && files.input.is_file() => return become_llc(None),
        input => input?,
    };

    // Standard input can be handed to llc as a copy. Any other pipe has been emptied for good.
    let is_stdin = files.input == "-";
    let fails_open = flags_ask_nothing && (is_stdin || files.input.is_file());
    if !fails_open || pipeline::settings_may_rewrite(&input, &options) {
        match compile(&input, &files, &options, &rewriting) {
            Ok(_) => return Ok(ExitCode::SUCCESS),
            Err(error) if !fails_open => return Err(error),
            Err(error) => terminal::diagnose(format!("regroom: warning: {} is left to llc: {error:#}", input.name())),
        }
    }
    become_llc(if is_stdin { Some(&input.bytes) } else { None })
}

/// Replaces this process with llc. It returns only if that fails.
fn exec_llc(path: Option<&Path>, arguments: &[OsString], stdin: Option<&[u8]>) -> Result<ExitCode> {
    let mut llc = Llc::bare_command(path)?;
    exec(llc.args(arguments), stdin)
}
