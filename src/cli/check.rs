//! `regroom check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::args::{Launch, Linking, Machine, Tools, options};
use super::{FINDING, output, read};
use crate::pipeline::{self, Options};
use crate::report;

#[derive(Clone, Copy, Default, ValueEnum)]
enum CheckFormat {
    #[default]
    Text,
    Json,
}

#[derive(Args)]
pub(super) struct Check {
    /// LLVM IR as text or bitcode; `-` is standard input
    input: PathBuf,
    /// Write a mended module, in which visible symbols are renamed too
    #[arg(long, requires = "output")]
    fix: bool,
    /// Where to write it: text for .ll, bitcode for .bc, else as the input is
    #[arg(short, long, value_name = "OUT", requires = "fix")]
    output: Option<PathBuf>,
    /// Write every rename, as JSON
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
    /// How to print the findings
    #[arg(long, value_enum, default_value_t)]
    format: CheckFormat,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    linking: Linking,
    #[command(flatten)]
    tools: Tools,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let destinations: Vec<&Path> = self.output.iter().chain(&self.table).map(PathBuf::as_path).collect();
        output::check_distinct(&self.input, self.linking.files().chain(self.machine.files()), &destinations)?;
        let options = Options {
            fix: self.fix,
            libraries: self.linking.read()?,
            ..self.machine.applied_to(options(&self.launch, &self.tools))
        };
        let extension = self
            .output
            .as_deref()
            .and_then(Path::extension)
            .filter(|extension| *extension == "ll" || *extension == "bc");
        let input = read(&self.input)?;
        let checked = pipeline::check(&input, &options, extension.map(|extension| extension == "bc"))?;

        let table = report::renames_json(&checked);
        let module = self.output.as_deref().zip(checked.mended.as_deref());
        output::write_all(module.into_iter().chain(self.table.as_deref().map(|path| (path, table.as_bytes()))))?;
        let is_stdout_taken = destinations.contains(&Path::new("-"));
        let text = match self.format {
            CheckFormat::Text => output::coloured_for(
                if is_stdout_taken { "" } else { "-" }.as_ref(),
                report::check_text(input.name(), &checked),
            ),
            CheckFormat::Json => report::check_json(&checked),
        };
        if is_stdout_taken {
            output::diagnose(text.trim_end())
        } else {
            output::print(text)?
        }
        Ok(if checked.has_errors() { ExitCode::from(FINDING) } else { ExitCode::SUCCESS })
    }
}
