//! The library's front door.

use std::path::PathBuf;
use std::time::Duration;

use crate::pass::MachinePass;
use crate::pipeline::{self, Input, Options, Request};
use crate::target::BlockSize;
use crate::{Error, mir, report};

/// How to run llc. Each setting means what the command's flag of the same name does.
#[derive(Clone, Debug, Default)]
pub struct Compiler {
    options: Options,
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

    /// Compiles to PTX, with `passes` run in order at the stop. If they change nothing, the PTX is plain llc's.
    pub fn compile(&self, input: &Input, passes: &mut [&mut dyn MachinePass]) -> Result<Output, Error> {
        let request = Request { table: true, ..Request::default() };
        let compiled = pipeline::compile(input, &self.options, &request, passes, &|_, _, _| {})?;
        Ok(Output { table: report::table_json(&compiled), assembly: compiled.text, warnings: compiled.warnings })
    }
}

/// A compiled module.
#[derive(Clone, Debug)]
pub struct Output {
    assembly: String,
    table: String,
    warnings: Vec<String>,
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

    /// What llc or regroom has to say that is no error. Show it to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
