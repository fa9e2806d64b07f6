//! This file finds the kernel launches in a host module.

use super::input::Input;
use super::options::Options;
use super::recognize::{self, EMIT_HOST_IR};
use super::{llvm, too_new};
use crate::Error;
use crate::ir::Site;
use crate::target::Target;

/// Returns the launches in `host`, for a command that has no options for the tools.
pub(crate) fn launches(host: &Input) -> Result<Vec<Site>, Error> {
    sites(host, &Options::default())
}

pub(super) fn sites(host: &Input, options: &Options) -> Result<Vec<Site>, Error> {
    recognize::refuse_other_kinds(host, EMIT_HOST_IR)?;
    let sites = refuse_device_code(host, options).and_then(|()| llvm::launch_sites(host, options));
    sites.map_err(|error| too_new::add_hint(error, host, None))
}

fn refuse_device_code(host: &Input, options: &Options) -> Result<(), Error> {
    let triple = llvm::hints(host, options)?.triple;
    if host.is_mir || triple.as_deref().and_then(Target::of_triple).is_some() {
        return Err(Error::input(format!(
            "{} is device code; launches are in the host's IR, which {EMIT_HOST_IR} makes",
            host.name
        )));
    }
    Ok(())
}
