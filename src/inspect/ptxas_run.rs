//! This stage has ptxas assemble a module. It goes on without the kernels that ptxas rejects, and keeps their faults.

use std::collections::BTreeMap;

use super::point::Fault;
use crate::front::{AssemblyOnDemand, Session};
use crate::target::nvptx::gpu::Gpu;
use crate::toolchain::{Assembled, Failure, Objection, Ptxas};
use crate::{Error, ir, ptx};

/// ptxas stops at the first kernel that it rejects, and is run again at most so many times.
const MOST_RETRIES: usize = 8;

/// What ptxas said of the module. The counts stand without it, so its failure is no error.
#[derive(Default)]
pub(super) struct PtxasRun {
    pub assembled: Option<Assembled>,
    /// The module needs this function of another, so ptxas was given `-c` without the user's asking.
    pub outside: Option<String>,
    /// Why some kernels have no figures, or all.
    pub failures: Vec<String>,
    pub faults: BTreeMap<String, Fault>,
}

impl PtxasRun {
    pub fn new(session: &Session, ptxas: Option<Ptxas>, assembly: AssemblyOnDemand<'_>) -> Self {
        let mut run = Self::default();
        let Some((ptxas, gpu)) = ptxas.zip(session.gpu()) else { return run };
        let result = assembly().and_then(|assembly| match assembly {
            Some(assembly) => run.assemble(session, Assembler { ptxas, gpu, assembly: &assembly }),
            None => Ok(()),
        });
        run.failures.extend(result.err().map(|error| error.to_string()));
        run
    }

    pub fn has_kernel(&self, name: &str) -> bool {
        self.assembled.as_ref().is_some_and(|assembled| assembled.has_kernel(name))
    }

    fn assemble(&mut self, session: &Session, mut assembler: Assembler<'_>) -> Result<(), Error> {
        let mut kernels = ptx::kernels(assembler.assembly);
        let all = kernels.len();
        kernels.retain(|kernel| session.request.selects(kernel));
        // A list of all the kernels of a large module would not fit on a command line.
        let mut is_listed = kernels.len() == 1;
        for _ in 0..=MOST_RETRIES {
            if kernels.is_empty() {
                break;
            }
            let failure = match assembler.run(is_listed.then_some(&kernels))? {
                Ok(assembled) => {
                    self.assembled = Some(assembled);
                    break;
                }
                Err(failure) => failure,
            };
            // libdevice is linked as IR and then inlined, so figures with calls to it are those of no build.
            let can_be_linked = |name: &&str| ir::unlinked_library([*name].into_iter()).is_none();
            if let Some(outside) = failure.outside_function().filter(can_be_linked)
                && !assembler.ptxas.allows_outside_calls()
            {
                // No build can assemble such a module without `-c`, so the user's has it too.
                assembler.ptxas.flags.push("-c".into());
                self.outside = Some(outside.to_owned());
                continue;
            }

            let faults = assembler.faults(&failure, &kernels)?;
            // The culprit may be a kernel that is not selected.
            if faults.is_empty() && failure.objection().is_some() && !is_listed && kernels.len() < all {
                is_listed = true;
                continue;
            }
            self.failures.push(failure.to_string());
            if faults.is_empty() {
                break;
            }
            self.faults.extend(faults);
            kernels.retain(|&kernel| !self.faults.contains_key(kernel));
            is_listed = true;
        }
        Ok(())
    }
}

struct Assembler<'a> {
    ptxas: Ptxas,
    gpu: Gpu,
    assembly: &'a str,
}

impl Assembler<'_> {
    fn run(&self, only: Option<&[&str]>) -> Result<Result<Assembled, Failure>, Error> {
        self.ptxas.assemble(self.assembly, self.gpu, only.map(|kernels| kernels.join(",")).as_deref())
    }

    /// Returns those of the `kernels` that a `failure` is about, each with its fault.
    fn faults(&self, failure: &Failure, kernels: &[&str]) -> Result<Vec<(String, Fault)>, Error> {
        let mut faults = Vec::new();
        match failure.objection() {
            None => {}
            Some(Objection::StaticShared { kernel, bytes, most }) => {
                faults.push((kernel, Fault::StaticShared { bytes, most }));
            }
            Some(Objection::BelowFloor { function, cap, floor }) => {
                faults.push((function, Fault::BelowFloor { cap, floor }));
            }
            Some(Objection::Callee { kernel, cap, callee, registers }) => {
                faults.push((kernel, Fault::Callee { callee, registers, cap }));
            }
            Some(Objection::Pragma) => {
                for kernel in ptx::with_spilling_pragma(self.assembly).into_iter().filter(|name| kernels.contains(name))
                {
                    if let Err(alone) = self.run(Some(&[kernel]))?
                        && matches!(alone.objection(), Some(Objection::Pragma))
                    {
                        faults.push((kernel.to_owned(), Fault::RefusedPragma(alone.to_string())));
                    }
                }
            }
        }
        faults.retain(|(kernel, _)| kernels.contains(&kernel.as_str()));
        Ok(faults)
    }
}
