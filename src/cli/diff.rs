//! `regroom diff`, which compares two builds function by function.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::analyze::{kernels_of, report_breaches, warn_of_unused_entries};
use super::args::{Budgets, Settings};
use super::{input, terminal};
use crate::{pipeline, report};

#[derive(Clone, Copy, Default, ValueEnum)]
enum DiffFormat {
    #[default]
    Text,
    Json,
    /// For a pull request
    #[value(alias = "md")]
    Markdown,
}

#[derive(Args)]
pub(super) struct Diff {
    /// The earlier build: PTX, IR or MIR
    old: PathBuf,
    /// The later build, which budgets apply to
    new: PathBuf,
    #[command(flatten)]
    budgets: Budgets,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: DiffFormat,
    #[command(flatten)]
    settings: Settings,
}

impl Diff {
    pub fn run(self) -> Result<ExitCode> {
        if self.old == self.new && self.old.as_os_str() == "-" {
            bail!("only one build can come from standard input");
        }

        let old = input::read(&self.old)?;
        let new = input::read(&self.new)?;
        let options = self.settings.options()?;
        let builds = pipeline::diff(&old, &new, &options)?;
        for warning in builds.old.warnings.iter().chain(&builds.new.warnings) {
            terminal::diagnose(warning);
        }
        warn_of_unused_entries(&options, new.name(), kernels_of(&builds.new));

        let breaches = pipeline::breaches(&builds.new, &self.budgets.budget, &options.settings)?.unwrap_or_default();
        let text = match self.format {
            DiffFormat::Text => terminal::for_stdout(report::diff_text(&builds)),
            DiffFormat::Json => report::diff_json(&builds),
            DiffFormat::Markdown => report::diff_markdown(&builds),
        };
        terminal::print(text)?;
        Ok(report_breaches(&breaches))
    }
}
