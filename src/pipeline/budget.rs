//! Limits that a build must keep.

use std::fmt;
use std::str::FromStr;

use super::{Analyzed, FunctionFigures};
use crate::Error;
use crate::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Figure {
    Peak,
    Registers,
    Shared,
    Blocks,
}

const KEYS: [(&str, Figure); 4] =
    [("peak", Figure::Peak), ("registers", Figure::Registers), ("shared", Figure::Shared), ("blocks", Figure::Blocks)];

/// What the same figures are called on AMDGPU.
const AMD_KEYS: [(&str, Figure); 3] =
    [("vgprs", Figure::Registers), ("lds", Figure::Shared), ("waves", Figure::Blocks)];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    figure: Figure,
    pub limit: u64,
}

pub(crate) struct Breach {
    pub function: String,
    pub budget: Budget,
    pub found: u64,
    /// Whether the function would have a lower peak by itself.
    pub has_callees: bool,
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (key, limit) = text.split_once('=')?;
            let figure = KEYS.iter().chain(&AMD_KEYS).find(|(name, _)| name.eq_ignore_ascii_case(key.trim()))?.1;
            let in_bytes =
                || Some(crate::shared::parse_bytes(limit.trim())?.into()).filter(|_| figure == Figure::Shared);
            Some(Self { figure, limit: limit.trim().parse().ok().or_else(in_bytes)? })
        };
        parse().ok_or_else(|| {
            Error::input(format!("write KEY=NUMBER, with one of {}", KEYS.map(|(name, _)| name).join(", ")))
        })
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key(), self.limit)
    }
}

impl Budget {
    pub fn key(self) -> &'static str {
        KEYS[self.figure as usize].0
    }

    /// Whether the figure must reach the limit, instead of staying within it.
    pub fn is_floor(self) -> bool {
        self.figure == Figure::Blocks
    }

    /// `None` for a device function, where only kernels have the figure. No budget is judged by an estimate.
    fn figure_of(self, function: &FunctionFigures, analyzed: &Analyzed) -> Result<Option<u64>, Error> {
        let lacks = |what: &str| format!("--budget {self} needs {what} for `{}`", function.name);
        let registers = || match (function.physical_registers(), &analyzed.gpu) {
            (Some(registers), _) => Ok(registers),
            (None, _) if analyzed.target == Target::Amdgpu => {
                Err(Error::input(lacks("llc's allocation") + "; give IR"))
            }
            (None, None) => Err(Error::input(lacks("a GPU") + "; give --mcpu")),
            (None, Some(_)) => {
                Err(Error::tool(lacks("ptxas's figures") + "; see `regroom doctor`, or budget the peak"))
            }
        };
        Ok(Some(match self.figure {
            Figure::Peak => function.depth.units.into(),
            _ if !function.kernel => return Ok(None),
            Figure::Registers => registers()?.into(),
            Figure::Shared => function
                .static_shared
                .ok_or_else(|| Error::input(lacks("IR")))?
                .saturating_add(function.dynamic_shared.unwrap_or(0).into()),
            Figure::Blocks if function.omits_dynamic_shared => return Err(Error::input(lacks("--dynamic-shared"))),
            Figure::Blocks => {
                registers()?;
                function
                    .residency
                    .as_ref()
                    .ok_or_else(|| Error::input(lacks("--block and a known GPU")))?
                    .resident
                    .into()
            }
        }))
    }
}

/// The worst function first.
pub(crate) fn breaches(analyzed: &Analyzed, budgets: &[Budget]) -> Result<Vec<Breach>, Error> {
    if let Some(budget) = budgets.iter().find(|budget| budget.figure != Figure::Peak)
        && !analyzed.functions.iter().any(|function| function.kernel)
    {
        return Err(Error::input(format!("--budget {budget} is for kernels, and there is none among these functions")));
    }
    let mut breaches = Vec::new();
    for function in analyzed.ranked() {
        for &budget in budgets {
            let is_broken = |&found: &u64| if budget.is_floor() { found < budget.limit } else { found > budget.limit };
            let found = budget.figure_of(function, analyzed)?.filter(is_broken);
            let has_callees = budget.figure == Figure::Peak && function.depth.through.is_some();
            breaches.extend(found.map(|found| Breach { function: function.name.clone(), budget, found, has_callees }));
        }
    }
    Ok(breaches)
}
