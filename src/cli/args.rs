//! The flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::pipeline::{Goal, Options, Request, Strategy};
use crate::shared::SizeRequest;
use crate::target::{BlockSize, Processor};
use crate::{Error, Input};

/// Exact register counts, late-sized shared memory and register demotion for GPU kernels, on a stock llc
#[derive(Parser)]
#[command(
    name = "regroom",
    version,
    after_help = "Exit codes: 0 done; 1 refused, or a finding; 2 bad usage or input; 3 a tool is missing or failed."
)]
pub(super) struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Count each function's registers, find its peak, and explain it
    Analyze(super::analyze::Analyze),
    /// Compile, sizing shared arrays and moving registers into shared memory on the way
    Compile(super::compile::Compile),
    /// Compare two builds, function by function
    Diff(super::analyze::Diff),
    /// Find what would make llc abort or ptxas reject the result, and mend it
    Check(super::check::Check),
    /// List the kernel launches in a host module
    Launches(super::launches::Launches),
    /// Stand in for llc; regroom's own options are spelled --regroom-OPTION
    Llc {
        /// llc's own arguments
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "LLC-ARGS")]
        arguments: Vec<OsString>,
    },
    /// Run variants of kernels in GPGPU-Sim or on a GPU, compare their outputs and report their speed
    Experiment {
        #[command(subcommand)]
        step: super::experiment::Step,
    },
    /// Show which tools were found
    Doctor {
        #[command(flatten)]
        tools: Tools,
    },
    /// Print a completion script for a shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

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

#[derive(Args)]
pub(super) struct Settings {
    #[command(flatten)]
    machine: Machine,
    /// The machine pass to stop after, or that a MIR input stopped after [default: the last one; on AMDGPU, the scheduler]
    #[arg(long, value_name = "PASS")]
    stop_after: Option<String>,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    intake: Intake,
    #[command(flatten)]
    tools: Tools,
}

#[derive(Args)]
pub(super) struct Machine {
    /// The GPU, such as sm_80 or gfx90a [default: the one that the IR names]
    #[arg(long, value_name = "GPU")]
    mcpu: Option<Processor>,
    /// llc's optimisation level [default: 2]
    #[arg(short = 'O', value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(..=3))]
    level: Option<u8>,
    /// More flags for llc
    #[arg(last = true, value_name = "LLC-FLAGS")]
    llc_flags: Vec<String>,
}

#[derive(Args)]
pub(super) struct Linking {
    /// Link in what the module needs of this library, such as libdevice.10.bc
    #[arg(long, value_name = "FILE")]
    link: Vec<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Before codegen")]
pub(super) struct Intake {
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
    linking: Linking,
}

#[derive(Args)]
pub(super) struct Launch {
    /// Work on these functions alone: a symbol, a source name, or a pattern with * and ?
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// The largest block that the kernel is launched with [default: its launch bounds]
    #[arg(long, value_name = "X[,Y,Z]")]
    block: Option<BlockSize>,
    /// The dynamic shared memory that the kernel is launched with
    #[arg(long, value_name = "BYTES")]
    dynamic_shared: Option<u32>,
}

#[derive(Args)]
#[command(next_help_heading = "Tools")]
pub(super) struct Tools {
    /// The llc to run [default: $REGROOM_LLC, then llc-22 down to llc-19, then llc]
    #[arg(long, value_name = "PATH")]
    pub llc: Option<PathBuf>,
    /// The ptxas to ask, or `none` [default: $REGROOM_PTXAS, then PATH, then the CUDA toolkit's]
    #[arg(long, value_name = "PATH")]
    pub ptxas: Option<PathBuf>,
    /// The flags that your build gives ptxas, such as '-c -O2', so that the figures are those of that build
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, value_parser = words)]
    ptxas_flags: Vec<Words>,
    /// Stop any one run of a tool after this long [default: no limit]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
#[command(next_help_heading = "Rewriting")]
pub(super) struct Rewrite {
    /// Bring each kernel down to this many physical registers
    #[arg(long, value_name = "N", group = "goal", value_parser = clap::value_parser!(u32).range(1..))]
    max_regs: Option<u32>,
    /// Bring each kernel down far enough for this many blocks per SM
    #[arg(long, value_name = "N", group = "goal", value_parser = clap::value_parser!(u32).range(1..))]
    blocks_per_sm: Option<u32>,
    /// Take each next occupancy step where the cost model says that it pays
    #[arg(long, group = "goal")]
    auto: bool,
    /// How to get there
    #[arg(long, value_enum, requires = "goal")]
    strategy: Option<StrategyName>,
    /// Size a shared array: NAME=4096, NAME=16*threads or NAME=cancel
    #[arg(long, value_name = "NAME=SIZE")]
    shared: Vec<SizeRequest>,
    /// Write what the host needs to know, as JSON
    #[arg(long, value_name = "FILE")]
    pub table: Option<PathBuf>,
}

/// Several arguments in one, split as a shell would.
#[derive(Clone)]
struct Words(Vec<String>);

fn words(text: &str) -> Result<Words, &'static str> {
    shlex::split(text).map(Words).ok_or("a quote is not closed")
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim_end_matches('s').parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|limit| !limit.is_zero()).ok_or("expected a number of seconds above 0")
}

impl From<&Tools> for Options {
    fn from(tools: &Tools) -> Self {
        let ptxas_flags = tools.ptxas_flags.iter().flat_map(|words| words.0.clone()).collect();
        Self {
            llc: tools.llc.clone(),
            ptxas: tools.ptxas.clone(),
            ptxas_flags,
            timeout: tools.timeout,
            ..Self::default()
        }
    }
}

pub(super) fn options(launch: &Launch, tools: &Tools) -> Options {
    Options {
        function: launch.function.clone(),
        block: launch.block,
        dynamic_shared: launch.dynamic_shared,
        ..tools.into()
    }
}

impl Machine {
    /// The response files among llc's flags.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.llc_flags.iter().filter_map(|flag| flag.strip_prefix('@')).map(Path::new)
    }

    pub fn applied_to(&self, options: Options) -> Options {
        let level = self.level.map(|level| format!("-O{level}"));
        Options {
            gpu: self.mcpu,
            llc_flags: level.into_iter().chain(self.llc_flags.iter().cloned()).collect(),
            ..options
        }
    }
}

impl Linking {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.link.iter().map(PathBuf::as_path)
    }

    pub fn read(&self) -> Result<Vec<Input>, Error> {
        self.link.iter().map(Input::read).collect()
    }
}

impl Intake {
    /// The files that it reads.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.linking.files().chain(self.host.as_deref())
    }

    pub fn applied_to(&self, options: Options) -> Result<Options, Error> {
        let (host, libraries) = (self.host.as_ref().map(Input::read).transpose()?, self.linking.read()?);
        Ok(Options { host, libraries, specialize: self.specialize, fix: self.fix, ..options })
    }
}

impl Settings {
    /// The files that they read.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.intake.files().chain(self.machine.files())
    }

    pub fn options(&self) -> Result<Options, Error> {
        let options = Options { stop_after: self.stop_after.clone(), ..options(&self.launch, &self.tools) };
        self.intake.applied_to(self.machine.applied_to(options))
    }
}

impl Rewrite {
    pub fn request(&self) -> Request {
        let goal = self.max_regs.map(Goal::MaxRegisters).or(self.blocks_per_sm.map(Goal::BlocksPerSm));
        let strategy = match self.strategy {
            None | Some(StrategyName::Best) => Strategy::Best,
            Some(StrategyName::Demote) => Strategy::Demote,
            Some(StrategyName::Pragma) => Strategy::Pragma,
            Some(StrategyName::Cap) => Strategy::Cap,
        };
        Request {
            goal: goal.or(self.auto.then_some(Goal::Auto)),
            strategy,
            sizes: self.shared.clone(),
            table: self.table.is_some(),
            ..Request::default()
        }
    }
}
