//! The options are the user's settings that all commands share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::input::Input;
use super::settings::Settings;
use crate::Error;
use crate::symbols::is_named;
use crate::target::{BlockSize, Processor};
use crate::toolchain::{Nvdisasm, Ptxas};

/// The tools, the GPU, the launch and the changes to the IR that the user has asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub llc: Option<PathBuf>,
    pub ptxas: Option<PathBuf>,
    pub ptxas_flags: Vec<String>,
    pub gpu: Option<Processor>,
    pub llc_flags: Vec<String>,
    /// llc gets `llc_flags` and nothing else, as it must when regroom stands in for it.
    pub exact_flags: bool,
    pub function: Option<String>,
    /// The symbols of the only kernels that will be assembled. If there are none here, all will be.
    pub entries: Vec<String>,
    pub block: Option<BlockSize>,
    pub dynamic_shared: Option<u32>,
    /// The host raises each kernel's limit on dynamic shared memory before every launch.
    pub opts_in: bool,
    /// The dynamic shared memory of the kernels that now have a slab in theirs. It overrides all else.
    pub enlarged_dynamic_shared: BTreeMap<String, u32>,
    pub stop_after: Option<String>,
    pub timeout: Option<Duration>,
    pub libraries: Vec<Input>,
    /// Symbols that other modules can see may be renamed too.
    pub fix: bool,
    pub specialize: bool,
    pub host: Option<Input>,
    /// What `regroom.toml` says. It yields to all of the above.
    pub settings: Settings,
}

impl Options {
    /// Returns whether the module itself is to be changed before llc gets it.
    pub fn mends(&self) -> bool {
        self.fix || self.specialize || !self.libraries.is_empty()
    }

    /// Returns whether the function with this symbol is among those that the user means.
    pub fn selects(&self, symbol: &str) -> bool {
        let is_assembled = self.entries.is_empty() || self.entries.iter().any(|entry| entry == symbol);
        is_assembled && self.function.as_deref().is_none_or(|wanted| is_named(symbol, wanted))
    }

    /// Returns the options for the PTX that llc has made of the input, in which those for IR have done their work.
    pub fn for_its_ptx(&self) -> Self {
        let (llc_flags, libraries) = Default::default();
        Self {
            llc_flags,
            exact_flags: false,
            stop_after: None,
            libraries,
            fix: false,
            specialize: false,
            ..self.clone()
        }
    }

    pub fn find_ptxas(&self) -> Result<Option<Ptxas>, Error> {
        Ptxas::find(self.ptxas.as_deref(), &self.ptxas_flags, self.timeout)
    }

    pub fn find_nvdisasm(&self) -> Result<Option<Nvdisasm>, Error> {
        let ptxas = self.find_ptxas()?;
        Nvdisasm::find(ptxas.as_ref().map(|ptxas| ptxas.path.as_path()), self.timeout)
    }

    /// Returns whether there is anything to check the module's kernels against.
    pub(super) fn describes_launches(&self) -> bool {
        self.function.is_some()
            || self.block.is_some()
            || self.dynamic_shared.is_some()
            || self.host.is_some()
            || !self.settings.entries.is_empty()
    }
}
