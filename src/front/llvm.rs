//! Every call into LLVM's library goes through this file.
//!
//! The library runs in the caller's process, and its reader aborts or runs wild on some corrupt input. So it gets the
//! user's bytes only once llc has read them in another process. An input that llc has just compiled has passed that
//! test already. Any other is screened here, by a run of llc that only reads it.

use std::collections::BTreeMap;

use super::format;
use crate::Error;
use crate::ir::{
    self, Accesses, Additions, Extracted, Hints, Inspected, LaunchSite, LdsSlab, Lowered, Mended, Mends, Prepared,
    Probe, Sketch, Unread, Users,
};
use crate::request::{Input, Options};
use crate::shared::SharedTable;
use crate::symbols::ModuleInfo;
use crate::target::nvptx::BUILDER_LLVM;
use crate::target::{NewLimits, Processor, Target};
use crate::toolchain::{Llc, Screened};

/// Returns the major version of LLVM's library, or the one that a build without the library would have had.
pub(super) fn version() -> u32 {
    ir::library_version().map_or(BUILDER_LLVM, |(major, _, _)| major)
}

/// Fails, naming the Cargo feature, if this build has no library.
pub(super) fn require() -> Result<(), Error> {
    ir::library_version()?;
    Ok(())
}

/// Reads what `input` says about its target. Text is only searched, so only bitcode needs the library.
pub(super) fn hints(input: &Input, options: &Options) -> Result<Hints, Error> {
    if ir::is_bitcode(&input.bytes) {
        screen_once(input, options)?;
    }
    Hints::read(format::ir_of(input), &input.name)
}

pub(super) fn launch_sites(host: &Input, options: &Options) -> Result<Vec<LaunchSite>, Error> {
    ir::launch_sites(screened(host, "", options)?)
}

/// Reads the symbols of the module that is embedded in MIR, which is the user's own if `is_users`.
pub(super) fn embedded_symbols(embedded: &str, is_users: bool, options: &Options) -> Result<ModuleInfo, Error> {
    ir::embedded_symbols(embedded, |outline| {
        if is_users && !embedded.is_empty() {
            screen(outline.bytes, outline.name, options)?;
        }
        Ok(())
    })
}

/// An IR input with the machine that it is for. Each method reads it afresh, and calls the `ir` function of its name.
#[derive(Clone, Copy)]
pub(super) struct IrModule<'a> {
    pub input: &'a Input,
    pub options: &'a Options,
    pub triple: &'a str,
    pub target: Target,
    pub processor: Option<Processor>,
}

impl<'a> IrModule<'a> {
    pub fn inspect(self) -> Result<Inspected, Error> {
        ir::inspect(self.unread()?, self.target)
    }

    pub fn lowered(self) -> Result<Option<Lowered>, Error> {
        ir::lowered(self.unread()?)
    }

    pub fn probes(self) -> Result<Vec<Probe>, Error> {
        ir::probes(self.unread()?)
    }

    pub fn with_limits(self, kernel: &str, limits: NewLimits) -> Result<Vec<u8>, Error> {
        ir::with_limits(self.unread()?, kernel, limits)
    }

    pub fn shared_bytes_by_kernel(self) -> Result<Vec<(String, u64)>, Error> {
        ir::shared_bytes_by_kernel(self.unread()?)
    }

    pub fn sketch(self) -> Result<Sketch, Error> {
        ir::sketch(self.unread()?, &self.cpu())
    }

    pub fn accesses(self) -> Result<Accesses, Error> {
        ir::accesses(self.unread()?)
    }

    /// Returns the accesses of the module that is `embedded` in this input's MIR, which is the user's own if `is_users`.
    pub fn accesses_of_embedded(self, embedded: &str, is_users: bool) -> Result<Accesses, Error> {
        let unread = Unread { bytes: embedded.as_bytes(), name: &self.input.name, triple: self.triple };
        if is_users {
            screen(unread.bytes, unread.name, self.options)?;
        }
        ir::accesses(unread)
    }

    /// Links `libraries` in, and then makes the other `mends`.
    pub fn mend(self, libraries: &'a [Input], mut mends: Mends<'a>) -> Result<Mended, Error> {
        let unread = self.unread()?;
        for library in libraries {
            mends.libraries.push(screened(library, self.triple, self.options)?);
        }
        ir::mend(unread, self.target, &self.cpu(), &mends)
    }

    pub fn prepare(self, decide: impl FnOnce(ModuleInfo) -> Result<Additions, Error>) -> Result<Prepared, Error> {
        ir::prepare(self.unread()?, decide)
    }

    pub fn commit_before_codegen(
        self,
        decide: impl FnOnce(&mut ModuleInfo, &Users) -> Result<SharedTable, Error>,
    ) -> Result<(Vec<u8>, SharedTable, ModuleInfo), Error> {
        ir::commit_before_codegen(self.unread()?, decide)
    }

    /// `committed` is this module's IR as `commit_before_codegen` has returned it.
    pub fn declare_lds_slabs(
        self,
        committed: &[u8],
        table: &SharedTable,
        slabs: &[LdsSlab],
    ) -> Result<(Vec<u8>, BTreeMap<String, u32>), Error> {
        ir::declare_lds_slabs(Unread { bytes: committed, ..self.unread()? }, &self.cpu(), table, slabs)
    }

    pub fn extract_functions(self, is_needed: &dyn Fn(&str) -> bool, number_lines: bool) -> Result<Extracted, Error> {
        ir::extract_functions(self.unread()?, is_needed, number_lines)
    }

    fn cpu(self) -> String {
        self.processor.map(|processor| processor.to_string()).unwrap_or_default()
    }

    fn unread(self) -> Result<Unread<'a>, Error> {
        screened(self.input, self.triple, self.options)
    }
}

fn screened<'a>(input: &'a Input, triple: &'a str, options: &Options) -> Result<Unread<'a>, Error> {
    screen_once(input, options)?;
    Ok(Unread { bytes: &input.bytes, name: &input.name, triple })
}

fn screen_once(input: &Input, options: &Options) -> Result<(), Error> {
    if !input.is_screened() {
        screen(&input.bytes, &input.name, options)?;
        input.mark_screened();
    }
    Ok(())
}

/// Succeeds if the library can be given `bytes`. What llc's reader rejects, the library is not even shown.
fn screen(bytes: &[u8], name: &str, options: &Options) -> Result<(), Error> {
    const GAVE_UP: &str = "it is corrupt or nested too deeply; LLVM's reader gave up";

    require()?;
    let llc = Llc::for_screening(version(), options.llc.as_deref(), options.timeout)?;
    let message = match llc.screen(bytes)? {
        Screened::Survived => return Ok(()),
        Screened::Rejected(complaint) => format!("{name}{complaint}"),
        Screened::GaveUp(Some(last_words)) => format!("{GAVE_UP}: {last_words}"),
        Screened::GaveUp(None) => GAVE_UP.to_owned(),
    };
    Err(ir::rejection(name, &message))
}
