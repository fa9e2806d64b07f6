//! A budget is a limit on one figure, which every function of a build must keep.

use std::fmt;
use std::str::FromStr;

use super::analyze::{Analyzed, FunctionFigures};
use crate::Error;
use crate::shared::parse_bytes;
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Figure {
    Peak,
    Registers,
    Shared,
    Blocks,
}

impl Figure {
    const ALL: [Self; 4] = [Self::Peak, Self::Registers, Self::Shared, Self::Blocks];

    fn key(self) -> &'static str {
        match self {
            Self::Peak => "peak",
            Self::Registers => "registers",
            Self::Shared => "shared",
            Self::Blocks => "blocks",
        }
    }

    /// Finds a figure by its key, or by what it is called on AMDGPU.
    fn named(key: &str) -> Option<Self> {
        match key.to_ascii_lowercase().as_str() {
            "peak" => Some(Self::Peak),
            "registers" | "vgprs" => Some(Self::Registers),
            "shared" | "lds" => Some(Self::Shared),
            "blocks" | "waves" => Some(Self::Blocks),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    figure: Figure,
    pub limit: u64,
}

/// A function that does not keep a budget.
pub(crate) struct Breach {
    pub function: String,
    pub budget: Budget,
    pub found: u64,
    /// The function would have a lower peak by itself.
    pub has_callees: bool,
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            let keys = Figure::ALL.map(Figure::key).join(", ");
            Error::input(format!("write KEY=NUMBER, with one of {keys}"))
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key(), self.limit)
    }
}

impl Budget {
    fn parse(text: &str) -> Option<Self> {
        let (key, limit) = text.split_once('=')?;
        let figure = Figure::named(key.trim())?;
        let limit = match limit.trim().parse() {
            Ok(number) => number,
            Err(_) if figure == Figure::Shared => parse_bytes(limit.trim())?.into(),
            Err(_) => return None,
        };
        Some(Self { figure, limit })
    }

    pub fn key(self) -> &'static str {
        self.figure.key()
    }

    /// Returns whether the figure must reach the limit, instead of staying within it.
    pub fn is_floor(self) -> bool {
        self.figure == Figure::Blocks
    }

    fn is_kept_by(self, found: u64) -> bool {
        if self.is_floor() { found >= self.limit } else { found <= self.limit }
    }

    /// A device function has a peak, and none of the other figures.
    fn is_for_kernels_only(self) -> bool {
        self.figure != Figure::Peak
    }

    /// Returns the figure that this budget limits. It is an error if that is not known exactly.
    fn figure_of(self, function: &FunctionFigures, analyzed: &Analyzed) -> Result<u64, Error> {
        match self.figure {
            Figure::Peak => Ok(function.depth.units.into()),
            Figure::Registers => Ok(self.physical_registers(function, analyzed)?.into()),
            Figure::Shared => {
                let Some(static_shared) = function.static_shared else {
                    return Err(Error::input(self.needs("IR", function)));
                };
                Ok(static_shared.saturating_add(function.dynamic_shared.unwrap_or(0).into()))
            }
            Figure::Blocks => {
                if function.omits_dynamic_shared {
                    return Err(Error::input(self.needs("--dynamic-shared", function)));
                }
                // Without physical registers the occupancy is an estimate, and no budget is judged by one.
                self.physical_registers(function, analyzed)?;
                match &function.residency {
                    Some(residency) => Ok(residency.resident.into()),
                    None => Err(Error::input(self.needs("--block and a known GPU", function))),
                }
            }
        }
    }

    fn physical_registers(self, function: &FunctionFigures, analyzed: &Analyzed) -> Result<u32, Error> {
        if let Some(registers) = function.physical_registers() {
            return Ok(registers);
        }
        if analyzed.target == Target::Amdgpu {
            return Err(Error::input(self.needs("llc's allocation", function) + "; give IR"));
        }
        if analyzed.gpu.is_none() {
            return Err(Error::input(self.needs("a GPU", function) + "; give --mcpu"));
        }
        Err(Error::tool(self.needs("ptxas's figures", function) + "; see `regroom doctor`, or budget the peak"))
    }

    fn needs(self, what: &str, function: &FunctionFigures) -> String {
        format!("--budget {self} needs {what} for `{}`", function.name)
    }
}

/// Returns every breach of the `budgets`, those of the worst function first.
pub(crate) fn breaches(analyzed: &Analyzed, budgets: &[Budget]) -> Result<Vec<Breach>, Error> {
    if let Some(budget) = budgets.iter().find(|budget| budget.is_for_kernels_only())
        && !analyzed.functions.iter().any(|function| function.kernel)
    {
        return Err(Error::input(format!("--budget {budget} is for kernels, and there is none among these functions")));
    }

    let mut breaches = Vec::new();
    for function in analyzed.ranked() {
        for &budget in budgets {
            if budget.is_for_kernels_only() && !function.kernel {
                continue;
            }
            let found = budget.figure_of(function, analyzed)?;
            if !budget.is_kept_by(found) {
                let has_callees = budget.figure == Figure::Peak && function.depth.through.is_some();
                breaches.push(Breach { function: function.name.clone(), budget, found, has_callees });
            }
        }
    }
    Ok(breaches)
}
