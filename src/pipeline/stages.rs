//! This file lists the stages of each command, in order.

use super::analyze::{self, Analyzed, Wanted};
use super::check::{self, Checked};
use super::compile::{self, Compiled, Request};
use super::demotion::Progress;
use super::diff::{self, Builds};
use super::input::Input;
use super::intake::{Intake, Purpose};
use super::options::Options;
use super::recognize::{self, EMIT_DEVICE_IR};
use super::session::Session;
use super::survey::{Subject, survey};
use super::{failure, too_new};
use crate::pass::MachinePass;
use crate::target::Target;
use crate::{Error, mir};

pub(crate) fn compile(
    input: &Input,
    options: &Options,
    request: &Request,
    passes: &mut [&mut dyn MachinePass],
    progress: Progress<'_>,
) -> Result<Compiled, Error> {
    let intake = Intake::new(input, options, Purpose::Compile { sizes: &request.sizes })?;
    failure::explaining(&intake, || {
        let mut compiled = compile::generate(&intake, request, passes, progress)?;
        compile::check_launchable(&intake, request, &compiled)?;
        compiled.savings = analyze::savings(&intake, None)?;
        if let Some(rewritten) = compiled.rewritten.take() {
            compiled.comparison = Some(diff::before_and_after(&intake, rewritten, compiled.enlarged_dynamic_shared())?);
        }
        Ok(compiled)
    })
}

pub(crate) fn analyze(input: &Input, options: &Options, wanted: Wanted) -> Result<Analyzed, Error> {
    let intake = Intake::new(input, options, Purpose::Analyze)?;
    failure::explaining(&intake, || {
        let mut analyzed = analyze::module(&intake.session, wanted, None)?;
        analyze::lifetimes::add(&intake.session, &mut analyzed, wanted.detail);
        analyzed.warnings.splice(..0, intake.warnings.clone());
        analyzed.savings = analyze::savings(&intake, Some(&analyzed))?;
        Ok(analyzed)
    })
}

pub(crate) fn diff(old: &[Subject], new: &[Subject], options: &Options) -> Result<Builds, Error> {
    let wanted =
        Wanted { detail: true, all_detail: true, spill_lines: true, may_select_none: true, ..Wanted::default() };
    let old = survey(old, options, wanted, &|_, _, _| {})?;
    let new = survey(new, options, wanted, &|_, _, _| {})?;
    Builds::new(old, new, options)
}

/// The mended module is bitcode or text as `as_bitcode` says, and by default as the input is.
pub(crate) fn check(input: &Input, options: &Options, as_bitcode: Option<bool>) -> Result<Checked, Error> {
    recognize::refuse_other_kinds(input, EMIT_DEVICE_IR)?;
    let checked = Session::new(input, options).and_then(|session| check::module(&session, as_bitcode));
    checked.map_err(|error| too_new::add_hint(error, input, None))
}

pub(crate) fn machine_ir(input: &Input, options: &Options) -> Result<mir::Module, Error> {
    recognize::refuse_other_kinds(input, EMIT_DEVICE_IR)?;
    let intake = Intake::new(input, options, Purpose::Analyze)?;
    failure::explaining(&intake, || Ok(intake.session.machine()?.module))
}

/// Returns whether llc would compile the module for NVPTX, with flags that regroom can work under.
pub(crate) fn is_for_nvidia(input: &Input, options: &Options) -> bool {
    Session::new(input, options).is_ok_and(|session| session.target == Target::Nvptx)
}
