//! `regroom check`, which finds what would make llc abort or ptxas reject the result, and can mend it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::args::{ConfigFlag, LaunchFlags, LinkFlags, MachineFlags, ToolFlags};
use super::{exit, input, output, terminal};
use crate::front::Checked;
use crate::request::Options;
use crate::{pipeline, report};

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
    machine: MachineFlags,
    #[command(flatten)]
    launch: LaunchFlags,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    linking: LinkFlags,
    #[command(flatten)]
    tools: ToolFlags,
}

impl Check {
    pub fn run(self) -> Result<ExitCode> {
        let destinations: Vec<&Path> = self.output.iter().chain(&self.table).map(PathBuf::as_path).collect();
        let options = self.options()?;
        let behind_options = output::files_behind(&options);
        let also_read = self.linking.files().chain(behind_options.iter().map(PathBuf::as_path));
        output::check_distinct(&self.input, also_read, &destinations)?;

        let input = input::read(&self.input)?;
        let checked = pipeline::check(&input, &options, self.wants_bitcode())?;
        for warning in &checked.warnings {
            terminal::diagnose(warning);
        }
        self.write_outputs(&checked)?;

        let is_stdout_taken = destinations.contains(&Path::new("-"));
        let text = match self.format {
            CheckFormat::Text if is_stdout_taken => {
                terminal::without_colours(&report::check_text(input.name(), &checked))
            }
            CheckFormat::Text => terminal::for_stdout(report::check_text(input.name(), &checked)),
            CheckFormat::Json => report::check_json(&checked),
        };
        if is_stdout_taken {
            terminal::diagnose(text.trim_end());
        } else {
            terminal::print(text)?;
        }
        Ok(if checked.has_errors() { ExitCode::from(exit::FINDING) } else { ExitCode::SUCCESS })
    }

    fn options(&self) -> Result<Options> {
        let mut options = self.tools.options();
        options.fix = self.fix;
        options.settings = self.config.load()?;
        self.launch.apply(&mut options);
        self.machine.apply(&mut options);
        self.linking.apply(&mut options)?;
        Ok(options)
    }

    /// Returns whether the output's extension asks for bitcode or for text, or `None` if it says neither.
    fn wants_bitcode(&self) -> Option<bool> {
        match self.output.as_ref()?.extension().and_then(OsStr::to_str) {
            Some("bc") => Some(true),
            Some("ll") => Some(false),
            _ => None,
        }
    }

    fn write_outputs(&self, checked: &Checked) -> Result<()> {
        let table = report::renames_json(checked);
        let mut outputs: Vec<(&Path, &[u8])> = Vec::new();
        if let (Some(path), Some(module)) = (&self.output, &checked.mended) {
            outputs.push((path, module));
        }
        if let Some(path) = &self.table {
            outputs.push((path, table.as_bytes()));
        }
        output::write_all(&outputs)
    }
}
