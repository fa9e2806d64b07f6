//! `regroom launches`, which lists the kernel launches in a host module.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::{input, terminal};
use crate::request::Options;
use crate::{front, report};

#[derive(Clone, Copy, Default, ValueEnum)]
enum LaunchesFormat {
    #[default]
    Text,
    Json,
    /// The draft of an experiment's manifest
    #[value(alias = "toml")]
    Manifest,
}

#[derive(Args)]
pub(super) struct Launches {
    /// The host's LLVM IR as text or bitcode; `-` is standard input
    #[arg(value_name = "HOST-IR")]
    input: PathBuf,
    /// How to print them
    #[arg(long, value_enum, default_value_t)]
    format: LaunchesFormat,
}

impl Launches {
    pub fn run(self) -> Result<ExitCode> {
        let host = input::read(&self.input)?;
        let sites = front::launches(&host, &Options::default())?;
        let text = match self.format {
            LaunchesFormat::Text => terminal::for_stdout(report::launches_text(&sites)),
            LaunchesFormat::Json => report::launches_json(&sites),
            LaunchesFormat::Manifest => report::manifest_draft(&sites),
        };
        terminal::print(text)?;
        Ok(ExitCode::SUCCESS)
    }
}
