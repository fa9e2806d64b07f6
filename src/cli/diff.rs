//! `regroom diff`, which compares two builds function by function.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::analyze::{kernels_of, report_violations, warn_of_unused_entries};
use super::args::{BudgetFlags, CommonFlags};
use super::{input, terminal};
use crate::diagnostic::Diagnostic;
use crate::front::PassedOver;
use crate::request::{Options, Request};
use crate::{judge, pipeline, report};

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
    /// The earlier build: anything that `analyze` takes, such as a library or a folder
    old: PathBuf,
    /// The later build, which budgets apply to
    new: PathBuf,
    /// Further pairs of an earlier and a later file
    #[arg(value_name = "OLD NEW")]
    more: Vec<PathBuf>,
    #[command(flatten)]
    budgets: BudgetFlags,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: DiffFormat,
    #[command(flatten)]
    settings: CommonFlags,
}

impl Diff {
    pub fn run(self) -> Result<ExitCode> {
        if self.old == self.new && self.old.as_os_str() == "-" {
            bail!("only one build can come from standard input");
        }

        let (pairs, []) = self.more.as_chunks() else {
            bail!("the files come in pairs of an earlier and a later one, and the last has no partner");
        };
        let (mut old, mut new) = (vec![self.old.clone()], vec![self.new.clone()]);
        for [earlier, later] in pairs {
            old.push(earlier.clone());
            new.push(later.clone());
        }
        let old = input::read_subjects(&old)?;
        let new = input::read_subjects(&new)?;
        let options = Options { budgets: self.budgets.budget.clone(), ..self.settings.options()? };
        let builds = pipeline::diff(&old, &new, &options)?;
        for warning in builds.old.warnings.iter().chain(&builds.new.warnings) {
            terminal::diagnose(warning);
        }
        for build in [&builds.old, &builds.new] {
            if let Some(phrase) = build.passed_over.and_then(PassedOver::phrase) {
                terminal::diagnose(Diagnostic::note(phrase).at(&build.input));
            }
        }
        warn_of_unused_entries(&options, &builds.new.input, kernels_of(&builds.new));

        let breaches = judge::breaches(&builds.new, &Request::of(&options))?;
        let text = match self.format {
            DiffFormat::Text => terminal::for_stdout(report::diff_text(&builds)),
            DiffFormat::Json => report::diff_json(&builds),
            DiffFormat::Markdown => report::diff_markdown(&builds),
        };
        terminal::print(text)?;
        let comparison = Some(judge::Comparison { known_faults: builds.known_faults(), ..Default::default() });
        Ok(report_violations(&builds.new, &report::Violations { breaches, comparison, ..Default::default() }))
    }
}
