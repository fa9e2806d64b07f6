//! `regroom wrap`, which runs nvcc or clang with `regroom ptxas` in the place of their ptxas.
//!
//! Each compiler has an option for that. The steps, their order, their files and their errors all stay the compiler's
//! own business. This process becomes the compiler, unless it has to add to a list of dependencies or to look at the
//! object afterwards.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use clap::Parser;
use regex::bytes::Regex;

use super::compiler_cache::{self, Call};
use super::compiler_steps::{FrontEnd, Steps};
use super::depfile::Dependencies;
use super::drop_in::{self, DropIn, Task};
use super::exit::{self, exec};
use super::own_flags::{self, Split};
use super::{ptx_alone, settings_file};
use crate::Error;
use crate::toolchain::Cache;
use crate::tuning::Trial;

/// clang takes a program for ptxas, but no arguments for it. They are in this variable, quoted as for a shell.
const HANDOVER: &str = "REGROOM_PTXAS_OPTIONS";

const WITHOUT_REGROOM: &str = "it runs without regroom";
const NO_GOALS: &str = "the goals do not apply to that code";

/// Run nvcc or clang with `regroom ptxas` as its ptxas. Where no kernel has a goal, the compiler is simply run
#[derive(Parser)]
#[command(name = "regroom wrap", override_usage = "regroom wrap [OPTIONS] [ccache] COMPILER [ARGS]...")]
struct OwnFlags {
    #[command(flatten)]
    drop_in: DropIn,
}

/// One call of a compiler that regroom knows, on its way to being run.
struct Wrapped {
    drop_in: DropIn,
    /// The arguments that `drop_in` was parsed from.
    own: Vec<OsString>,
    front_end: FrontEnd,
    steps: Steps,
    call: Call,
    variables: Vec<(&'static str, OsString)>,
}

pub(super) fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let Split { flags: OwnFlags { drop_in }, own, others } = own_flags::split(arguments);
    let Some((program, arguments)) = others.split_first() else {
        bail!("name the compiler, as in `regroom wrap nvcc -c kernel.cu`");
    };
    if program == "--help" || program == "-h" {
        return run(&["--regroom-help".into()]);
    }
    if program.as_bytes().starts_with(b"-") {
        bail!("`{}` is no compiler; regroom's own options are spelled --regroom-OPTION here", program.display());
    }

    drop_in.refuse_dynamic_slab()?;
    drop_in::silence_panics();
    let call = Call::new(program, arguments);
    match drop_in.fail_open(WITHOUT_REGROOM, || examine(&drop_in, &call))? {
        Some((front_end, steps)) => Wrapped { drop_in, own, front_end, steps, call, variables: Vec::new() }.run(),
        None => exec(&mut call.command(), None),
    }
}

/// Returns what the call is going to do, or `None` if that is none of regroom's business.
fn examine(drop_in: &DropIn, call: &Call) -> Result<Option<(FrontEnd, Steps)>> {
    let is_under_ccache = compiler_cache::is_under_ccache();
    let is_declined = drop_in.has_named_settings() && drop_in.config.path().is_none() && !drop_in.has_goal_in_flags();
    if is_check_of_cmake() || (is_declined && !is_under_ccache && Trial::from_environment().is_none()) {
        return Ok(None);
    }
    let front_end = match FrontEnd::of(&call.compiler) {
        Ok(front_end) => front_end,
        Err(_) if drop_in.task()?.is_none() => return Ok(None),
        Err(error) => return Err(error.into()),
    };

    let steps = Steps::of(front_end, &call.compiler, &call.arguments)?;
    // ccache preprocesses first. If that fails, it stores nothing, and replaces itself with the real call.
    if is_under_ccache && !steps.has_argument(&["-E"]) && !steps.cuda_sources.is_empty() {
        let problem = "ccache runs regroom, and would not see the settings change; write `regroom wrap ccache` instead";
        return Err(Error::refused(problem).into());
    }
    Ok(Some((front_end, steps)))
}

/// CMake's `try_compile` builds its own little sources, in these folders.
fn is_check_of_cmake() -> bool {
    let is_scratch =
        |folder: &Path| folder.ends_with("CMakeFiles/CMakeScratch") || folder.ends_with("CMakeFiles/CMakeTmp");
    std::env::current_dir().is_ok_and(|folder| folder.ancestors().any(is_scratch))
}

impl Wrapped {
    fn run(mut self) -> Result<ExitCode> {
        // This failure keeps a ccache in front of regroom from storing an object whose settings it does not know.
        if !self.steps.cuda_sources.is_empty() && compiler_cache::is_under_ccache() {
            return Err(Error::refused("ccache must come after `regroom wrap`").into());
        }

        if let Some(file) = self.drop_in.fail_open(WITHOUT_REGROOM, || self.settings_beside_sources())? {
            self.variables.push((settings_file::VARIABLE, file.clone().into()));
            self.drop_in.config.config = Some(file);
        }
        let task = self.drop_in.fail_open(WITHOUT_REGROOM, || self.drop_in.task())?;
        let mut gaps = Vec::new();
        if let Some(asked) = &task {
            let is_link_time =
                self.drop_in.fail_open(NO_GOALS, || refuse_link_time_code(&self.steps.arguments))?.is_none();
            if !is_link_time && !self.steps.cuda_sources.is_empty() {
                gaps = ptx_alone::gaps(&self.steps, asked);
            }
        }

        let trial = Trial::from_environment();
        if let Some(trial) = &trial {
            // An object from a cache would never reach the stand-in.
            self.call.launcher.clear();
            self.variables.push(trial.wrappers_variable());
        }
        let settings = self.drop_in.config.path().or_else(|| self.in_place_of_settings(trial.as_ref()));
        let mut dependencies = Dependencies::new(&self.steps, settings.as_slice());
        let stand_in = match task {
            Some(_) => self.drop_in.fail_open(WITHOUT_REGROOM, || self.stand_in())?,
            None => None,
        };
        if let Some(dependencies) = &mut dependencies {
            dependencies.begin(self.front_end, &self.steps, &mut self.call.arguments);
        }
        if let Some(stand_in) = stand_in {
            self.put_in(stand_in);
        }

        let mut command = self.call.command();
        command.envs(self.variables.iter().cloned());
        if dependencies.is_none() && gaps.is_empty() {
            return exec(&mut command, None);
        }
        if let Some(dependencies) = &mut dependencies {
            dependencies.capture(&mut command)?;
        }
        let status = exit::run_in_place(&mut command)?;

        let mut verdict = Ok(());
        if status.success()
            && let Some(task) = &task
        {
            verdict = self.check_machine_code(&gaps, task);
        }
        if let Some(mut dependencies) = dependencies {
            if trial.is_some_and(|trial| trial.has_wrapped_hot_kernel()) {
                dependencies.keep_out_of_date();
            }
            dependencies.finish(status.success() && verdict.is_ok())?;
        }
        verdict.map(|()| exit::like(status))
    }

    /// Returns what the object depends on if there are no settings, so that `regroom tune` can have it built again.
    fn in_place_of_settings(&self, trial: Option<&Trial>) -> Option<PathBuf> {
        if self.steps.cuda_sources.is_empty() {
            return None;
        }
        Cache::stamp_for_no_settings().or_else(|| Some(trial?.settings()))
    }

    /// A build folder often lies outside the sources, so the search for settings starts from those too.
    fn settings_beside_sources(&self) -> Result<Option<PathBuf>> {
        if self.drop_in.has_named_settings() || self.drop_in.config.path().is_some() {
            return Ok(None);
        }
        let mut found = BTreeSet::new();
        for source in &self.steps.cuda_sources {
            let folder = Path::new(".").join(source).parent().and_then(|folder| folder.canonicalize().ok());
            found.extend(folder.and_then(|folder| settings_file::nearest_from(&folder)));
        }

        let mut found = found.into_iter();
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => {
                bail!("the sources have different settings, {} and {}", one.display(), other.display())
            }
            (None, _) if self.steps.makes_device_code && !self.drop_in.has_goal_in_flags() => {
                let Some(source) = self.steps.cuda_sources.first() else { return Ok(None) };
                Err(Error::refused(format!(
                    "there is no {} in or above the working folder or that of {} (set {} to the file, or to `none`)",
                    settings_file::FILE_NAME,
                    source.display(),
                    settings_file::VARIABLE
                ))
                .into())
            }
            (file, _) => Ok(file),
        }
    }

    /// Returns `None` if no ptxas could get a goal.
    fn stand_in(&self) -> Result<Option<StandIn>> {
        let settings_hash = compiler_cache::settings_hash(self.drop_in.config.path().as_deref());
        let key = format!("--regroom-cache-key={}", compiler_cache::key(&self.own, &settings_hash));
        let mut stand_in = match self.front_end {
            FrontEnd::Nvcc => self.for_nvcc(key)?,
            // Without a run of ptxas, clang would warn of the option for one, which `-Werror` makes fatal.
            FrontEnd::Clang => match &self.steps.ptxas {
                Some(real_ptxas) => self.for_clang(key, real_ptxas)?,
                None => return Ok(None),
            },
        };
        if self.call.uses_cache() {
            stand_in.variables.push((drop_in::SETTINGS_HASH, settings_hash.into()));
        }
        Ok(Some(stand_in))
    }

    /// nvcc runs each step through a shell, and puts the value of `--ptxas-prefix` in front of the word `ptxas`.
    fn for_nvcc(&self, key: String) -> Result<StandIn> {
        let is_prefix =
            |argument: &OsString| argument.to_string_lossy().trim_start_matches('-').starts_with("ptxas-prefix");
        if self.steps.arguments.iter().any(is_prefix) {
            return Err(Error::refused("nvcc already has a --ptxas-prefix").into());
        }

        let mut words = vec![this_program()?.into(), "ptxas".into(), key.into()];
        words.extend_from_slice(&self.own);
        // nvcc's own word `ptxas` becomes the value of this option, and is looked up on the `PATH` that nvcc has set.
        words.push("--regroom-ptxas".into());
        let prefix = OsString::from_iter([OsStr::new("--ptxas-prefix="), &shell_line(&words)?]);
        Ok(StandIn { arguments: vec![prefix], variables: Vec::new() })
    }

    fn for_clang(&self, key: String, real_ptxas: &OsString) -> Result<StandIn> {
        let mut handed_over = self.own.clone();
        handed_over.extend(["--regroom-ptxas".into(), real_ptxas.clone()]);

        // ccache preprocesses with the same arguments, and clang would then warn that these are unused.
        let arguments = vec![
            "--start-no-unused-arguments".into(),
            OsString::from_iter([OsStr::new("--ptxas-path="), this_program()?.as_os_str()]),
            "-Xcuda-ptxas".into(),
            key.into(),
            "--end-no-unused-arguments".into(),
        ];
        Ok(StandIn { arguments, variables: vec![(HANDOVER, shell_line(&handed_over)?)] })
    }

    fn put_in(&mut self, stand_in: StandIn) {
        // To clang, the last `--ptxas-path` wins, and whatever follows `--` is an input.
        let place = match self.front_end {
            FrontEnd::Nvcc => 0,
            FrontEnd::Clang => self.call.arguments.iter().take_while(|&argument| argument != "--").count(),
        };
        self.call.arguments.splice(place..place, stand_in.arguments);
        self.variables.extend(stand_in.variables);
        if self.front_end == FrontEnd::Nvcc {
            self.call.bypass_sccache();
        }
    }

    /// If this is an error, the outputs are removed, as they are after any other failed compilation.
    fn check_machine_code(&self, gaps: &[ptx_alone::Gap], task: &Task) -> Result<()> {
        if gaps.is_empty() {
            return Ok(());
        }
        let verdict = self.drop_in.fail_open(NO_GOALS, || Ok(Some(ptx_alone::refuse(gaps, &self.steps, task)?)));
        if verdict.is_err() {
            for output in self.steps.outputs.iter().filter(|output| output.is_file()) {
                let _ = std::fs::remove_file(output);
            }
        }
        verdict.map(|_| ())
    }
}

/// What makes a compiler run regroom as its ptxas.
struct StandIn {
    arguments: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
}

/// Returns the arguments for `regroom ptxas`, if this process is the ptxas of a wrapped clang.
pub(super) fn arguments_from_clang(given: &[OsString]) -> Option<Vec<OsString>> {
    // Whatever else clang starts has the variable too, and might run regroom with a subcommand.
    if !given.first()?.as_bytes().starts_with(b"-") {
        return None;
    }
    let own = shlex::bytes::split(std::env::var_os(HANDOVER)?.as_bytes())?;
    Some(own.into_iter().map(OsString::from_vec).chain(given.iter().cloned()).collect())
}

/// Code that is optimised at link time does not pass through the compiler's ptxas, and the user should know.
fn refuse_link_time_code(arguments: &[OsString]) -> Result<Option<()>> {
    static ASKS_FOR_LTO: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(-d?lto|--lto|--dlink-time-opt|-foffload-lto(=.*)?)$|^(--?gen|--?gpu-|-?arch|-?code).*\blto_\d+")
            .expect("valid pattern")
    });
    match arguments.iter().find(|argument| ASKS_FOR_LTO.is_match(argument.as_bytes())) {
        Some(flag) => {
            Err(Error::refused(format!("with `{}`, the linker makes the machine code", flag.display())).into())
        }
        None => Ok(Some(())),
    }
}

fn this_program() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find regroom's own program")
}

fn shell_line(words: &[OsString]) -> Result<OsString> {
    Ok(OsString::from_vec(shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()))?))
}
