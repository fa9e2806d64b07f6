//! `regroom analyze` and `regroom diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::args::Settings;
use super::{FINDING, output, read};
use crate::pipeline::{self, Breach, Budget, Wanted};
use crate::report::{self, Sections};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum AnalysisFormat {
    #[default]
    Text,
    Json,
    /// One self-contained page
    Html,
}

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
struct Budgets {
    /// Exit with 1 unless peak, registers or shared stays within N, or blocks reaches it
    #[arg(long, value_name = "KEY=N", value_delimiter = ',')]
    budget: Vec<Budget>,
}

#[derive(Args)]
pub(super) struct Analyze {
    /// LLVM IR as text or bitcode, or MIR; `-` is standard input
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

#[derive(Args)]
pub(super) struct Diff {
    /// The earlier build: IR or MIR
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

impl Analyze {
    pub fn run(self) -> Result<ExitCode> {
        let is_page = self.format == AnalysisFormat::Html;
        if is_page && self.by_pass {
            bail!("--by-pass is printed as text or JSON, not as a page");
        }
        output::check_distinct(&self.input, self.settings.files(), &[&self.output])?;
        let sections = Sections { explain: self.explain, annotate: self.annotate, by_pass: self.by_pass };
        let wanted =
            Wanted { detail: self.explain || self.annotate || is_page, by_pass: self.by_pass, ..Wanted::default() };
        let analyzed = pipeline::analyze(&read(&self.input)?, &self.settings.options()?, wanted)?;
        analyzed.warnings.iter().for_each(|warning| output::diagnose(warning));
        let breaches = pipeline::breaches(&analyzed, &self.budgets.budget)?;
        let text = match self.format {
            AnalysisFormat::Text => output::coloured_for(&self.output, report::analysis_text(&analyzed, sections)),
            AnalysisFormat::Json => {
                report::analysis_json(&analyzed, sections, (!self.budgets.budget.is_empty()).then_some(&breaches))
            }
            AnalysisFormat::Html => report::analysis_page(&[("", &analyzed)]),
        };
        output::write_all([(&*self.output, text.as_bytes())])?;
        Ok(verdict(&breaches))
    }
}

impl Diff {
    pub fn run(self) -> Result<ExitCode> {
        if self.old == self.new && self.old.as_os_str() == "-" {
            bail!("only one build can come from standard input");
        }
        let builds = pipeline::diff(&read(&self.old)?, &read(&self.new)?, &self.settings.options()?)?;
        builds.old.warnings.iter().chain(&builds.new.warnings).for_each(|warning| output::diagnose(warning));
        let breaches = pipeline::breaches(&builds.new, &self.budgets.budget)?;
        output::print(match self.format {
            DiffFormat::Text => output::coloured_for("-".as_ref(), report::diff_text(&builds)),
            DiffFormat::Json => report::diff_json(&builds),
            DiffFormat::Markdown => report::diff_markdown(&builds),
        })?;
        Ok(verdict(&breaches))
    }
}

fn verdict(breaches: &[Breach]) -> ExitCode {
    breaches.iter().for_each(|breach| output::diagnose(&report::breach_text(breach)));
    if breaches.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(FINDING) }
}
