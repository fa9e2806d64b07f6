//! These are the public results of the search, which refer to the values of the user's own module.

use std::fmt;

use inkwell::values::{AnyValueEnum, FunctionValue, InstructionValue};

use crate::ir::llvm::value::Value;
use crate::ir::plain::{Described, LaunchSite};

/// One place that launches a kernel.
#[derive(Clone, Debug)]
pub struct Launch<'ctx> {
    pub(super) caller: FunctionValue<'ctx>,
    pub(super) call: InstructionValue<'ctx>,
    pub(super) kernel: Option<String>,
    pub(super) grid: [Traced<'ctx>; 3],
    pub(super) block: [Traced<'ctx>; 3],
    pub(super) dynamic_shared: Traced<'ctx>,
    pub(super) arguments: Option<Vec<Traced<'ctx>>>,
}

impl<'ctx> Launch<'ctx> {
    /// Returns the function that the launch is in.
    pub fn caller(&self) -> FunctionValue<'ctx> {
        self.caller
    }

    /// Returns the call in [`caller`](Self::caller) that configures the launch, or that makes it if nothing is
    /// configured.
    pub fn call(&self) -> InstructionValue<'ctx> {
        self.call
    }

    /// Returns the kernel's symbol on the device, or `None` for a launch through a pointer.
    pub fn kernel(&self) -> Option<&str> {
        self.kernel.as_deref()
    }

    /// Returns the number of blocks in x, y and z.
    pub fn grid(&self) -> &[Traced<'ctx>; 3] {
        &self.grid
    }

    /// Returns the number of threads of a block in x, y and z.
    pub fn block(&self) -> &[Traced<'ctx>; 3] {
        &self.block
    }

    /// Returns the bytes of dynamic shared memory.
    pub fn dynamic_shared(&self) -> &Traced<'ctx> {
        &self.dynamic_shared
    }

    /// Returns one argument for each parameter of the kernel, or `None` if not even their number is known.
    pub fn arguments(&self) -> Option<&[Traced<'ctx>]> {
        self.arguments.as_deref()
    }

    pub(super) fn into_site(self) -> LaunchSite {
        LaunchSite {
            caller: Value::of(self.caller).name(),
            line: Value::of(self.call).source_line(),
            kernel: self.kernel,
            grid: self.grid.map(|size| size.plain),
            block: self.block.map(|size| size.plain),
            dynamic_shared: self.dynamic_shared.plain,
            arguments: self.arguments.map(|arguments| arguments.into_iter().map(|argument| argument.plain).collect()),
        }
    }
}

/// A size or an argument. It displays as a number, as an expression over the caller's variables, or as `unknown`.
#[derive(Clone, Debug)]
pub struct Traced<'ctx> {
    pub(super) plain: Described,
    pub(super) value: Option<AnyValueEnum<'ctx>>,
    pub(super) inputs: Vec<AnyValueEnum<'ctx>>,
}

impl<'ctx> Traced<'ctx> {
    /// Returns its value, if it is a constant integer. An argument is signed unless the kernel's mangled name says
    /// otherwise.
    pub fn integer(&self) -> Option<i64> {
        self.plain.integer
    }

    /// Returns the first value of the caller that holds it. A structure, or a size that is packed with others, may have
    /// none.
    pub fn value(&self) -> Option<AnyValueEnum<'ctx>> {
        self.value
    }

    /// Returns the parameters, stack slots, globals and instructions of the caller that the expression is written in.
    pub fn inputs(&self) -> &[AnyValueEnum<'ctx>] {
        &self.inputs
    }
}

impl fmt::Display for Traced<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plain.text)
    }
}
