//! This file gathers the functions of a binary's modules, which are read side by side.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::analyzed::{Analyzed, Unlinked};
use super::figures::FunctionFigures;
use crate::Error;
use crate::binary::{self, Image};
use crate::front::{Binaries, PassedOver};
use crate::request::Options;

/// Each function takes a few kilobytes until it is reported. This is twenty times what cuBLASLt has.
const MOST_FUNCTIONS: usize = 1_000_000;

/// What some modules of machine code hold.
#[derive(Default)]
pub(super) struct Listed {
    pub functions: Vec<FunctionFigures>,
    /// These are the GPUs of all modules, and not only of those that `--mcpu` asks for.
    pub gpus: BTreeSet<String>,
    /// There are functions for the GPU that is asked for, whether or not `--function` selects them.
    pub has_functions: bool,
    pub unlinked: Vec<Unlinked>,
    pub has_unreadable_record: bool,
    pub unselected: Vec<String>,
    /// The places of the modules that have no figures to read, with what each is.
    pub refused: Vec<(String, &'static str)>,
}

impl Listed {
    pub fn into_analyzed(self, input: &str, options: &Options) -> Analyzed {
        Analyzed {
            unselected: self.unselected.into_iter().collect(),
            unlinked: self.unlinked,
            is_selection: options.function.is_some(),
            ..Analyzed::of_machine_code(input, self.functions)
        }
    }
}

/// Puts together what `list` finds for each job. `image` returns the largest that a job reads.
pub(super) fn list_each<J: Sync>(
    jobs: &[J],
    image: impl Fn(&J) -> &Image,
    list: impl Fn(&J) -> Result<Listed, Error> + Sync,
) -> Result<Listed, Error> {
    let count = AtomicUsize::new(0);
    let read = |job: &J| {
        if count.load(Ordering::Relaxed) > MOST_FUNCTIONS {
            return Ok(Listed::default());
        }
        let listed = list(job)?;
        count.fetch_add(listed.functions.len(), Ordering::Relaxed);
        Ok(listed)
    };
    let results = binary::read_each(jobs, image, read)?;
    let count = count.into_inner();
    if count > MOST_FUNCTIONS {
        return Err(Error::input(format!(
            "one input may have {MOST_FUNCTIONS} functions, and this is beyond that limit; choose some with --mcpu or \
             --function, or give fewer files at a time"
        )));
    }

    let mut all = Listed { functions: Vec::with_capacity(count), ..Listed::default() };
    for listed in results {
        all.functions.extend(listed.functions);
        all.unselected.extend(listed.unselected);
        all.gpus.extend(listed.gpus);
        all.has_functions |= listed.has_functions;
        all.unlinked.extend(listed.unlinked);
        all.has_unreadable_record |= listed.has_unreadable_record;
        all.refused.extend(listed.refused);
    }
    Ok(all)
}

/// Returns the error for an input without functions. What was passed over follows the `message`, since it may be why.
pub(super) fn nothing_to_list(input: &Binaries, mut message: String) -> Error {
    if let Some(phrase) = input.passed_over.and_then(PassedOver::phrase) {
        message += &format!("; {phrase}");
    }
    for warning in &input.warnings {
        message += &format!("\n{warning}");
    }
    Error::input(message)
}
