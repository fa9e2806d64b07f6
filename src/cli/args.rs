//! The groups of flags that several subcommands share, and the options that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::settings_file;
use crate::diagnostic::Flag;
use crate::request::{self, Budget, Options, Rewriting};
use crate::search::{Goal, Strategy};
use crate::shared::SizeRequest;
use crate::target::amdgpu::TargetId;
use crate::target::{BlockSize, Processor};
use crate::{Error, Input};

#[derive(Clone, Copy, ValueEnum)]
enum StrategyName {
    /// Whichever of the others ptxas finds cheapest; without ptxas, demote [default]
    Best,
    /// regroom's own demotion to shared memory
    Demote,
    /// NVIDIA's `.pragma "enable_smem_spilling"`
    Pragma,
    /// A plain `.maxnreg`, under which ptxas spills to local memory
    Cap,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum SlabName {
    /// In static shared memory, so that the host stays as it is [default]
    Static,
    /// Behind the dynamic shared memory, past the static limit; the host must launch with the table's new size
    Dynamic,
}

/// The flags that `analyze`, `compile` and `diff` have in common.
#[derive(Args)]
pub(super) struct CommonFlags {
    #[command(flatten)]
    machine: MachineFlags,
    /// The machine pass to stop after, or that a MIR input stopped after [default: the last one; on AMDGPU, the scheduler]
    #[arg(long, value_name = "PASS")]
    stop_after: Option<String>,
    #[command(flatten)]
    launch: LaunchFlags,
    #[command(flatten)]
    config: ConfigFlag,
    #[command(flatten)]
    intake: IntakeFlags,
    #[command(flatten)]
    tools: ToolFlags,
}

/// The flags that say what llc compiles for, and how.
#[derive(Args)]
pub(super) struct MachineFlags {
    /// The GPU, such as sm_80 or gfx90a [default: the one that the IR names]
    #[arg(long, value_name = "GPU", value_parser = parse_gpu)]
    mcpu: Option<(Processor, Option<TargetId>)>,
    /// llc's optimisation level [default: 2]
    #[arg(short = 'O', value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=3))]
    level: Option<u8>,
    /// More flags for llc
    #[arg(last = true, value_name = "LLC-FLAGS")]
    llc_flags: Vec<String>,
}

/// The flag that names libraries to link in.
#[derive(Args)]
pub(super) struct LinkFlags {
    /// Link in what the module needs of this library, such as libdevice.10.bc
    #[arg(long, value_name = "FILE")]
    link: Vec<PathBuf>,
}

/// The flags that change the IR before llc gets it.
#[derive(Args)]
#[command(next_help_heading = "Before codegen")]
pub(super) struct IntakeFlags {
    /// Take block sizes and dynamic shared memory from the launches in this host module
    #[arg(long, value_name = "HOST-IR")]
    host: Option<PathBuf>,
    /// Fold the block size into the code; it makes --block exact, so that no other size can be launched
    #[arg(long)]
    specialize: bool,
    /// Rename the visible symbols that PTX cannot spell
    #[arg(long)]
    fix: bool,
    #[command(flatten)]
    linking: LinkFlags,
}

/// The flags that pick functions and say how they are launched.
#[derive(Args)]
pub(super) struct LaunchFlags {
    /// Work on these functions alone: a symbol, a source name, or a pattern with * and ?
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The largest block that the kernel is launched with [default: its launch bounds]
    #[arg(long, value_name = "X[,Y,Z]")]
    block: Option<BlockSize>,
    /// The block to build for, while a second body takes larger ones
    #[arg(long, value_name = "X[,Y,Z]")]
    usual_block: Option<BlockSize>,
    /// The most dynamic shared memory that the host launches the kernel with, or asks the driver to allow it
    #[arg(long, value_name = "BYTES")]
    dynamic_shared: Option<u32>,
    /// Before every launch, the host raises the kernel's limit on dynamic shared memory, to at most the bytes stated
    #[arg(long)]
    opts_in: bool,
}

/// The flag that names the settings file.
#[derive(Args)]
pub(super) struct ConfigFlag {
    /// The settings for each kernel, or `none` [default: $REGROOM_CONFIG, then the nearest regroom.toml upwards]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

/// The flags that say which tools to run, and how.
#[derive(Args)]
#[command(next_help_heading = "Tools")]
pub(super) struct ToolFlags {
    /// The llc to run [default: $REGROOM_LLC, then llc-22 down to llc-19, then llc]
    #[arg(long, value_name = "PATH")]
    pub llc: Option<PathBuf>,
    /// The ptxas to ask, or `none` [default: $REGROOM_PTXAS, then PATH, then the CUDA toolkit's]
    #[arg(long, value_name = "PATH")]
    pub ptxas: Option<PathBuf>,
    /// The flags that your build gives ptxas, such as '-c -O2', so that the figures are those of that build
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, value_parser = words)]
    ptxas_flags: Vec<Words>,
    /// Stop any one run of a tool after this long [default: only a ptxas that hangs is stopped]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

/// The flags that ask for fewer registers or less shared memory.
#[derive(Args)]
#[command(next_help_heading = "Rewriting")]
pub(super) struct GoalFlags {
    /// Bring each kernel down to this many physical registers
    #[arg(long, value_name = "N", group = "goal", value_parser = clap::value_parser!(u32).range(1..))]
    max_regs: Option<u32>,
    /// Bring each kernel down far enough for this many blocks per SM
    #[arg(long, value_name = "N", group = "goal", value_parser = clap::value_parser!(u32).range(1..))]
    blocks_per_sm: Option<u32>,
    /// Climb this many occupancy steps, or with -1 or -2 descend, whatever that costs; the variants for Triton's autotuner pass this
    #[arg(long, value_name = "N", group = "goal", hide = true)]
    steps: Option<i8>,
    /// Take each next occupancy step where the cost model says that it pays
    #[arg(long, group = "goal")]
    auto: bool,
    /// Keep each kernel's blocks per SM, and move its spills to idle shared memory
    #[arg(long, group = "goal")]
    no_spills: bool,
    /// How to get there
    #[arg(long, value_enum)]
    strategy: Option<StrategyName>,
    /// Where demoted values go
    #[arg(long, value_enum)]
    slab: Option<SlabName>,
    /// Let shared arrays that are never live together share their bytes
    #[arg(long)]
    overlay: bool,
}

/// The flags that ask for fewer registers or for other sizes of shared arrays.
#[derive(Args)]
#[command(next_help_heading = "Rewriting")]
pub(super) struct RewriteFlags {
    #[command(flatten)]
    goals: GoalFlags,
    /// Size a shared array: NAME=4096, NAME=16*threads or NAME=cancel
    #[arg(long, value_name = "NAME=SIZE")]
    shared: Vec<SizeRequest>,
    /// Write what the host needs to know, as JSON
    #[arg(long, value_name = "FILE")]
    pub table: Option<PathBuf>,
}

/// The flag that sets limits on the figures.
#[derive(Args)]
pub(super) struct BudgetFlags {
    /// Exit with 1 unless peak, registers, spills, stack or shared stays within N, or blocks reaches it
    #[arg(long, value_name = "KEY=N", value_delimiter = ',')]
    pub budget: Vec<Budget>,
}

/// Several arguments that were given as one, split as a shell would split them.
#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, &'static str> {
    shlex::split(text).map(Words).ok_or("a quote is not closed")
}

/// Parses a time limit such as `90` or `1.5s`.
pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    if let Ok(seconds) = text.trim_end_matches('s').parse()
        && let Ok(limit) = Duration::try_from_secs_f64(seconds)
        && !limit.is_zero()
    {
        return Ok(limit);
    }
    Err("expected a number of seconds above 0")
}

impl ToolFlags {
    /// Returns the default options with these tools. The other groups of flags are applied to the result.
    pub fn options(&self) -> Options {
        Options {
            llc: self.llc.clone(),
            ptxas: self.ptxas.clone(),
            ptxas_flags: self.ptxas_flags.iter().flat_map(|words| words.0.clone()).collect(),
            timeout: self.timeout,
            ..Options::default()
        }
    }
}

impl LaunchFlags {
    pub fn apply(&self, options: &mut Options) {
        options.function = self.function.clone();
        options.block = self.block;
        options.usual_block = self.usual_block;
        options.dynamic_shared = self.dynamic_shared;
        options.opts_in = self.opts_in;
    }
}

impl ConfigFlag {
    pub fn load(&self) -> Result<request::Settings, Error> {
        settings_file::load(self.config.as_deref())
    }

    pub fn path(&self) -> Option<PathBuf> {
        settings_file::locate(self.config.as_deref())
    }
}

/// Reads `--mcpu`. The target ID is there only if it says more than the GPU does.
fn parse_gpu(text: &str) -> Result<(Processor, Option<TargetId>), Error> {
    if !text.contains(':') && !text.ends_with("-generic") {
        return Ok((text.parse()?, None));
    }
    let id: TargetId = text.parse()?;
    let gpu = id.gpu().filter(|_| id.has_known_modes());
    let unknown =
        || Error::input(format!("regroom does not know the GPU or a mode of `{id}`; the modes are xnack and sramecc"));
    Ok((Processor::Amd(gpu.ok_or_else(unknown)?), Some(id)))
}

impl MachineFlags {
    pub fn apply(&self, options: &mut Options) {
        (options.gpu, options.target_id) = self.mcpu.clone().map_or((None, None), |(gpu, id)| (Some(gpu), id));
        if let Some(level) = self.level {
            options.llc_flags.push(format!("-O{level}"));
        }
        options.llc_flags.extend_from_slice(&self.llc_flags);
    }
}

impl LinkFlags {
    /// Returns the libraries' files.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.link.iter().map(PathBuf::as_path)
    }

    /// Reads the libraries into `options`.
    pub fn apply(&self, options: &mut Options) -> Result<(), Error> {
        for path in &self.link {
            options.libraries.push(Input::read(path)?);
        }
        Ok(())
    }
}

impl IntakeFlags {
    /// Returns the files of the libraries and of the host module.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.linking.files().chain(self.host.as_deref())
    }

    /// Sets these flags in `options`, and reads the files that they name.
    pub fn apply(&self, options: &mut Options) -> Result<(), Error> {
        options.specialize = self.specialize;
        options.fix = self.fix;
        if let Some(path) = &self.host {
            options.host = Some(Input::read(path)?);
        }
        self.linking.apply(options)
    }
}

impl CommonFlags {
    /// Returns every file that these flags name, so that no output is written over one.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.intake.files()
    }

    pub fn options(&self) -> Result<Options, Error> {
        let mut options = self.tools.options();
        options.settings = self.config.load()?;
        options.stop_after = self.stop_after.clone();
        self.launch.apply(&mut options);
        self.machine.apply(&mut options);
        self.intake.apply(&mut options)?;
        Ok(options)
    }
}

impl RewriteFlags {
    pub fn rewriting(&self) -> Rewriting {
        Rewriting { sizes: self.shared.clone(), table: self.table.is_some(), ..self.goals.rewriting() }
    }

    /// Refuses a strategy or a slab without a goal. clap cannot, because the goal may be in the settings.
    pub fn check_strategy(&self, options: &Options) -> Result<(), Error> {
        if self.goals.goal().is_some() || options.settings.has_goals() {
            return Ok(());
        }
        for (flag, is_given) in [("strategy", self.goals.strategy.is_some()), ("slab", self.goals.slab.is_some())] {
            if is_given {
                let goals =
                    ["max-regs", "blocks-per-sm", "auto", "no-spills"].map(|goal| Flag(goal).to_string()).join(", ");
                return Err(Error::input(format!("{} needs a goal: {goals}, or one in regroom.toml", Flag(flag))));
            }
        }
        Ok(())
    }
}

impl GoalFlags {
    pub fn rewriting(&self) -> Rewriting {
        let strategy = match self.strategy {
            None | Some(StrategyName::Best) => Strategy::Best,
            Some(StrategyName::Demote) => Strategy::Demote,
            Some(StrategyName::Pragma) => Strategy::Pragma,
            Some(StrategyName::Cap) => Strategy::Cap,
        };
        Rewriting {
            goal: self.goal(),
            strategy,
            dynamic_slab: self.slab == Some(SlabName::Dynamic),
            overlay: self.overlay,
            ..Rewriting::default()
        }
    }

    /// Returns the goal that was given. clap allows at most one.
    fn goal(&self) -> Option<Goal> {
        if let Some(registers) = self.max_regs {
            Some(Goal::MaxRegisters(registers))
        } else if let Some(blocks) = self.blocks_per_sm {
            Some(Goal::BlocksPerSm(blocks))
        } else if let Some(steps) = self.steps {
            Some(if steps < 0 { Goal::StepsDown(steps.unsigned_abs()) } else { Goal::Steps(steps.unsigned_abs()) })
        } else if self.auto {
            Some(Goal::Auto)
        } else if self.no_spills {
            Some(Goal::NoSpills)
        } else {
            None
        }
    }
}
