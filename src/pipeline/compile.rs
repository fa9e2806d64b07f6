//! The stages of the commands that take one module and write another: `compile` and `check`.

use crate::front::{self, Checked, Intake, Purpose, Session};
use crate::inspect::{self, Saving, Wanted};
use crate::judge::Builds;
use crate::pass::MachinePass;
use crate::request::{Emit, Input, Options, Request, Rewriting, Settings};
use crate::rewrite::{self, Compiled, Progress, Record};
use crate::search::Goal;
use crate::target::Target;
use crate::{Error, mir};

/// A compiled module, with what was found out about the change.
#[derive(Default)]
pub(crate) struct Compilation {
    pub compiled: Compiled,
    /// What was decided for each kernel. The code carries it too, if any was rewritten.
    pub record: Record,
    pub savings: Vec<Saving>,
    /// The module before and after, if the request was to compare them.
    pub comparison: Option<Builds>,
}

pub(crate) fn compile(
    input: &Input,
    options: &Options,
    rewriting: &Rewriting,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compilation, Error> {
    let request = Request::new(options, rewriting, &front::host_launches(options)?);
    let intake = Intake::new(input, request, Purpose::Compile)?;
    front::explaining(&intake, || {
        let mut compiled = rewrite::rewrite(&intake, passes, progress)?;
        let record = Record::of(&compiled, &intake.session.request, intake.session.processor);
        if rewriting.emit == Emit::Assembly && intake.session.target == Target::Nvptx {
            record.append_to(&mut compiled.text);
        }
        let savings = inspect::savings(&intake, None)?;
        let comparison = compiled.as_input.take().map(|after| before_and_after(&intake, &after)).transpose()?;
        Ok(Compilation { compiled, record, savings, comparison })
    })
}

/// Compiles a module that is only to be measured. It carries no record, so two goals that give one build give one text.
pub(crate) fn compile_to_measure(input: &Input, options: &Options, rewriting: &Rewriting) -> Result<Compiled, Error> {
    let request = Request::new(options, rewriting, &front::host_launches(options)?);
    let intake = Intake::new(input, request, Purpose::Compile)?;
    front::explaining(&intake, || rewrite::rewrite(&intake, &mut [], &|_, _, _| {}))
}

/// Analyses a module as it was taken in, but not specialised, and as it has been rewritten.
fn before_and_after(intake: &Intake, after: &Session) -> Result<Builds, Error> {
    // A kernel that was demoted may no longer be among the worst, and its code is wanted all the same.
    let wanted = Wanted { detail: true, all_detail: true, ..Wanted::default() };
    let before = intake.specialization.as_ref().map_or(&intake.session, |specialization| &specialization.before);
    let mut old = inspect::module(before, wanted)?;
    let mut new = inspect::module(after, Wanted { skips_lifetimes: true, ..wanted })?;
    for side in [&mut old, &mut new] {
        inspect::add_faults(side);
        let chosen = wanted.chosen(side);
        inspect::add_machine_views(side, &chosen, Some(after.options()), &|_, _, _| {})?;
        inspect::add_verdicts(side, false);
    }
    Builds::new(old, new, None)
}

/// The mended module is bitcode or text as `as_bitcode` says, and by default as the input is.
pub(crate) fn check(input: &Input, options: &Options, as_bitcode: Option<bool>) -> Result<Checked, Error> {
    front::check(input, Request::of(options), as_bitcode)
}

pub(crate) fn machine_ir(input: &Input, options: &Options) -> Result<mir::Module, Error> {
    let intake = Intake::new(input, Request::of(options), Purpose::Analyze)?;
    front::explaining(&intake, || intake.machine_ir())
}

/// Returns whether the settings could rewrite the module for the target that llc would take, under llc's flags.
pub(crate) fn settings_may_rewrite(input: &Input, options: &Options) -> bool {
    let Settings { goal, entries, .. } = &options.settings;
    let wants_no_spills =
        entries.iter().map(|entry| &entry.goal).chain([goal]).any(|&goal| goal == Some(Goal::NoSpills));
    Session::new(input, Request::of(options)).is_ok_and(|session| session.target == Target::Nvptx || wants_no_spills)
}
