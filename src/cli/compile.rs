//! `regroom compile`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::args::{Rewrite, Settings};
use super::{output, read};
use crate::pipeline::{self, Options, Request};
use crate::report;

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
    /// Also a page with the pressure before and after, on standard output
    Html,
}

#[derive(Args)]
pub(super) struct Compile {
    /// LLVM IR as text or bitcode, or MIR; `-` is standard input
    input: PathBuf,
    /// Where to write; `-` is standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What to write
    #[arg(long, value_enum, default_value_t)]
    emit: Emit,
    /// How to report
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    rewrite: Rewrite,
}

impl Compile {
    pub fn run(self) -> Result<()> {
        let emit = match self.emit {
            Emit::Ptx => pipeline::Emit::Assembly,
            Emit::Mir => pipeline::Emit::Mir,
            Emit::Ir => pipeline::Emit::Ir,
        };
        let request = Request { emit, compare: self.format == Format::Html, ..self.rewrite.request() };
        let (table, also_read) = (self.rewrite.table.as_deref(), self.settings.files().collect());
        compile(
            Files { input: &self.input, also_read, output: &self.output, table },
            &self.settings.options()?,
            &request,
        )
    }
}

pub(super) struct Files<'a> {
    pub input: &'a Path,
    pub also_read: Vec<&'a Path>,
    pub output: &'a Path,
    pub table: Option<&'a Path>,
}

pub(super) fn compile(files: Files<'_>, options: &Options, request: &Request) -> Result<()> {
    let Files { input, also_read, output, table } = files;
    let page = request.compare.then_some(Path::new("-"));
    output::check_distinct(input, also_read, &[Some(output), table, page].into_iter().flatten().collect::<Vec<_>>())?;
    let input = read(input)?;
    let bar = output::progress_bar("builds")?;
    let progress = |kernel: &str, done, most| {
        bar.set_message(kernel.to_owned());
        output::advance(&bar, done, most);
    };
    let compiled = pipeline::compile(&input, options, request, &mut [], &progress);
    drop(bar);
    let compiled = compiled?;
    for outcome in compiled.kernels.iter().filter_map(|kernel| kernel.demotion.as_ref()) {
        output::diagnose(report::demotion_text(outcome).trim_end());
    }
    compiled.savings.iter().for_each(|saving| output::diagnose(&report::saving_text(saving)));
    compiled.warnings.iter().for_each(|warning| output::diagnose(warning));

    let mut reports = Vec::from_iter(table.map(|table| (table, report::table_json(&compiled))));
    if let Some((page, builds)) = page.zip(compiled.comparison.as_ref()) {
        reports.push((page, report::analysis_page(&[("before", &builds.old), ("after", &builds.new)])));
    }
    let reports = reports.iter().map(|(path, text)| (*path, text.as_bytes()));
    output::write_all(
        [(output, compiled.object.as_deref().unwrap_or(compiled.text.as_bytes()))].into_iter().chain(reports),
    )
}
