//! `regroom analyze`, which counts each function's registers and explains its peak.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use super::args::{BudgetFlags, CommonFlags};
use super::{exit, input, output, terminal};
use crate::diagnostic::{Diagnostic, StandIn};
use crate::front::Subject;
use crate::inspect::{Analyzed, Wanted};
use crate::judge::{self, Baseline};
use crate::profile::Profile;
use crate::report::{self, Sections, Violations};
use crate::request::{Options, Request};
use crate::target::Target;
use crate::{pipeline, profile};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum AnalysisFormat {
    #[default]
    Text,
    Json,
    /// One self-contained page
    Html,
    /// Spills, and all that fails the run, for code scanning
    Sarif,
}

#[derive(Args)]
pub(super) struct Analyze {
    /// PTX, LLVM IR, MIR, a cubin, AMD's code object or assembly, an object, a library, a program, a wheel, a JIT's cache, or a folder; `-` is standard input
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// Rank the kernels by their time in this profile, take their launches from it, and say what is worth doing
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Say where the registers are live and where they spill, which values those are, and what would help
    #[arg(long)]
    explain: bool,
    /// Do not build the advice to see what it gives
    #[arg(long)]
    no_trials: bool,
    /// Show the counts and the peak after each machine pass
    #[arg(long)]
    by_pass: bool,
    /// List the code, with the live count beside each instruction
    #[arg(long)]
    annotate: bool,
    /// Say for each kernel what regroom did to it in the build, or why it did nothing
    #[arg(long)]
    decisions: bool,
    /// Exit with 1 if an entry of regroom.toml was not applied in the build, or matches no kernel
    #[arg(long)]
    require_applied: bool,
    #[command(flatten)]
    budgets: BudgetFlags,
    /// Exit with 1 only for what is worse than in this report of `--format json`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: AnalysisFormat,
    /// Where to write it
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    /// Also write the result into this folder, as `report.txt` and `report.html`; the Python package passes this
    #[arg(long, value_name = "FOLDER", hide = true)]
    views: Option<PathBuf>,
    /// A cubin was assembled from the PTX of the same name beside it; the Python package passes this for CuPy
    #[arg(long, hide = true)]
    ptx_beside: bool,
    #[command(flatten)]
    settings: CommonFlags,
}

impl Analyze {
    pub fn run(self) -> Result<ExitCode> {
        let is_page = self.format == AnalysisFormat::Html;
        if is_page && self.by_pass {
            bail!("--by-pass is printed as text or JSON, not as a page");
        }
        if self.views.is_some() {
            StandIn::Python.announce();
        }
        let options = Options {
            budgets: self.budgets.budget.clone(),
            has_ptx_beside: self.ptx_beside,
            ..self.settings.options()?
        };
        let subjects = input::read_subjects(&self.inputs)?;
        self.check_output(&subjects, &options)?;
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        let profile = self.profile.as_deref().map(profile::read).transpose()?;

        let analyzed = self.survey(&subjects, &options, profile.as_ref())?;
        output::check_sources(&analyzed.sources, &[&self.output])?;
        for warning in &analyzed.warnings {
            terminal::diagnose(warning);
        }
        if !self.require_applied {
            warn_of_unused_entries(&options, &analyzed.input, kernels_of(&analyzed));
        }
        if self.annotate
            && analyzed
                .functions
                .iter()
                .any(|function| function.virtual_figures.is_none() && function.machine.is_some())
        {
            terminal::diagnose(Diagnostic::warning(match analyzed.target {
                Target::Nvptx => "--annotate lists PTX, and some machine code has none; nvdisasm -plr lists that",
                Target::Amdgpu => "--annotate needs IR or MIR; llvm-objdump -d lists machine code",
            }));
        }

        let mut breaches = judge::breaches(&analyzed, &Request::of(&options))?;
        let judged = breaches.as_deref_mut().unwrap_or_default();
        let comparison = baseline.map(|baseline| baseline.compare(&analyzed, judged)).transpose()?;
        let unapplied = self.require_applied.then(|| judge::unapplied(&analyzed, &options)).transpose()?;
        let forbidden = judge::forbidden_launches(&analyzed, &options.settings);
        let violations = Violations { breaches, comparison, unapplied, forbidden };
        if let Some(folder) = &self.views {
            let text = terminal::without_colours(&report::analysis_text(&analyzed, self.sections()));
            let page = report::analysis_page(&analyzed, self.decisions);
            let [text_file, page_file] = ["report.txt", "report.html"].map(|name| folder.join(name));
            output::write_all(&[(&text_file, text.as_bytes()), (&page_file, page.as_bytes())])?;
        }
        output::write_all(&[(&self.output, self.report(&analyzed, &violations).as_bytes())])?;
        Ok(report_violations(&analyzed, &violations))
    }

    fn check_output(&self, subjects: &[Subject], options: &Options) -> Result<()> {
        let mut implied = output::files_behind(options);
        implied.extend(subjects.iter().flat_map(Subject::implied_paths));
        let mut also_read: Vec<&Path> = self.settings.files().collect();
        also_read.extend(implied.iter().map(PathBuf::as_path));
        also_read.extend(self.baseline.as_deref());
        also_read.extend(self.profile.as_deref());
        also_read.extend(self.inputs[1..].iter().map(PathBuf::as_path));
        output::check_distinct(&self.inputs[0], also_read, &[&self.output])
    }

    fn survey(&self, subjects: &[Subject], options: &Options, profile: Option<&Profile>) -> Result<Analyzed> {
        let is_explained = self.explain || self.format == AnalysisFormat::Html;
        let has_binaries = subjects.iter().any(|subject| matches!(subject, Subject::Binaries(_)));
        let has_verdicts = is_explained || self.format == AnalysisFormat::Sarif;
        // A library's kernels take long to build again, so that is done only when it is asked for.
        let may_try = !self.no_trials && (self.explain || !has_binaries);
        let wanted = Wanted {
            // A kernel that cannot be built has its lines only in the detail.
            detail: is_explained || self.annotate || (has_verdicts && !has_binaries),
            // A binary's PTX is looked at along with its machine code.
            machine_code: is_explained || (self.annotate && has_binaries),
            trials: (is_explained && may_try)
                || (profile.is_some() && !self.no_trials && self.format != AnalysisFormat::Sarif),
            verdicts: has_verdicts,
            cure_trials: has_verdicts && may_try,
            spill_lines: self.format == AnalysisFormat::Sarif,
            is_overview: self.format == AnalysisFormat::Html && !self.explain,
            spill_sites: self.format == AnalysisFormat::Html,
            by_pass: self.by_pass,
            kept_decisions: self.decisions || self.require_applied,
            ..Wanted::default()
        };
        let name = self.profile.as_deref().map(Path::to_string_lossy);
        Ok(pipeline::survey(subjects, options, name.as_deref().zip(profile), wanted, &terminal::task_bar("done")?)?)
    }

    fn sections(&self) -> Sections {
        Sections { explain: self.explain, annotate: self.annotate, by_pass: self.by_pass, decisions: self.decisions }
    }

    fn report(&self, analyzed: &Analyzed, violations: &Violations) -> String {
        let sections = self.sections();
        match self.format {
            AnalysisFormat::Text => {
                let text = report::analysis_text(analyzed, sections);
                if self.output == Path::new("-") {
                    terminal::for_stdout(text)
                } else {
                    terminal::without_colours(&text)
                }
            }
            AnalysisFormat::Json => report::analysis_json(analyzed, sections, violations),
            AnalysisFormat::Sarif => {
                report::analysis_sarif(analyzed, self.explain, violations, &std::env::current_dir().unwrap_or_default())
            }
            AnalysisFormat::Html => report::analysis_page(analyzed, self.decisions),
        }
    }
}

pub(super) fn kernels_of(analyzed: &Analyzed) -> impl Iterator<Item = &str> {
    analyzed.functions.iter().filter(|function| function.is_kernel()).map(|function| function.name.as_str())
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

/// Prints each reason to fail, and returns the exit code that follows.
pub(super) fn report_violations(analyzed: &Analyzed, violations: &Violations) -> ExitCode {
    for line in violations.lines(analyzed) {
        terminal::diagnose(&line);
    }
    if violations.fails(analyzed) { ExitCode::from(exit::FINDING) } else { ExitCode::SUCCESS }
}
