//! This file holds each function's figures against its budgets.

use crate::Error;
use crate::diagnostic::Named;
use crate::inspect::{Analyzed, FunctionFigures};
use crate::request::{Budget, Figure, Request};
use crate::target::Target;
use crate::target::amdgpu::Allocation;

/// A function that does not keep a budget.
pub(crate) struct Breach {
    /// The function's index among the analysed ones.
    pub index: usize,
    pub budget: Budget,
    pub found: u64,
    /// The function would have a lower peak by itself.
    pub has_callees: bool,
    /// The baseline was no better, so this breach does not fail the run.
    pub is_in_baseline: bool,
}

/// One budget of one function.
struct Check<'a> {
    budget: Budget,
    /// The entry of the settings that the budget comes from, if it is not from the command line.
    place: Option<String>,
    index: usize,
    function: &'a FunctionFigures,
    analyzed: &'a Analyzed,
}

impl Check<'_> {
    /// Returns the figure that the budget limits. It is an error if that is not known exactly.
    fn figure(&self) -> Result<u64, Error> {
        let function = self.function;
        match self.budget.figure {
            Figure::Peak => match function.depth_units() {
                Some(units) if !function.is_from_binary() => Ok(units.into()),
                _ => Err(Error::input(self.needs("PTX or IR") + "; budget the registers")),
            },
            Figure::Registers => Ok(self.physical_registers()?.into()),
            Figure::Spills => {
                self.physical_registers()?;
                let unknown = || Error::input(self.needs("a cubin from CUDA 12.6 or later") + "; budget the stack");
                Ok(function.spill_bytes().ok_or_else(unknown)?.into())
            }
            Figure::Stack => {
                self.physical_registers()?;
                let bytes = function.stack_bytes().ok_or_else(|| Error::input(self.needs("llc's allocation")))?.into();
                // A stack that is over its budget already is so whatever recursion adds.
                if function.is_stack_unbounded() && self.budget.is_kept_by(bytes) {
                    return Err(Error::input(
                        self.needs("a bound on the stack") + ", which recurses or calls through a pointer",
                    ));
                }
                Ok(bytes)
            }
            Figure::Shared => function.shared_bytes().ok_or_else(|| Error::input(self.needs("IR"))),
            Figure::Sgprs => self.of_allocation(|allocation| allocation.sgprs),
            Figure::SgprSpills => self.of_allocation(|allocation| allocation.sgpr_spills),
            Figure::Blocks if !function.faults().is_empty() => Ok(0),
            Figure::Blocks => {
                if function.omits_dynamic_shared() && function.is_from_binary() {
                    return Err(Error::input(
                        self.needs("--dynamic-shared") + ", if only 0: a binary does not record it",
                    ));
                }
                if function.omits_dynamic_shared() {
                    return Err(Error::input(self.needs("--dynamic-shared")));
                }
                // Without physical registers the occupancy is an estimate, and no budget is judged by one.
                self.physical_registers()?;
                match function.residency() {
                    Some(residency) => Ok(residency.resident.into()),
                    None => Err(Error::input(self.needs("--block and a known GPU"))),
                }
            }
        }
    }

    fn of_allocation(&self, read: fn(Allocation) -> Option<u32>) -> Result<u64, Error> {
        let lack = if self.analyzed.target == Target::Amdgpu { "llc's allocation" } else { "an AMD GPU" };
        self.function.allocation().and_then(read).map(u64::from).ok_or_else(|| Error::input(self.needs(lack)))
    }

    fn physical_registers(&self) -> Result<u32, Error> {
        if let Some(registers) = self.function.physical_registers() {
            return Ok(registers);
        }
        if self.analyzed.target == Target::Amdgpu {
            return Err(Error::input(self.needs("llc's allocation") + "; give IR"));
        }
        if self.analyzed.gpu_of(self.function).is_none() {
            return Err(Error::input(self.needs("a GPU") + "; give --mcpu"));
        }
        Err(Error::tool(self.needs("ptxas's figures") + "; see `regroom doctor`, or budget the peak"))
    }

    fn needs(&self, what: &str) -> String {
        let Self { budget, function, .. } = self;
        match &self.place {
            Some(place) => format!("{place}: the budget {budget} needs {what} for {}", Named(&function.name)),
            None => format!("--budget {budget} needs {what} for {}", Named(&function.name)),
        }
    }
}

/// Returns every breach, those of the worst function first, or `None` if there is no budget to break.
pub(crate) fn breaches(analyzed: &Analyzed, request: &Request) -> Result<Option<Vec<Breach>>, Error> {
    let budgets = &request.options.budgets;
    if let Some(budget) = budgets.iter().find(|budget| budget.is_for_kernels_only())
        && !analyzed.functions.iter().any(|function| function.is_kernel())
    {
        return Err(Error::input(format!("--budget {budget} is for kernels, and there is none among these functions")));
    }

    let mut checks = Vec::new();
    for index in analyzed.ranking() {
        let function = &analyzed.functions[index];
        for (budget, place) in request.kernel(&function.name, analyzed.processor_of(function)).budgets {
            // The settings' entries are for kernels.
            if function.is_kernel() || (place.is_none() && !budget.is_for_kernels_only()) {
                checks.push(Check { budget, place, index, function, analyzed });
            }
        }
    }
    if checks.is_empty() && budgets.is_empty() {
        return Ok(None);
    }

    let mut breaches = Vec::new();
    for check in checks {
        let Check { budget, index, function, .. } = check;
        let found = match check.figure() {
            // The fault says more than the lack of a figure would.
            Err(_) if !function.faults().is_empty() => continue,
            found => found?,
        };
        if !budget.is_kept_by(found) {
            let has_callees = budget.figure == Figure::Peak
                && function.virtual_figures.as_ref().is_some_and(|own| own.deepest_callee.is_some());
            breaches.push(Breach { index, budget, found, has_callees, is_in_baseline: false });
        }
    }
    Ok(Some(breaches))
}
