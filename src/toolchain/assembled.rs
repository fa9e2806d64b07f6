//! This module joins ptxas's log and its binary into the figures of each kernel.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::ptxas_log::{Log, Resources, performance_code};
use crate::sass::{Body, Cubin, Spills, Traffic, Work};

/// All that ptxas says of one kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Measured {
    pub resources: Resources,
    pub traffic: Traffic,
    pub work: Work,
    pub warnings: Vec<String>,
    /// The figures above leave it out, but for the registers and the stack, which are the whole kernel's.
    pub second_body: Option<SecondBody>,
}

/// The body of a kernel that takes the blocks which are larger than its usual one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SecondBody {
    pub spills: Spills,
    pub work: Work,
}

impl Measured {
    /// Returns whether each of its bodies has the loops of `other`, another build of the kernel, unrolled as often.
    pub fn unrolls_as(&self, other: &Self) -> bool {
        let second = self.second_body.as_ref().map(|second| &second.work);
        [&self.work].into_iter().chain(second).all(|work| work.unrolls_as(&other.work))
    }

    /// Returns the warnings of lost performance that are new since `before`, such as that `wgmma` is serialised.
    ///
    /// They are told apart by their codes, since their words name lines of the PTX, which any rewrite moves.
    pub fn added_warnings(&self, before: &Self) -> Vec<&str> {
        let mut unmatched: Vec<&str> = before.warnings.iter().filter_map(|warning| performance_code(warning)).collect();
        let mut added = Vec::new();
        for warning in &self.warnings {
            let Some(code) = performance_code(warning) else { continue };
            // Each earlier warning excuses only one with the same code.
            if let Some(position) = unmatched.iter().position(|&earlier| earlier == code) {
                unmatched.swap_remove(position);
            } else {
                added.push(warning.as_str());
            }
        }
        added
    }
}

/// What regroom itself knows of a kernel. It fills in what ptxas leaves to the linker.
pub(crate) struct Linkage<'a> {
    /// The functions that the kernel may call, directly or not.
    pub callees: Vec<&'a str>,
    pub static_shared: u64,
}

/// What ptxas made of a module.
pub(crate) struct Assembled {
    pub binary: Vec<u8>,
    /// The module was built for debugging, which turns most optimisation off.
    pub is_debug: bool,
    cubin: Cubin,
    log: Log,
}

/// A run of ptxas that goes on beside other work. It has no result if ptxas has failed.
#[derive(Clone, Default)]
pub(crate) struct Pending(Arc<OnceLock<Option<Assembled>>>);

impl Pending {
    /// Does the `run` on this thread, which must not be one of rayon's, since those may be waiting for it.
    pub fn finish(&self, run: impl FnOnce() -> Option<Assembled>) {
        // Whoever waits must be woken even if the run panics.
        let assembled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        self.0.get_or_init(|| assembled.ok().flatten());
    }

    pub fn wait(&self) -> Option<&Assembled> {
        self.0.wait().as_ref()
    }
}

impl std::fmt::Debug for Pending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pending")
    }
}

impl Assembled {
    /// Returns `None` if the binary is not one that ptxas writes.
    pub(super) fn new(log: &str, binary: Vec<u8>, is_debug: bool) -> Option<Self> {
        let cubin = Cubin::read(&binary).ok()?;
        let log = Log::parse(log, &cubin);
        Some(Self { binary, is_debug, cubin, log })
    }

    pub fn is_relocatable(&self) -> bool {
        self.cubin.is_relocatable
    }

    pub fn has_warnings(&self) -> bool {
        !self.log.warnings.is_empty()
    }

    pub fn has_kernel(&self, name: &str) -> bool {
        self.log.functions.contains_key(name)
    }

    pub fn register_cap(&self, kernel: &str) -> Option<u32> {
        self.cubin.function(kernel)?.register_cap
    }

    /// Returns the figures that the kernel has once it is linked with its callees.
    pub fn kernel(&self, name: &str, linkage: &Linkage<'_>) -> Option<Measured> {
        let mut resources = *self.log.functions.get(name)?;
        let own = self.cubin.function(name)?;
        // The log has no count for a device function.
        resources.registers = resources.registers.max(own.registers);
        let mut traffic = own.traffic;
        let mut parts = vec![own];

        for &callee in &linkage.callees {
            if callee == name {
                continue;
            }
            // A callee without code of its own was compiled into the kernel, whose figures already include it.
            let Some(code) = self.cubin.function(callee) else { continue };
            let callee_resources = self.log.functions.get(callee).copied().unwrap_or_default();

            traffic += code.traffic;
            parts.push(code);
            resources.awaits_callees = self.is_relocatable();
            resources.registers = resources.registers.max(code.registers);
            resources.stack_frame = resources.stack_frame.max(callee_resources.stack_frame);
            resources.spill_stores += callee_resources.spill_stores;
            resources.spill_loads += callee_resources.spill_loads;
        }
        if self.is_relocatable() {
            // The linker places the arrays that are declared outside the kernel.
            resources.static_shared = resources.static_shared.max(linkage.static_shared);
        }

        let work_of = |body| {
            let mut work = Work::default();
            for part in &parts {
                work.add(part, body, &self.binary, self.cubin.header.architecture);
            }
            work
        };
        let mut second_body = None;
        if let Some(spills) = own.second_body.as_ref().map(|second| second.spills) {
            resources.spill_stores = resources.spill_stores.saturating_sub(spills.stores);
            resources.spill_loads = resources.spill_loads.saturating_sub(spills.loads);
            second_body = Some(SecondBody { spills, work: work_of(Body::Second) });
        }
        let warnings = self.warnings_about(name, &linkage.callees);
        Some(Measured { resources, traffic, work: work_of(Body::First), warnings, second_body })
    }

    /// Returns, once each, the warnings that name the kernel, one of its callees, or no function at all.
    fn warnings_about(&self, kernel: &str, callees: &[&str]) -> Vec<String> {
        let mut warnings = Vec::new();
        for warning in &self.log.warnings {
            let words = warning.split(|c: char| !(c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '%')));
            let named: Vec<&str> = words.filter(|&word| self.log.functions.contains_key(word)).collect();
            let applies = named.is_empty() || named.iter().any(|name| *name == kernel || callees.contains(name));
            if applies && !warnings.contains(warning) {
                warnings.push(warning.clone());
            }
        }
        warnings
    }
}
