//! This file holds each function's figures against its budgets.

use super::analyze::{Analyzed, FunctionFigures};
use super::budget::{Budget, Figure};
use super::settings::Settings;
use crate::Error;
use crate::target::Target;

/// A function that does not keep a budget.
pub(crate) struct Breach {
    pub function: String,
    pub budget: Budget,
    pub found: u64,
    /// The function would have a lower peak by itself.
    pub has_callees: bool,
}

/// One budget of one function.
struct Check<'a> {
    budget: Budget,
    /// The entry of the settings that the budget comes from, if it is not from the command line.
    place: Option<&'a str>,
    function: &'a FunctionFigures,
    analyzed: &'a Analyzed,
}

impl Check<'_> {
    /// Returns the figure that the budget limits. It is an error if that is not known exactly.
    fn figure(&self) -> Result<u64, Error> {
        let function = self.function;
        match self.budget.figure {
            Figure::Peak => Ok(function.depth.units.into()),
            Figure::Registers => Ok(self.physical_registers()?.into()),
            Figure::Shared => {
                let Some(static_shared) = function.static_shared else {
                    return Err(Error::input(self.needs("IR")));
                };
                Ok(static_shared.saturating_add(function.dynamic_shared.unwrap_or(0).into()))
            }
            Figure::Blocks => {
                if function.omits_dynamic_shared {
                    return Err(Error::input(self.needs("--dynamic-shared")));
                }
                // Without physical registers the occupancy is an estimate, and no budget is judged by one.
                self.physical_registers()?;
                match &function.residency {
                    Some(residency) => Ok(residency.resident.into()),
                    None => Err(Error::input(self.needs("--block and a known GPU"))),
                }
            }
        }
    }

    fn physical_registers(&self) -> Result<u32, Error> {
        if let Some(registers) = self.function.physical_registers() {
            return Ok(registers);
        }
        if self.analyzed.target == Target::Amdgpu {
            return Err(Error::input(self.needs("llc's allocation") + "; give IR"));
        }
        if self.analyzed.gpu.is_none() {
            return Err(Error::input(self.needs("a GPU") + "; give --mcpu"));
        }
        Err(Error::tool(self.needs("ptxas's figures") + "; see `regroom doctor`, or budget the peak"))
    }

    fn needs(&self, what: &str) -> String {
        let Self { budget, function, .. } = self;
        match self.place {
            Some(place) => format!("{place}: the budget {budget} needs {what} for `{}`", function.name),
            None => format!("--budget {budget} needs {what} for `{}`", function.name),
        }
    }
}

/// Returns every breach, those of the worst function first, or `None` if there is no budget to break.
///
/// The command line's `budgets` hold for all functions, and replace the settings' budgets of the same key.
pub(crate) fn breaches(
    analyzed: &Analyzed,
    budgets: &[Budget],
    settings: &Settings,
) -> Result<Option<Vec<Breach>>, Error> {
    if let Some(budget) = budgets.iter().find(|budget| budget.is_for_kernels_only())
        && !analyzed.functions.iter().any(|function| function.kernel)
    {
        return Err(Error::input(format!("--budget {budget} is for kernels, and there is none among these functions")));
    }

    let mut checks = Vec::new();
    for function in analyzed.ranked() {
        for &budget in budgets {
            if function.kernel || !budget.is_for_kernels_only() {
                checks.push(Check { budget, place: None, function, analyzed });
            }
        }
        if function.kernel
            && let Some(entry) = settings.entry_of(&function.name)
        {
            for &budget in &entry.budgets {
                if !budgets.iter().any(|given| given.figure == budget.figure) {
                    checks.push(Check { budget, place: Some(&entry.place), function, analyzed });
                }
            }
        }
    }
    if checks.is_empty() && budgets.is_empty() {
        return Ok(None);
    }

    let mut breaches = Vec::new();
    for check in checks {
        let Check { budget, function, .. } = check;
        let found = check.figure()?;
        if !budget.is_kept_by(found) {
            let has_callees = budget.figure == Figure::Peak && function.depth.through.is_some();
            breaches.push(Breach { function: function.name.clone(), budget, found, has_callees });
        }
    }
    Ok(Some(breaches))
}
