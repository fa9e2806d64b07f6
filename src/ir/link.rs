//! Links in what a module needs from libraries such as libdevice.

use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::targets::TargetMachine;
use rustc_hash::FxHashSet;

use super::load::{Unread, load, run_passes};
use super::value::{Linkage, Value, symbols};
use crate::Error;

pub(super) fn link<'c>(
    context: &'c Context,
    module: &Module<'c>,
    libraries: &[Unread<'_>],
    machine: &TargetMachine,
) -> Result<(), Error> {
    let is_exported =
        |symbol: &Value<'_>| !symbol.is_declaration() && !symbol.is_local() && !symbol.name().starts_with("llvm.");
    let own: FxHashSet<String> = symbols(module).into_iter().filter(is_exported).map(Value::name).collect();
    let architecture = |triple: &str| triple.split('-').next().unwrap_or_default().trim_end_matches("64").to_owned();
    for &unread in libraries {
        let library = load(context, unread)?;
        let theirs = library.get_triple().as_str().to_string_lossy().into_owned();
        if !theirs.is_empty() && architecture(&theirs) != architecture(unread.triple) {
            return Err(Error::input(format!("{} is for `{theirs}`, not for `{}`", unread.name, unread.triple)));
        }
        library.set_triple(&module.get_triple());
        library.set_data_layout(&module.get_data_layout());
        // The linker takes such a definition only if something needs it, and prefers the module's own.
        let exported = symbols(&library).into_iter().filter(is_exported);
        exported.for_each(|symbol| symbol.set_linkage(Linkage::LLVMLinkOnceODRLinkage));
        module
            .link_in_module(library)
            .map_err(|error| Error::input(format!("cannot link {}: {error}", unread.name)))?;
    }
    let linked = symbols(module).into_iter().filter(|symbol| is_exported(symbol) && !own.contains(&symbol.name()));
    linked.for_each(|symbol| symbol.set_linkage(Linkage::LLVMInternalLinkage));
    // llc inlines nothing, and libdevice is written to be inlined.
    run_passes(module, "always-inline", machine)
}
