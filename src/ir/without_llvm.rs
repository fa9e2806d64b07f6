//! Stands in for the folder `llvm` in a build without the Cargo feature `llvm`.
//!
//! Each function has the signature of its namesake there, and fails with an error that names the feature.

use std::collections::BTreeMap;

use super::plain::{
    Accesses, Additions, Extracted, Hints, Inspected, LaunchSite, LdsSlab, Lowered, Mended, Mends, Prepared, Probe,
    Sketch, Users,
};
use super::unread::Unread;
use crate::Error;
use crate::shared::SharedTable;
use crate::symbols::ModuleInfo;
use crate::target::{NewLimits, Target};

fn unavailable<T>() -> Result<T, Error> {
    Err(Error::tool(
        "reading LLVM IR needs LLVM's library, but this regroom was built without the Cargo feature `llvm`; \
         give it PTX, or install it with cargo and that feature",
    ))
}

pub(crate) fn accesses(_: Unread<'_>) -> Result<Accesses, Error> {
    unavailable()
}

pub(crate) fn commit_before_codegen(
    _: Unread<'_>,
    _: impl FnOnce(&mut ModuleInfo, &Users) -> Result<SharedTable, Error>,
) -> Result<(Vec<u8>, SharedTable, ModuleInfo), Error> {
    unavailable()
}

pub(crate) fn declare_lds_slabs(
    _: Unread<'_>,
    _: &str,
    _: &SharedTable,
    _: &[LdsSlab],
) -> Result<(Vec<u8>, BTreeMap<String, u32>), Error> {
    unavailable()
}

pub(crate) fn embedded_symbols(_: &str, _: impl FnOnce(Unread<'_>) -> Result<(), Error>) -> Result<ModuleInfo, Error> {
    unavailable()
}

pub(crate) fn extract_functions(_: Unread<'_>, _: &dyn Fn(&str) -> bool, _: bool) -> Result<Extracted, Error> {
    unavailable()
}

pub(crate) fn hints_of_bitcode(_: &[u8], _: &str) -> Result<Hints, Error> {
    unavailable()
}

pub(crate) fn inspect(_: Unread<'_>, _: Target) -> Result<Inspected, Error> {
    unavailable()
}

pub(crate) fn launch_sites(_: Unread<'_>) -> Result<Vec<LaunchSite>, Error> {
    unavailable()
}

pub(crate) fn library_version() -> Result<(u32, u32, u32), Error> {
    unavailable()
}

pub(crate) fn lowered(_: Unread<'_>) -> Result<Option<Lowered>, Error> {
    unavailable()
}

pub(crate) fn mend(_: Unread<'_>, _: Target, _: &str, _: &Mends<'_>) -> Result<Mended, Error> {
    unavailable()
}

pub(crate) fn prepare(
    _: Unread<'_>,
    _: impl FnOnce(ModuleInfo) -> Result<Additions, Error>,
) -> Result<Prepared, Error> {
    unavailable()
}

pub(crate) fn probes(_: Unread<'_>) -> Result<Vec<Probe>, Error> {
    unavailable()
}

pub(crate) fn shared_bytes_by_kernel(_: Unread<'_>) -> Result<Vec<(String, u64)>, Error> {
    unavailable()
}

pub(crate) fn sketch(_: Unread<'_>, _: &str) -> Result<Sketch, Error> {
    unavailable()
}

pub(crate) fn with_limits(_: Unread<'_>, _: &str, _: NewLimits) -> Result<Vec<u8>, Error> {
    unavailable()
}
