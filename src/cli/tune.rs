//! `regroom tune`, which measures builds of each kernel and writes the fastest into the settings.
//!
//! It measures either the launches that a manifest describes, or the user's own program.

use std::fmt::Display;
use std::num::NonZeroU8;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use toml_edit::DocumentMut;

use super::experiment::{self, How, Means};
use super::settings_edit::{self, Decided, Launch};
use super::{output, settings_file, terminal};
use crate::diagnostic::Diagnostic;
use crate::experiment::{Choice, choose};
use crate::request::{Settings, toml_file};
use crate::target::Processor;
use crate::toolchain::Cache;
use crate::tuning::{Build, Entrant, Profiler, Project, Tuned, Tuner, Undo};
use crate::{Error, report, toolchain};

/// Without `--out`, this folder beside the settings has the measurements until the tuning is over.
const USUAL_FOLDER: &str = ".regroom-tune";
/// The project's own build chooses its tools, and its program runs where `tune` does.
const FOR_MANIFESTS: [&str; 10] =
    ["manifest", "runner", "executor", "sbatch", "jobs", "job_timeout", "llc", "ptxas", "ptxas_flags", "timeout"];

#[derive(Clone, Copy, ValueEnum)]
enum ProfilerName {
    /// Nsight Systems [default]
    Nsys,
    /// The run's command writes a profile to the path in $REGROOM_PROFILE
    None,
}

#[derive(Args)]
pub(super) struct Tune {
    /// The TOML file that says how to launch each kernel, in place of --build and --run
    #[arg(required_unless_present_any = ["build", "run"])]
    manifest: Option<PathBuf>,
    /// The command that builds your program through `regroom wrap`
    #[arg(long, value_name = "COMMAND", requires = "run", conflicts_with_all = FOR_MANIFESTS)]
    build: Option<String>,
    /// The command that runs it. Its exit status is the only check of the results
    #[arg(long, value_name = "COMMAND", requires = "build", conflicts_with = "manifest")]
    run: Option<String>,
    /// What times the program's kernels
    #[arg(long, value_enum, requires = "build", conflicts_with = "manifest")]
    profiler: Option<ProfilerName>,
    /// How often each build of the program is run
    #[arg(long, value_name = "N", default_value = "3", conflicts_with = "manifest")]
    runs: NonZeroU8,
    /// The settings to write the goals into [default: $REGROOM_CONFIG, then the nearest regroom.toml upwards, or a new one]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the measurements in this folder, and reuse those that are there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten, next_help_heading = "With a manifest")]
    how: How,
    #[command(flatten)]
    means: Means,
}

impl Tune {
    pub fn run(mut self) -> Result<ExitCode> {
        let path = self.output.clone().or_else(|| settings_file::locate(None));
        let path = path.unwrap_or_else(|| settings_file::FILE_NAME.into());
        if path == Path::new("-") {
            return Err(Error::input("-o must name a file, since the results go to standard output").into());
        }
        match self.manifest.take() {
            Some(manifest) => self.on_manifest(&manifest, &path),
            None => self.on_program(&path),
        }
    }

    fn on_manifest(self, manifest: &Path, path: &Path) -> Result<ExitCode> {
        output::check_distinct(manifest, [], &[path])?;
        // A mistake in the settings must show before the measuring, which may take hours.
        let (settings, _) = read_settings(path)?;

        let temporary = toolchain::temporary_folder()?;
        let folder = self.out.as_deref().unwrap_or(temporary.inner.path());
        let results = experiment::measure(manifest, &self.means, Some(settings), self.how, folder)?;
        let gpu = results.settings.get("gpu").and_then(|gpu| gpu.parse().ok());

        let mut decisions = Vec::new();
        for choice in choose(&results) {
            terminal::print(format!("{}: {}\n", choice.untouched.kernel, describe(&choice)))?;
            let run = choice.untouched;
            let exactly = choice.winner.and_then(|(winner, _)| winner.exactly.as_ref());
            decisions.push(Decided {
                symbol: &run.entry,
                pattern: &run.entry,
                gpu,
                launch: Launch::OfManifest { block: &run.block, dynamic_shared: run.dynamic_shared },
                build: exactly.map(|exactly| (exactly.max_regs, exactly.build.clone())),
            });
        }
        write_decisions(path, &decisions)?;
        Ok(experiment::exit_code(&results))
    }

    fn on_program(self, path: &Path) -> Result<ExitCode> {
        let (settings, document) = read_settings(path)?;
        let project = self.project(path, &settings)?;
        let _lock = experiment::lock_folder(&project.folder);

        let with_builds = |builds: &[(&Entrant, Option<Build>)]| {
            let decisions: Vec<_> = builds.iter().map(|&(entrant, build)| decided(entrant, build)).collect();
            Ok(settings_edit::with_decisions(path, document.clone(), &decisions)?)
        };
        let tuner = Tuner {
            project: &project,
            settings: &settings,
            with_builds: &with_builds,
            check_settings: &|read| self.check_settings(read, path, &settings),
            runs: self.runs.get().into(),
            progress: &terminal::diagnose,
        };
        let is_applied = tuner.tune(&|tuned: &Tuned| {
            terminal::print(report::tuning_text(tuned))?;
            // Each new entry goes first, so the hottest kernel ends up on top.
            let decisions = tuned.kernels.iter().rev().map(|kernel| decided(&kernel.entrant, kernel.winner));
            let undo = undo_for(path)?;
            write_decisions(path, &Vec::from_iter(decisions))?;
            Ok(undo)
        })?;

        if self.out.is_none() {
            std::fs::remove_dir_all(&project.folder).with_context(|| format!("cannot remove {USUAL_FOLDER}"))?;
        }
        if !is_applied {
            let advice =
                format!("the build does not read {}; name it in $REGROOM_CONFIG when you build", path.display());
            if self.output.is_none() {
                return Err(Error::refused(advice).into());
            }
            terminal::diagnose(Diagnostic::warning(advice));
        }
        Ok(ExitCode::SUCCESS)
    }

    fn project(&self, path: &Path, settings: &Settings) -> Result<Project> {
        const NO_NSYS: &str = "nsys is neither on PATH nor in the CUDA toolkit. Install Nsight Systems, or give \
            `--profiler none` and have the run's command write a profile to the path in $REGROOM_PROFILE";

        let profiler = match self.profiler {
            Some(ProfilerName::None) => Profiler::None,
            _ => Profiler::Nsys(toolchain::toolkit_program("nsys").ok_or_else(|| Error::tool(NO_NSYS))?),
        };
        let folder = match &self.out {
            Some(out) => out.join("regroom-tune"),
            None => path.with_file_name(USUAL_FOLDER),
        };
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        output::write_all(&[(&folder.join(".gitignore"), b"*\n")])?;

        let triggers = [settings.file.clone(), settings_file::locate(None), Cache::stamp_for_no_settings()];
        Ok(Project {
            // clap requires both commands here.
            build: self.build.clone().unwrap_or_default(),
            run: self.run.clone().unwrap_or_default(),
            profiler,
            folder: folder.canonicalize()?,
            triggers: triggers.into_iter().flatten().collect(),
        })
    }

    /// Unless the user names another file, the winners must go to the one that the build has `read`, if it has read any.
    fn check_settings(&self, read: Option<&Path>, path: &Path, settings: &Settings) -> Result<()> {
        let Some(read) = read.filter(|_| self.output.is_none()) else { return Ok(()) };
        if settings.file.as_ref().is_some_and(|source| source.canonicalize().ok() == read.canonicalize().ok()) {
            return Ok(());
        }
        let (read, path) = (read.display(), path.display());
        Err(Error::input(format!("the build reads {read}, and the winners would go to {path}; give -o {read}")).into())
    }
}

fn decided(entrant: &Entrant, build: Option<Build>) -> Decided<'_> {
    Decided {
        symbol: &entrant.symbol,
        pattern: &entrant.pattern,
        gpu: Some(Processor::Nvidia(entrant.gpu)),
        launch: Launch::OfProfile { usual_block: entrant.usual_block },
        build: build.map(|build| (build.cap, build.candidate.to_string())),
    }
}

fn undo_for(path: &Path) -> Result<Undo> {
    let before = path.exists().then(|| std::fs::read(path)).transpose()?;
    let path = path.to_owned();
    Ok(Box::new(move || match before {
        Some(bytes) => output::write_all(&[(&path, &bytes)]),
        None => Ok(std::fs::remove_file(&path)?),
    }))
}

/// The file is read again, since the user may have edited it during the measuring.
fn write_decisions(path: &Path, decisions: &[Decided<'_>]) -> Result<()> {
    let (settings, document) = read_settings(path)?;
    let before = document.to_string();
    let text = settings_edit::with_decisions(path, document, decisions)?;
    if decisions.is_empty() || (text == before && path.exists()) {
        terminal::diagnose(format!("{} stays as it is", path.display()));
        return Ok(());
    }
    output::write_all(&[(path, text.as_bytes())])?;
    let copied = settings.file.filter(|source| source != path);
    let origin = copied.map(|source| format!(", as a copy of {} with these goals", source.display()));
    terminal::diagnose(format!("wrote {}{}", path.display(), origin.unwrap_or_default()));
    Ok(())
}

/// Returns what the file means, and its text in a form that keeps its comments through an edit.
///
/// A new file would hide the settings above it, so it starts as a copy of those.
fn read_settings(path: &Path) -> Result<(Settings, DocumentMut)> {
    let folder = path.with_file_name(".").canonicalize().with_context(|| format!("cannot write {}", path.display()))?;
    let source = if path.exists() { Some(path.to_owned()) } else { settings_file::nearest_from(&folder) };
    let Some(source) = source else { return Ok((Settings::default(), "version = 1\n".parse()?)) };

    let text = toml_file::read_text(&source, "the settings")?;
    let mistake = |reason: &dyn Display| Error::input(format!("{}: {reason}", source.display()));
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err(mistake(&"it is not UTF-8, so an edit would garble it; save it as UTF-8").into());
    }
    Ok((settings_file::parse(&source, &text)?, text.parse().map_err(|error| mistake(&error))?))
}

fn describe(choice: &Choice<'_>) -> String {
    match choice.winner {
        Some((run, speedup)) => format!("{}, at {speedup:.3} times the speed", run.goal),
        None => "left alone, since no candidate beats it by more than the noise".to_owned(),
    }
}
