//! `regroom launches`, which lists the kernel launches in a profile or in a host module.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::terminal;
use crate::profile::{self, Opened};
use crate::request::Options;
use crate::{Error, Input, front, report};

#[derive(Clone, Copy, Default, ValueEnum)]
enum LaunchesFormat {
    #[default]
    Text,
    Json,
    /// The draft of an experiment's manifest, from the host's IR
    #[value(alias = "toml")]
    Manifest,
}

#[derive(Args)]
pub(super) struct Launches {
    /// A profiler's file, or the host's LLVM IR as text or bitcode; `-` is standard input
    #[arg(value_name = "PROFILE|HOST-IR")]
    input: PathBuf,
    /// How to print them
    #[arg(long, value_enum, default_value_t)]
    format: LaunchesFormat,
}

impl Launches {
    pub fn run(self) -> Result<ExitCode> {
        let file = Opened::at(&self.input)?;
        let start = Input::from_bytes(&file.name, file.start.as_slice());
        let is_ir = front::may_be_ir(&start) && !profile::has_profilers_lines(&file.start);
        let text = if is_ir { self.of_host(file)? } else { self.of_profile(file, &start)? };
        terminal::print(text)?;
        Ok(ExitCode::SUCCESS)
    }

    fn of_host(&self, file: Opened) -> Result<String> {
        let host = match &file.path {
            Some(path) => Input::read(path)?,
            None => Input::from_reader(&file.name.clone(), file.into_reader())?,
        };
        let sites = front::launches(&host, &Options::default())?;
        Ok(match self.format {
            LaunchesFormat::Text => terminal::for_stdout(report::launches_text(&sites)),
            LaunchesFormat::Json => report::launches_json(&sites),
            LaunchesFormat::Manifest => report::manifest_draft(&sites),
        })
    }

    fn of_profile(&self, file: Opened, start: &Input) -> Result<String, Error> {
        let Some(profile) = profile::read_if_profile(file)? else {
            return Err(
                front::not_host_ir(start).followed_by(format!("It is not a profile either: {}.", profile::KINDS))
            );
        };
        match self.format {
            LaunchesFormat::Text => Ok(terminal::for_stdout(report::profile_text(&profile))),
            LaunchesFormat::Json => Ok(report::profile_json(&profile)),
            LaunchesFormat::Manifest => {
                Err(Error::input("a profile has no arguments, so `--format manifest` needs the host's IR"))
            }
        }
    }
}
