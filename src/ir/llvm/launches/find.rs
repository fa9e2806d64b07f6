//! Chooses the functions of a module to search for launches, and the functions to report them in.
//!
//! A launch is reported where its kernel is chosen. A function that only launches the kernel that it is given is a
//! *forwarder*. Its callers are searched as well, and step into it. It is itself reported only if it may have callers
//! that were not seen.

use inkwell::module::Module;
use rustc_hash::{FxHashMap, FxHashSet};

use super::describe::Describer;
use super::interpreter::Interpreter;
use super::launch::Launch;
use super::registry::Registry;
use super::runtime::{RuntimeFunction, role};
use super::search::{FoundLaunch, search};
use super::term::Shape;
use crate::Error;
use crate::ir::llvm::context::with_context;
use crate::ir::llvm::load::{layout_of, load};
use crate::ir::llvm::value::{Linkage, Value, definitions, functions};
use crate::ir::plain::LaunchSite;
use crate::ir::unread::Unread;

/// Returns every launch of a module that LLVM's verifier accepts, in the order of its functions and their instructions.
pub fn find<'ctx>(module: &Module<'ctx>) -> Vec<Launch<'ctx>> {
    let layout = layout_of(module);
    let registry = Registry::new(module);

    let configurers = callers_of(module, &[RuntimeFunction::Configure]);
    // A function that also configures has merely had a stub inlined into it.
    let stubs = &callers_of(module, &[RuntimeFunction::Pop, RuntimeFunction::LaunchConfigured]) - &configurers;
    let mut launchers = callers_of(
        module,
        &[
            RuntimeFunction::Launch,
            RuntimeFunction::LaunchExtended,
            RuntimeFunction::LaunchFromModule,
            RuntimeFunction::GraphNode,
        ],
    );
    launchers.extend(&configurers);
    launchers.extend(&stubs);

    let mut interpreter =
        Interpreter { layout: &layout, registry: &registry, stubs, forwarders: FxHashSet::default(), launchers };
    let by_function = search_launchers(module, &mut interpreter, &configurers);
    let launching_calls: FxHashSet<Value<'ctx>> = by_function.values().flatten().map(|found| found.call).collect();

    let mut launches = Vec::new();
    for function in definitions(module) {
        let Some(found_here) = by_function.get(&function) else { continue };
        if interpreter.forwarders.contains(&function) && is_only_called_by(function, &launching_calls) {
            continue;
        }
        let describer = Describer::new(function, &registry, &layout);
        launches.extend(found_here.iter().filter_map(|found| describer.launch(found)));
    }
    launches
}

/// Reads a host module, and returns its launches in a form that outlives it.
pub(crate) fn launch_sites(unread: Unread<'_>) -> Result<Vec<LaunchSite>, Error> {
    with_context(|context| {
        let module = load(context, unread)?;
        Ok(find(&module).into_iter().map(Launch::into_site).collect())
    })
}

/// Returns the functions that call a function of the runtime with one of `roles`.
fn callers_of<'c>(module: &Module<'c>, roles: &[RuntimeFunction]) -> FxHashSet<Value<'c>> {
    let callees = functions(module).filter(|&function| role(function).is_some_and(|role| roles.contains(&role)));
    callees.flat_map(Value::users).filter_map(Value::function).collect()
}

/// Returns the launches of each function that has a part in one. The forwarders are discovered on the way.
fn search_launchers<'c>(
    module: &Module<'c>,
    interpreter: &mut Interpreter<'_, 'c>,
    configurers: &FxHashSet<Value<'c>>,
) -> FxHashMap<Value<'c>, Vec<FoundLaunch<'c>>> {
    let mut worklist: Vec<Value<'c>> = definitions(module)
        .filter(|function| interpreter.launchers.contains(function) && !interpreter.stubs.contains(function))
        .collect();

    let mut by_function = FxHashMap::default();
    while let Some(function) = worklist.pop() {
        let launches = search(interpreter, function);
        let is_forwarder = forwards_given_kernel(&launches) && !configurers.contains(&function);
        // The callers of a new forwarder launch too, and are searched again if they have been already.
        if is_forwarder && interpreter.forwarders.insert(function) {
            for caller in function.users().into_iter().filter_map(Value::function) {
                interpreter.launchers.insert(caller);
                worklist.push(caller);
            }
        }
        by_function.insert(function, launches);
    }
    by_function
}

/// Returns whether a function with these launches makes just one, of a kernel that depends on its parameters.
fn forwards_given_kernel(launches: &[FoundLaunch<'_>]) -> bool {
    let [only] = launches else { return false };
    let handle_parts = only.launch.handle.subterms();
    let is_given = handle_parts.iter().any(|part| matches!(part.shape(), Shape::Named(value) if value.is_parameter()));
    is_given && !only.call.is_in_loop()
}

/// Returns whether every use of `function` is one of `calls`.
fn is_only_called_by<'c>(function: Value<'c>, calls: &FxHashSet<Value<'c>>) -> bool {
    // Another module that calls a `linkonce_odr` function has its own copy.
    let is_private = function.is_local() || function.linkage() == Some(Linkage::LLVMLinkOnceODRLinkage);
    is_private && function.users().iter().all(|user| calls.contains(user))
}
