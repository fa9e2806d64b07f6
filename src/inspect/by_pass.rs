//! This stage finds the counts and the pressure after each machine pass, from one run of llc.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::analyzed::Analyzed;
use super::figures::AfterPass;
use crate::Error;
use crate::analysis::{Analysis, Counts};
use crate::front::Reading;

/// `chosen` has indices into the analysed functions.
pub(super) fn add(reading: &Reading<'_>, chosen: &[usize], analyzed: &mut Analyzed) -> Result<(), Error> {
    let session = reading.session;
    let names: Vec<&str> = chosen.iter().map(|&index| analyzed.functions[index].name.as_str()).collect();
    let measure = |code| {
        let analysis = Analysis::of(Arc::new(code))?;
        Ok((Counts::new(&analysis.code, session.target, reading.llvm).emitted, analysis.highest()))
    };

    let mut earlier_runs = BTreeMap::<(String, String), u32>::new();
    let mut by_function = BTreeMap::<String, Vec<AfterPass>>::new();
    for (function, mut pass, (registers, highest)) in session.after_each_pass(&names, measure)? {
        // A pass that runs again gets the number of its run, counted from 0.
        let run = earlier_runs.entry((function.clone(), pass.clone())).or_default();
        if *run > 0 {
            pass += &format!(",{run}");
        }
        *run += 1;
        by_function.entry(function).or_default().push(AfterPass { pass, registers, highest });
    }
    for &index in chosen {
        let function = &mut analyzed.functions[index];
        if let Some(figures) = &mut function.virtual_figures {
            figures.passes = by_function.remove(&function.name);
        }
    }
    Ok(())
}
