//! `regroom compile`, which writes assembly and says what was done to each kernel.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::analyze::warn_of_unused_entries;
use super::args::{CommonFlags, RewriteFlags};
use super::{input, output, terminal};
use crate::diagnostic::{Diagnostic, StandIn};
use crate::pipeline::{self, Compilation};
use crate::request::{self, Options, Rewriting};
use crate::rewrite::Compiled;
use crate::toolchain::Cache;
use crate::{Input, report};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Emit {
    /// The target's assembly
    #[default]
    #[value(alias = "asm")]
    Ptx,
    /// Machine IR that llc can resume
    Mir,
    /// The IR that llc would get, after --link, --fix and --specialize
    Ir,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Format {
    /// What was done, on standard error
    #[default]
    Text,
    /// Also a page with what was done, and the code before and after
    Html,
}

#[derive(Args)]
pub(super) struct Compile {
    /// PTX, LLVM IR as text or bitcode, or MIR; `-` is standard input
    input: PathBuf,
    /// Where to write; `-` is standard output. With `--format html`, a name that ends in `.html` gets the page alone
    #[arg(short, long, value_name = "OUT", required_unless_present = "format", required_if_eq("format", "text"))]
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value_t)]
    emit: Emit,
    /// How to report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Print only warnings, and use the cache of decisions; the Python package passes this
    #[arg(long, hide = true)]
    for_jit: bool,
    #[command(flatten)]
    settings: CommonFlags,
    #[command(flatten)]
    rewrite: RewriteFlags,
}

impl Compile {
    pub fn run(self) -> Result<ExitCode> {
        let emit = match self.emit {
            Emit::Ptx => request::Emit::Assembly,
            Emit::Mir => request::Emit::Mir,
            Emit::Ir => request::Emit::Ir,
        };
        let rewriting = Rewriting { emit, compare: self.format == Format::Html, ..self.rewrite.rewriting() };
        let (output, page) = self.destinations();
        let files = Files {
            input: &self.input,
            also_read: self.settings.files().collect(),
            output,
            page,
            table: self.rewrite.table.as_deref(),
        };
        let options = self.settings.options()?;
        // The Python package always names a strategy.
        if !self.for_jit {
            self.rewrite.check_strategy(&options)?;
        }

        let input = read_input(&files, &options)?;
        if self.for_jit {
            return compile_for_jit(&input, &files, &options, rewriting);
        }
        let compiled = compile(&input, &files, &options, &rewriting)?;
        if let (None, Some(page)) = (output, self.output.as_deref()) {
            terminal::diagnose(Diagnostic::note(format!("{} has the page, and no code was written", page.display())));
        }
        // IR is written before any kernel is looked at.
        if emit != request::Emit::Ir {
            warn_of_unused_entries(&options, input.name(), compiled.kernels.iter().map(|kernel| kernel.name.as_str()));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns where the code goes, and where the page does.
    fn destinations(&self) -> (Option<&Path>, Option<&Path>) {
        let is_page = |path: &Path| {
            path.extension().is_some_and(|end| ["html", "htm"].iter().any(|known| end.eq_ignore_ascii_case(known)))
        };
        match (self.format, self.output.as_deref()) {
            (Format::Text, code) => (code, None),
            (Format::Html, Some(page)) if is_page(page) => (None, Some(page)),
            (Format::Html, code) => (code, Some(Path::new("-"))),
        }
    }
}

/// The files that one compilation reads and writes.
pub(super) struct Files<'a> {
    pub input: &'a Path,
    /// The libraries, the host module and the response files.
    pub also_read: Vec<&'a Path>,
    pub output: Option<&'a Path>,
    pub page: Option<&'a Path>,
    pub table: Option<&'a Path>,
}

/// Reads the input, once it is clear that no output would be written over a file that is read.
pub(super) fn read_input(files: &Files<'_>, options: &Options) -> Result<Input> {
    let destinations: Vec<&Path> = [files.output, files.table, files.page].into_iter().flatten().collect();
    let behind_options = output::files_behind(options);
    let also_read = files.also_read.iter().copied().chain(behind_options.iter().map(PathBuf::as_path));
    output::check_distinct(files.input, also_read, &destinations)?;
    Ok(input::read(files.input)?)
}

/// Compiles, and writes the outputs. `regroom llc` does its work through this function too.
pub(super) fn compile(input: &Input, files: &Files<'_>, options: &Options, rewriting: &Rewriting) -> Result<Compiled> {
    let compilation = pipeline::compile(input, options, rewriting, &mut [], &terminal::task_bar("builds")?)?;
    print_diagnostics(&compilation);
    write_outputs(files, &compilation)?;
    Ok(compilation.compiled)
}

/// A JIT compiles the same modules in every run of its program, and each is only one of those that the settings are for.
fn compile_for_jit(input: &Input, files: &Files<'_>, options: &Options, rewriting: Rewriting) -> Result<ExitCode> {
    StandIn::Python.announce();
    let cache = Cache::from_environment(|warning| terminal::diagnose(Diagnostic::warning(warning)));
    let compilation = pipeline::compile(input, options, &Rewriting { cache, ..rewriting }, &mut [], &|_, _, _| {})?;
    for warning in &compilation.compiled.warnings {
        terminal::diagnose(warning);
    }
    write_outputs(files, &compilation)?;
    Ok(ExitCode::SUCCESS)
}

fn print_diagnostics(Compilation { compiled, savings, .. }: &Compilation) {
    let names = report::ShortNames::of(compiled.kernels.iter().map(|kernel| kernel.name.as_str()));
    print_outcomes("", compiled, &names);
    for saving in savings {
        terminal::diagnose(report::saving_text(saving, &names));
    }
    for warning in &compiled.warnings {
        terminal::diagnose(warning);
    }
}

/// Says what was done to each kernel, after `prefix`.
pub(super) fn print_outcomes(prefix: &str, compiled: &Compiled, names: &report::ShortNames<'_>) {
    let print = |text: String| terminal::diagnose(format!("{prefix}{}", text.trim_end()));
    for kernel in &compiled.kernels {
        if let Some(overlay) = &kernel.overlay {
            print(report::overlay_text(&kernel.name, overlay, names));
        }
        if let Some(outcome) = &kernel.spills_in_lds {
            print(report::spills_in_lds_text(&kernel.name, outcome, names));
        }
        if let Some(outcome) = &kernel.demotion {
            print(report::demotion_text(outcome, names));
        }
    }
}

fn write_outputs(files: &Files<'_>, compilation: &Compilation) -> Result<()> {
    let Compilation { compiled, comparison, .. } = compilation;
    let code = compiled.object.as_deref().unwrap_or(compiled.text.as_bytes());
    let mut outputs = Vec::from_iter(files.output.map(|path| (path, code)));

    let table;
    if let Some(path) = files.table {
        table = report::table_json(compilation);
        outputs.push((path, table.as_bytes()));
    }

    let page;
    if let Some((builds, path)) = comparison.as_ref().zip(files.page) {
        page = report::compile_page(compilation, builds);
        outputs.push((path, page.as_bytes()));
        let destinations: Vec<&Path> = outputs.iter().map(|&(path, _)| path).collect();
        output::check_sources(&builds.old.sources, &destinations)?;
        output::check_sources(&builds.new.sources, &destinations)?;
    }

    output::write_all(&outputs)
}
