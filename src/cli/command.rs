//! The list of subcommands.

use std::ffi::OsString;

use clap::{Parser, Subcommand};

use super::analyze::Analyze;
use super::args::ToolFlags;
use super::check::Check;
use super::compile::Compile;
use super::diff::Diff;
use super::experiment::ExperimentCommand;
use super::launches::Launches;
use super::tune::Tune;

/// Exact register counts, late-sized shared memory and register demotion for GPU kernels, from PTX or LLVM IR
#[derive(Parser)]
#[command(
    name = "regroom",
    version,
    after_help = "Exit codes: 0 done; 1 refused, or a finding; 2 bad usage or input; 3 a tool is missing or failed."
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Count each function's registers, find its peak, and explain it
    Analyze(Analyze),
    /// Compile, sizing shared arrays and moving registers into shared memory on the way
    Compile(Compile),
    /// Compare two builds, function by function
    Diff(Diff),
    /// Find what would make llc abort or ptxas reject the result, and mend it
    Check(Check),
    /// List the kernel launches in a profile or in a host module
    Launches(Launches),
    /// Stand in for llc; regroom's own options are spelled --regroom-OPTION
    Llc {
        /// llc's own arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "LLC-ARGS")]
        arguments: Vec<OsString>,
    },
    /// Stand in for ptxas; regroom's own options are spelled --regroom-OPTION
    Ptxas {
        /// ptxas's own arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "PTXAS-ARGS")]
        arguments: Vec<OsString>,
    },
    /// Run nvcc or clang with `regroom ptxas` as its ptxas; regroom's own options are spelled --regroom-OPTION
    Wrap {
        /// The compiler and its own arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
        arguments: Vec<OsString>,
    },
    /// Run variants of kernels in GPGPU-Sim or on a GPU, compare their outputs and report their speed
    Experiment {
        #[command(subcommand)]
        step: ExperimentCommand,
    },
    /// Time builds of each kernel, in your own program or from a manifest, and write the fastest into regroom.toml
    Tune(Tune),
    /// Show which tools were found
    Doctor {
        #[command(flatten)]
        tools: ToolFlags,
    },
    /// Print a completion script for a shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}
