//! The CUDA and HIP kernel launches of a host module, traced back to the caller's own values.
//!
//! The module is only read, so the values that come back are yours. What cannot be known is left unknown.
//!
//! ```
//! use regroom::inkwell::{context::Context, memory_buffer::MemoryBuffer};
//!
//! let ir = r#"
//!     declare i32 @cudaLaunchKernel(ptr, i64, i32, i64, i32, ptr, i64, ptr)
//!     declare void @__device_stub__fill(i32)
//!     define void @run(i32 %n) {
//!       %slot = alloca i32
//!       %arguments = alloca ptr
//!       store i32 %n, ptr %slot
//!       store ptr %slot, ptr %arguments
//!       call i32 @cudaLaunchKernel(ptr @__device_stub__fill, i64 4294967297, i32 1, i64 4294967424, i32 1,
//!                                  ptr %arguments, i64 0, ptr null)
//!       ret void
//!     }"#;
//! let context = Context::create();
//! let module = context.create_module_from_ir(MemoryBuffer::create_from_memory_range_copy(ir.as_bytes(), "host"))?;
//! let launch = &regroom::launches::find(&module)[0];
//! assert_eq!((launch.kernel(), launch.block()[0].integer()), (Some("fill"), Some(128)));
//! let n = launch.caller().get_first_param().map(Into::into);
//! assert_eq!(launch.arguments().and_then(|arguments| arguments[0].value()), n);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calls;
mod describe;
mod memory;
mod render;
mod runtime;
mod runtime_calls;
mod search;
mod step;
mod term;

use std::fmt;

use inkwell::module::Module;
use inkwell::values::{AnyValueEnum, FunctionValue, InstructionValue};
use rustc_hash::FxHashSet;

use self::calls::{Calls, Found};
use self::describe::describe;
use self::render::{Renderer, UNKNOWN};
use self::runtime::{Registry, Role, role};
use self::term::Shape;
use super::guard::with_context;
use super::load::{Unread, layout_of, load};
use super::value::{Kind, Value, definitions};
use crate::Error;

/// One place that launches a kernel.
#[derive(Clone, Debug)]
pub struct Launch<'ctx> {
    caller: FunctionValue<'ctx>,
    call: InstructionValue<'ctx>,
    kernel: Option<String>,
    grid: [Traced<'ctx>; 3],
    block: [Traced<'ctx>; 3],
    dynamic_shared: Traced<'ctx>,
    arguments: Option<Vec<Traced<'ctx>>>,
}

impl<'ctx> Launch<'ctx> {
    /// The function that it is in.
    pub fn caller(&self) -> FunctionValue<'ctx> {
        self.caller
    }

    /// The call in [`caller`](Self::caller) that configures the launch, or that makes it if nothing is configured.
    pub fn call(&self) -> InstructionValue<'ctx> {
        self.call
    }

    /// The kernel's symbol on the device; `None` for a launch through a pointer.
    pub fn kernel(&self) -> Option<&str> {
        self.kernel.as_deref()
    }

    /// The blocks in x, y and z.
    pub fn grid(&self) -> &[Traced<'ctx>; 3] {
        &self.grid
    }

    /// The threads of a block in x, y and z.
    pub fn block(&self) -> &[Traced<'ctx>; 3] {
        &self.block
    }

    /// In bytes.
    pub fn dynamic_shared(&self) -> &Traced<'ctx> {
        &self.dynamic_shared
    }

    /// One for each parameter of the kernel; `None` if not even their number is known.
    pub fn arguments(&self) -> Option<&[Traced<'ctx>]> {
        self.arguments.as_deref()
    }
}

/// A size or an argument. It displays as a number, as an expression over the caller's variables, or as `unknown`.
#[derive(Clone, Debug)]
pub struct Traced<'ctx> {
    plain: Described,
    value: Option<AnyValueEnum<'ctx>>,
    inputs: Vec<AnyValueEnum<'ctx>>,
}

impl<'ctx> Traced<'ctx> {
    /// Its value, if it is a constant integer. An argument is signed unless the kernel's mangled name says otherwise.
    pub fn integer(&self) -> Option<i64> {
        self.plain.integer
    }

    /// The first value of the caller that holds it. A structure or a size that is packed with others may have none.
    pub fn value(&self) -> Option<AnyValueEnum<'ctx>> {
        self.value
    }

    /// The parameters, stack slots, globals and instructions of the caller that the expression is written in.
    pub fn inputs(&self) -> &[AnyValueEnum<'ctx>] {
        &self.inputs
    }
}

impl fmt::Display for Traced<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plain.text)
    }
}

/// A [`Traced`] that outlives the module.
#[derive(Clone, Debug)]
pub(crate) struct Described {
    pub text: String,
    /// As LLVM writes it.
    pub type_name: Option<String>,
    pub integer: Option<i64>,
    pub float: Option<f64>,
    /// The most that it can be.
    pub most: Option<u64>,
}

impl Described {
    pub fn is_unknown(&self) -> bool {
        self.text == UNKNOWN
    }
}

/// A [`Launch`] that outlives the module.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub caller: String,
    pub line: Option<(String, u32)>,
    pub kernel: Option<String>,
    pub grid: [Described; 3],
    pub block: [Described; 3],
    pub dynamic_shared: Described,
    pub arguments: Option<Vec<Described>>,
}

/// Every launch of a module that LLVM's verifier accepts, in the order of its functions and their instructions.
pub fn find<'ctx>(module: &Module<'ctx>) -> Vec<Launch<'ctx>> {
    let (layout, registry) = (layout_of(module), Registry::new(module));
    let callers_of = |roles: &[Role]| -> FxHashSet<Value<'ctx>> {
        let runtime = module
            .get_functions()
            .map(Value::of)
            .filter(|&function| role(function).is_some_and(|role| roles.contains(&role)));
        runtime.flat_map(Value::users).filter_map(Value::function).collect()
    };
    let configurers = callers_of(&[Role::Configure]);
    let stubs = &callers_of(&[Role::Pop, Role::LaunchConfigured]) - &configurers;
    let launchers = &(&callers_of(&[Role::Launch, Role::LaunchExtended, Role::LaunchFromModule, Role::GraphNode])
        | &configurers)
        | &stubs;
    let mut calls = Calls { layout: &layout, registry: &registry, stubs, forwarders: FxHashSet::default(), launchers };

    // A function that only passes a kernel on is stepped through from its callers, which makes them launchers too.
    let mut found = rustc_hash::FxHashMap::default();
    let mut pending: Vec<Value<'ctx>> =
        definitions(module).filter(|f| calls.launchers.contains(f) && !calls.stubs.contains(f)).collect();
    while let Some(function) = pending.pop() {
        let launches = search::search(&calls, function);
        let is_given = |(call, launch): &(Value<'ctx>, Found<'ctx>)| {
            let mut is_given = false;
            launch.handle.visit(&mut |part| {
                is_given |= matches!(*part.shape, Shape::Named(value) if value.kind() == Kind::LLVMArgumentValueKind)
            });
            is_given && !call.is_in_loop()
        };
        if matches!(&launches[..], [only] if is_given(only))
            && !configurers.contains(&function)
            && calls.forwarders.insert(function)
        {
            pending.extend(function.users().into_iter().filter_map(Value::function));
            calls.launchers.extend(&pending);
        }
        found.insert(function, launches);
    }
    let reported: FxHashSet<Value<'ctx>> = found.values().flatten().map(|(call, _)| *call).collect();
    let is_covered = |function: &Value<'ctx>| {
        let is_private =
            function.is_local() || function.linkage() == Some(super::value::Linkage::LLVMLinkOnceODRLinkage);
        calls.forwarders.contains(function) && is_private && function.users().iter().all(|user| reported.contains(user))
    };

    let mut launches = Vec::new();
    for function in definitions(module).filter(|function| found.contains_key(function) && !is_covered(function)) {
        let renderer = Renderer::new(function, &layout);
        launches.extend(
            found[&function].iter().filter_map(|(call, found)| describe(function, *call, found, &registry, &renderer)),
        );
    }
    launches
}

pub(crate) fn sites(unread: Unread<'_>) -> Result<Vec<Site>, Error> {
    let site = |launch: Launch<'_>| Site {
        caller: Value::of(launch.caller).name(),
        line: Value::of(launch.call).source_line(),
        kernel: launch.kernel,
        grid: launch.grid.map(|size| size.plain),
        block: launch.block.map(|size| size.plain),
        dynamic_shared: launch.dynamic_shared.plain,
        arguments: launch.arguments.map(|all| all.into_iter().map(|argument| argument.plain).collect()),
    };
    with_context(|context| Ok(find(&load(context, unread)?).into_iter().map(site).collect()))
}
