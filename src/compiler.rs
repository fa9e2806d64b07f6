//! The library's front door.

use std::path::PathBuf;
use std::time::Duration;

use crate::pass::MachinePass;
use crate::request::{Input, Options, Rewriting};
use crate::target::BlockSize;
use crate::{Error, figures, mir, pipeline, report, search};

/// What demotion is to reach in each kernel. Each is the command's flag of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Goal {
    /// At most so many physical registers.
    MaxRegs(u32),
    /// At least so many blocks on an SM.
    BlocksPerSm(u32),
    /// The same blocks per SM, with as few spills as the idle shared memory allows.
    NoSpills,
    /// Whatever the cost model expects to be fastest.
    Auto,
}

/// How to analyse and compile. Each setting means what the command's flag of the same name does.
#[derive(Clone, Debug, Default)]
pub struct Compiler {
    options: Options,
    goal: Option<Goal>,
}

impl Compiler {
    /// Finds llc as the command does, and takes the GPU from the input.
    pub fn new() -> Self {
        Self::default()
    }

    /// The llc to run.
    pub fn llc(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.llc = Some(path.into());
        self
    }

    /// The GPU, such as `sm_80` or `gfx90a`.
    pub fn mcpu(mut self, name: &str) -> Result<Self, Error> {
        self.options.gpu = Some(name.parse()?);
        Ok(self)
    }

    /// One more flag for llc, such as `-O3`.
    pub fn llc_flag(mut self, flag: impl Into<String>) -> Self {
        self.options.llc_flags.push(flag.into());
        self
    }

    /// The largest block that the kernels will be launched with.
    pub fn block(mut self, block: BlockSize) -> Self {
        self.options.block = Some(block);
        self
    }

    /// The most dynamic shared memory that the kernels will be launched with, in bytes.
    pub fn dynamic_shared(mut self, bytes: u32) -> Self {
        self.options.dynamic_shared = Some(bytes);
        self
    }

    /// Promises that before every launch, the host raises each kernel's limit on dynamic shared memory, to no more than
    /// [`dynamic_shared`](Self::dynamic_shared). Static and dynamic bytes may then pass 48 KiB together.
    pub fn opts_in(mut self) -> Self {
        self.options.opts_in = true;
        self
    }

    /// The functions to analyse, and the kernels to bring to the goal. Passes still see every function.
    pub fn function(mut self, pattern: impl Into<String>) -> Self {
        self.options.function = Some(pattern.into());
        self
    }

    /// The ptxas to measure with, or `none`.
    pub fn ptxas(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.ptxas = Some(path.into());
        self
    }

    /// Has [`compile`](Self::compile) demote each kernel, after the passes have run.
    pub fn goal(mut self, goal: Goal) -> Self {
        self.goal = Some(goal);
        self
    }

    /// The pass after which llc stops and yours run. The default is the last one before the assembly printer.
    pub fn stop_after(mut self, pass: impl Into<String>) -> Self {
        self.options.stop_after = Some(pass.into());
        self
    }

    /// How long each run of llc may take. The default is no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.timeout = Some(limit);
        self
    }

    /// Runs llc up to the stop, and parses what it has by then.
    pub fn machine_ir(&self, input: &Input) -> Result<mir::Module, Error> {
        pipeline::machine_ir(input, &self.options)
    }

    /// Returns the figures of each function, in the order of the module.
    pub fn analyze(&self, input: &Input) -> Result<Vec<figures::Function>, Error> {
        let analyzed = pipeline::analyze(input, &self.options, Default::default())?;
        Ok(analyzed.functions.iter().map(figures::Function::of).collect())
    }

    /// Compiles to PTX, with `passes` run in order: on IR at the stop, and on PTX as it is.
    ///
    /// If they change nothing and there is no goal, the PTX is plain llc's, or the input itself.
    pub fn compile(&self, input: &Input, passes: &mut [&mut dyn MachinePass]) -> Result<Output, Error> {
        let goal = self.goal.map(|goal| match goal {
            Goal::MaxRegs(registers) => search::Goal::MaxRegisters(registers),
            Goal::BlocksPerSm(blocks) => search::Goal::BlocksPerSm(blocks),
            Goal::NoSpills => search::Goal::NoSpills,
            Goal::Auto => search::Goal::Auto,
        });
        let rewriting = Rewriting { goal, table: true, ..Rewriting::default() };
        let compilation = pipeline::compile(input, &self.options, &rewriting, passes, &|_, _, _| {})?;
        let (table, compiled) = (report::table_json(&compilation), compilation.compiled);
        let outcomes = compiled.kernels.iter().filter_map(|kernel| kernel.demotion.as_ref());
        Ok(Output {
            demotions: outcomes.map(figures::Demotion::of).collect(),
            table,
            assembly: compiled.text,
            warnings: compiled.warnings.iter().map(ToString::to_string).collect(),
        })
    }
}

/// A compiled module.
#[derive(Clone, Debug)]
pub struct Output {
    assembly: String,
    table: String,
    warnings: Vec<String>,
    demotions: Vec<figures::Demotion>,
}

impl Output {
    /// The assembly.
    pub fn ptx(&self) -> &str {
        &self.assembly
    }

    /// What the host needs to know, as `regroom compile --table` writes it.
    pub fn table_json(&self) -> String {
        self.table.clone()
    }

    /// What the goal has done to each kernel.
    pub fn demotions(&self) -> &[figures::Demotion] {
        &self.demotions
    }

    /// What llc or regroom has to say that is no error. Show it to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
