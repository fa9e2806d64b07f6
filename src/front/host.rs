//! This file finds the kernel launches in a host module.

use super::format::{self, EMIT_HOST_IR, Format};
use super::{llvm, too_new};
use crate::Error;
use crate::ir::LaunchSite;
use crate::request::{Input, Options};
use crate::target::Target;

/// Returns the launches in the host module that the options name, if they name one.
pub(crate) fn host_launches(options: &Options) -> Result<Vec<LaunchSite>, Error> {
    options.host.as_ref().map_or(Ok(Vec::new()), |host| launches(host, options))
}

pub(crate) fn launches(host: &Input, options: &Options) -> Result<Vec<LaunchSite>, Error> {
    format::refuse_other_kinds(host, EMIT_HOST_IR)?;
    let sites = refuse_device_code(host, options).and_then(|()| llvm::launch_sites(host, options));
    sites.map_err(|error| too_new::add_hint(error, host, None))
}

fn refuse_device_code(host: &Input, options: &Options) -> Result<(), Error> {
    let triple = llvm::hints(host, options)?.triple;
    if Format::of(host) == Format::Mir || triple.as_deref().and_then(Target::of_triple).is_some() {
        return Err(Error::input(format!(
            "{} is device code; launches are in the host's IR, which {EMIT_HOST_IR} makes",
            host.name
        )));
    }
    Ok(())
}
