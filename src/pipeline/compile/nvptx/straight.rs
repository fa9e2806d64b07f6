//! The straight run is plain llc's. It is the result if nothing is to change, and else what resuming is checked against.

use crate::pipeline::compile::compiled::Compiled;
use crate::pipeline::messages;
use crate::pipeline::session::Session;
use crate::target::nvptx::gpu::Gpu;
use crate::{Error, ptx};

pub(super) struct Straight {
    pub assembly: String,
    pub warnings: Vec<String>,
}

impl Straight {
    pub fn run(session: &Session<'_>) -> Result<Self, Error> {
        let output = session.straight_run()?;
        let mut warnings: Vec<String> = output.warnings.lines().map(String::from).collect();
        if let Some(intrinsic) = ptx::called_intrinsic(&output.text) {
            warnings.push(messages::unknown_intrinsic(&session.input.name, intrinsic));
        }
        Ok(Self { assembly: output.text, warnings })
    }

    /// Returns whether even a kernel that used every shared array would be within the limit.
    pub fn surely_fits(&self) -> Result<bool, Error> {
        Ok(ptx::declared_shared_bytes(&self.assembly) <= gpu_of(&self.assembly)?.static_shared_limit())
    }

    pub fn into_compiled(self, session: &Session<'_>) -> Compiled {
        let text = if session.options.mends() { session.optimizable(self.assembly) } else { self.assembly };
        let is_debug_by_lines = session.is_debug_by_lines(&text);
        Compiled { text, warnings: self.warnings, is_debug_by_lines, ..Compiled::default() }
    }
}

/// Returns the GPU that llc has compiled for, which may be its own default.
pub(super) fn gpu_of(assembly: &str) -> Result<Gpu, Error> {
    let target = ptx::target(assembly).ok_or_else(|| Error::input("llc printed no PTX under these flags"))?;
    target.parse()
}
