//! `regroom analyze`, which counts each function's registers and explains its peak.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::args::{Budgets, Settings};
use super::{exit, input, output, terminal};
use crate::pipeline::{self, Analyzed, Breach, Options, Wanted};
use crate::report::{self, Sections};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum AnalysisFormat {
    #[default]
    Text,
    Json,
    /// One self-contained page
    Html,
}

#[derive(Args)]
pub(super) struct Analyze {
    /// PTX, LLVM IR as text or bitcode, or MIR; `-` is standard input
    input: PathBuf,
    /// Say which values are live at the peak, where they come from, and what would help
    #[arg(long)]
    explain: bool,
    /// Show the counts and the peak after each machine pass
    #[arg(long)]
    by_pass: bool,
    /// List the code, with the live count beside each instruction
    #[arg(long)]
    annotate: bool,
    #[command(flatten)]
    budgets: Budgets,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: AnalysisFormat,
    /// Where to write it
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    settings: Settings,
}

impl Analyze {
    pub fn run(self) -> Result<ExitCode> {
        let is_page = self.format == AnalysisFormat::Html;
        if is_page && self.by_pass {
            bail!("--by-pass is printed as text or JSON, not as a page");
        }
        let options = self.settings.options()?;
        let also_read = self.settings.files().chain(options.settings.file.as_deref());
        output::check_distinct(&self.input, also_read, &[&self.output])?;

        let input = input::read(&self.input)?;
        let needs_detail = self.explain || self.annotate || is_page;
        let wanted = Wanted { detail: needs_detail, by_pass: self.by_pass, ..Wanted::default() };
        let analyzed = pipeline::analyze(&input, &options, wanted)?;
        for warning in &analyzed.warnings {
            terminal::diagnose(warning);
        }
        warn_of_unused_entries(&options, input.name(), kernels_of(&analyzed));

        let breaches = pipeline::breaches(&analyzed, &self.budgets.budget, &options.settings)?;
        let text = self.report(&analyzed, breaches.as_deref());
        output::write_all(&[(&self.output, text.as_bytes())])?;
        Ok(report_breaches(&breaches.unwrap_or_default()))
    }

    fn report(&self, analyzed: &Analyzed, breaches: Option<&[Breach]>) -> String {
        let sections = Sections { explain: self.explain, annotate: self.annotate, by_pass: self.by_pass };
        match self.format {
            AnalysisFormat::Text => {
                let text = report::analysis_text(analyzed, sections);
                if self.output == Path::new("-") {
                    terminal::for_stdout(text)
                } else {
                    terminal::without_colours(&text)
                }
            }
            AnalysisFormat::Json => report::analysis_json(analyzed, sections, breaches),
            AnalysisFormat::Html => report::analysis_page(&[("", analyzed)]),
        }
    }
}

pub(super) fn kernels_of(analyzed: &Analyzed) -> impl Iterator<Item = &str> {
    analyzed.functions.iter().filter(|function| function.kernel).map(|function| function.name.as_str())
}

/// Warns of the entries of the settings that apply to none of the `kernels`.
///
/// Under `--function` the other kernels are not looked at, so nothing can be said.
pub(super) fn warn_of_unused_entries<'a>(options: &Options, input: &str, kernels: impl Iterator<Item = &'a str>) {
    if options.function.is_some() {
        return;
    }
    for warning in options.settings.unused_entries(input, &kernels.collect::<Vec<_>>()) {
        terminal::diagnose(&warning);
    }
}

/// Prints each broken budget, and returns the exit code that follows.
pub(super) fn report_breaches(breaches: &[Breach]) -> ExitCode {
    for breach in breaches {
        terminal::diagnose(&report::breach_text(breach));
    }
    if breaches.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(exit::FINDING) }
}
