//! Recognises the functions of the CUDA and HIP runtimes that have a part in a launch, and executes calls of them.

use super::frame::StackFrame;
use super::path::{Configuration, DIM3_BITS, Outcome, Path, SymbolicArgument, SymbolicLaunch};
use super::term::{POINTER_BITS, Shape, Term};
use crate::ir::llvm::value::Value;

const MOST_ARGUMENTS: u64 = 4096;
const DIM3_BYTES: u64 = DIM3_BITS / 8;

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

/// One call into the runtime, with the state that it works on.
pub(super) struct RuntimeCall<'a, 'c> {
    frame: &'a StackFrame<'a, 'c>,
    path: &'a mut Path<'c>,
    /// These are the call's arguments that have not been read yet.
    operands: std::vec::IntoIter<Value<'c>>,
}

/// The methods return `None` if the call does not have the arguments that its name promises.
impl<'a, 'c> RuntimeCall<'a, 'c> {
    pub fn new(call: Value<'c>, frame: &'a StackFrame<'a, 'c>, path: &'a mut Path<'c>) -> Self {
        Self { frame, path, operands: call.arguments().into_iter() }
    }

    pub fn execute(mut self, role: RuntimeFunction) -> Option<Outcome<'c>> {
        match role {
            RuntimeFunction::Configure => self.configure(),
            RuntimeFunction::Pop => self.pop_configuration(),
            RuntimeFunction::SetUpArgument => self.set_up_argument(),
            RuntimeFunction::LaunchConfigured => self.launch_configured(),
            RuntimeFunction::Launch => self.launch(),
            RuntimeFunction::LaunchExtended => self.launch_extended(),
            RuntimeFunction::LaunchFromModule => self.launch_from_module(),
            RuntimeFunction::GraphNode => self.add_graph_node(),
        }
    }

    fn configure(&mut self) -> Option<Outcome<'c>> {
        let grid = self.next_dim3()?;
        let block = self.next_dim3()?;
        let shared = self.next_operand()?;
        self.path.configuration = Some(Configuration { grid, block, shared });
        Some(Outcome::Continued)
    }

    fn pop_configuration(&mut self) -> Option<Outcome<'c>> {
        let Configuration { grid, block, shared } =
            self.path.configuration.clone().unwrap_or_else(Configuration::unknown);
        let stream = Term::unknown(POINTER_BITS);
        for value in [grid, block, shared, stream] {
            let Some(destination) = self.next_operand() else { break };
            self.path.memory.write(&destination, &value);
        }
        Some(Outcome::Continued)
    }

    fn set_up_argument(&mut self) -> Option<Outcome<'c>> {
        let address = self.next_operand()?;
        let bytes = self.next_operand()?.constant();
        let argument = self.argument_at(&address, bytes);
        self.path.set_up_arguments.push(argument);
        Some(Outcome::Continued)
    }

    fn launch_configured(&mut self) -> Option<Outcome<'c>> {
        let configuration = self.path.configuration.take().unwrap_or_else(Configuration::unknown);
        let arguments = Some(std::mem::take(&mut self.path.set_up_arguments));
        let handle = self.next_operand()?;
        Some(Outcome::launched(SymbolicLaunch { handle, configuration, arguments }))
    }

    fn launch(&mut self) -> Option<Outcome<'c>> {
        let handle = self.next_operand()?;
        let grid = self.next_dim3()?;
        let block = self.next_dim3()?;
        let array = self.next_operand()?;
        let shared = self.next_operand()?;
        Some(self.launch_with_array(handle, Configuration { grid, block, shared }, &array))
    }

    /// The offsets are those of `cudaLaunchConfig_t`.
    fn launch_extended(&mut self) -> Option<Outcome<'c>> {
        let record = self.next_operand()?;
        let handle = self.next_operand()?;
        let array = self.next_operand()?;
        let configuration = Configuration {
            grid: self.load(&record, DIM3_BYTES),
            block: self.load(&record.plus(12), DIM3_BYTES),
            shared: self.load(&record.plus(24), 8),
        };
        Some(self.launch_with_array(handle, configuration, &array))
    }

    fn launch_from_module(&mut self) -> Option<Outcome<'c>> {
        // The function was looked up at run time, so it says nothing of the kernel.
        let _function = self.next_operand()?;
        let grid = Term::joined([self.next_operand()?, self.next_operand()?, self.next_operand()?]);
        let block = Term::joined([self.next_operand()?, self.next_operand()?, self.next_operand()?]);
        let shared = self.next_operand()?;
        let _stream = self.next_operand();
        let array = self.next_operand().map_or_else(|| Term::unknown(POINTER_BITS), unknown_if_constant);
        Some(self.launch_with_array(Term::unknown(POINTER_BITS), Configuration { grid, block, shared }, &array))
    }

    /// The offsets are those of `cudaKernelNodeParams`.
    fn add_graph_node(&mut self) -> Option<Outcome<'c>> {
        let record = self.frame.get(self.operands.next_back()?);
        let handle = self.load(&record, 8);
        let configuration = Configuration {
            grid: self.load(&record.plus(8), DIM3_BYTES),
            block: self.load(&record.plus(20), DIM3_BYTES),
            shared: self.load(&record.plus(32), 4),
        };
        let array = unknown_if_constant(self.load(&record.plus(40), 8));
        Some(self.launch_with_array(handle, configuration, &array))
    }

    /// Launches a kernel whose arguments are given by an array of pointers to them.
    fn launch_with_array(
        &mut self,
        handle: Term<'c>,
        configuration: Configuration<'c>,
        array: &Term<'c>,
    ) -> Outcome<'c> {
        let arguments = self.arguments_in(array);
        // The kernel may write to host memory whose address it is given.
        for argument in arguments.iter().flatten() {
            self.path.memory.escape(&argument.term);
        }
        Outcome::launched(SymbolicLaunch { handle, configuration, arguments })
    }

    fn next_operand(&mut self) -> Option<Term<'c>> {
        Some(self.frame.get(self.operands.next()?))
    }

    /// A `dim3` comes by pointer on Windows, as `[2 x i64]` on AArch64 and POWER, and as `i64, i32` on x86-64.
    fn next_dim3(&mut self) -> Option<Term<'c>> {
        let operand = self.operands.next()?;
        let first = self.frame.get(operand);
        if operand.type_of().is_pointer() {
            return Some(self.load(&first, DIM3_BYTES));
        }
        if first.bits >= DIM3_BITS {
            return Some(first.slice(0, DIM3_BITS));
        }
        let whole = Term::joined([first, self.next_operand()?]);
        if whole.bits == DIM3_BITS { Some(whole) } else { None }
    }

    fn load(&self, address: &Term<'c>, bytes: u64) -> Term<'c> {
        self.frame.load(address, bytes, &self.path.memory)
    }

    /// Returns the arguments that an array of pointers leads to.
    ///
    /// The array says nothing of its length, so it must be in an object whose written part is all known.
    fn arguments_in(&self, array: &Term<'c>) -> Option<Vec<SymbolicArgument<'c>>> {
        if array.is_zero() {
            return Some(Vec::new());
        }
        let (object, offset) = array.address()?;
        let pointer_bytes = array.bits / 8;
        let bytes_left = self.object_bytes(object.value)?.checked_sub(offset.try_into().ok()?)?;
        let capacity = bytes_left.checked_div(pointer_bytes)?.min(MOST_ARGUMENTS);

        let mut arguments = Vec::new();
        for index in 0..capacity {
            let pointer = self.load(&array.plus((index * pointer_bytes) as i64), pointer_bytes);
            if *pointer.shape() == Shape::Undefined || pointer.is_zero() {
                break;
            }
            let is_forgotten = pointer.read_from() == Some(object);
            if is_forgotten {
                return None;
            }
            arguments.push(self.argument_at(&pointer, None));
        }
        Some(arguments)
    }

    /// Returns the size of a global or of an `alloca`, whose operand is a number of elements.
    fn object_bytes(&self, object: Value<'c>) -> Option<u64> {
        let count = if object.is_symbol() { 1 } else { object.operands().first()?.constant_bits()? };
        object.inner_type()?.bytes(self.frame.layout).checked_mul(count)
    }

    /// Returns the argument at `address`. Without `bytes`, its size is that of the object that starts there.
    fn argument_at(&self, address: &Term<'c>, bytes: Option<u64>) -> SymbolicArgument<'c> {
        let layout = self.frame.layout;
        let object_type = address.start_of_object().and_then(|object| self.path.type_of(object));
        match (object_type, bytes) {
            (Some(ty), _) if bytes.is_none_or(|bytes| bytes == ty.bytes(layout)) => {
                SymbolicArgument { ty: Some(ty), term: self.load(address, ty.bytes(layout)) }
            }
            (_, Some(bytes)) => SymbolicArgument { ty: None, term: self.load(address, bytes) },
            (_, None) => SymbolicArgument { ty: None, term: Term::new(Shape::Contents(address.clone()), 0) },
        }
    }
}

/// Where a launch can take its arguments packed into `extra` instead, a null array does not mean that it has none.
fn unknown_if_constant(array: Term<'_>) -> Term<'_> {
    if array.constant().is_some() { Term::unknown(POINTER_BITS) } else { array }
}
