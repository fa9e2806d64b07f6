//! Recognises the functions of the CUDA and HIP runtimes that have a part in a launch.

use crate::ir::llvm::value::Value;

/// The part that a function of the runtime has in a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RuntimeFunction {
    /// It takes `(grid, block, shared, stream)`, and is what `<<<...>>>` becomes.
    Configure,
    /// It takes `(&grid, &block, &shared, &stream)`, and hands the configuration to a stub.
    Pop,
    /// It takes `(address, size, offset)` of one argument. This is the way before CUDA 9.2.
    SetUpArgument,
    /// It takes `(kernel)`, and launches it with what was configured and set up.
    LaunchConfigured,
    /// It takes `(kernel, grid, block, arguments, shared, ...)`.
    Launch,
    /// It takes `(&{grid, block, shared, ...}, kernel, arguments)`.
    LaunchExtended,
    /// It takes `(function, six sizes, shared, stream, arguments, ...)`.
    LaunchFromModule,
    /// It takes `(..., &{kernel, grid, block, shared, arguments})`.
    GraphNode,
}

pub(super) fn role(callee: Value<'_>) -> Option<RuntimeFunction> {
    if !callee.is_function() {
        return None;
    }
    let name = callee.name();
    // The suffixes mark the variants that use a default stream for each thread.
    let name = name.trim_start_matches("__").trim_end_matches("_ptsz").trim_end_matches("_spt");
    let api = ["cuda", "hip", "cu"].into_iter().find(|prefix| name.starts_with(prefix))?;

    Some(match (api, &name[api.len()..]) {
        (_, "PushCallConfiguration" | "ConfigureCall") => RuntimeFunction::Configure,
        (_, "PopCallConfiguration") => RuntimeFunction::Pop,
        (_, "SetupArgument") => RuntimeFunction::SetUpArgument,
        ("cuda", "Launch") | ("hip", "LaunchByPtr") => RuntimeFunction::LaunchConfigured,
        ("cu", "LaunchKernel" | "LaunchCooperativeKernel") | ("hip", "ModuleLaunchKernel") => {
            RuntimeFunction::LaunchFromModule
        }
        (_, "LaunchKernel" | "LaunchCooperativeKernel" | "ExtLaunchKernel") => RuntimeFunction::Launch,
        (_, "LaunchKernelExC") => RuntimeFunction::LaunchExtended,
        ("cuda", "GraphAddKernelNode") => RuntimeFunction::GraphNode,
        _ => return None,
    })
}
