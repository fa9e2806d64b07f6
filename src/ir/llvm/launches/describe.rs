//! Turns the terms of a launch into the [`Launch`] that the library hands out.

use inkwell::context::ContextRef;
use inkwell::targets::TargetData;
use inkwell::values::AnyValueEnum;

use super::launch::{Launch, Traced};
use super::path::SymbolicArgument;
use super::registry::Registry;
use super::render::Renderer;
use super::search::FoundLaunch;
use super::signature::{Scalar, parameters};
use super::term::{Shape, Term, signed};
use crate::ir::llvm::value::{Type, TypeKind, Value};
use crate::ir::plain::Described;

/// Describes the launches of one function.
pub(super) struct Describer<'a, 'c> {
    caller: Value<'c>,
    registry: &'a Registry<'c>,
    layout: &'a TargetData,
    renderer: Renderer<'a, 'c>,
}

impl<'a, 'c> Describer<'a, 'c> {
    pub fn new(caller: Value<'c>, registry: &'a Registry<'c>, layout: &'a TargetData) -> Self {
        Self { caller, registry, layout, renderer: Renderer::new(caller, layout) }
    }

    pub fn launch(&self, found: &FoundLaunch<'c>) -> Option<Launch<'c>> {
        let FoundLaunch { call, launch } = found;
        let kernel = launch.handle.start_of_object().and_then(|handle| self.registry.kernel(handle.value));
        let arguments = launch.arguments.as_ref().and_then(|arguments| self.arguments(arguments, kernel.as_deref()));
        Some(Launch {
            caller: self.caller.as_function()?,
            call: call.as_instruction()?,
            kernel,
            grid: self.dim3(&launch.configuration.grid),
            block: self.dim3(&launch.configuration.block),
            dynamic_shared: self.size(&launch.configuration.shared),
            arguments,
        })
    }

    fn dim3(&self, term: &Term<'c>) -> [Traced<'c>; 3] {
        [0, 32, 64].map(|from| self.size(&term.slice(from, 32)))
    }

    fn size(&self, term: &Term<'c>) -> Traced<'c> {
        let mut traced = self.traced(term, None);
        show_as_unsigned(&mut traced.plain, term);
        traced
    }

    /// An array of pointers says neither how many arguments there are nor how wide they are, but a mangled name does.
    fn arguments(&self, arguments: &[SymbolicArgument<'c>], kernel: Option<&str>) -> Option<Vec<Traced<'c>>> {
        let parameters = kernel.and_then(parameters).unwrap_or_else(|| vec![None; arguments.len()]);
        if arguments.len() < parameters.len() {
            return None;
        }

        let mut described = Vec::new();
        for (argument, parameter) in arguments.iter().zip(parameters) {
            described.push(match parameter {
                Some(scalar) => self.scalar_argument(argument, scalar),
                None => self.traced(&argument.term, argument.ty),
            });
        }
        Some(described)
    }

    /// Describes an argument that is known to be a scalar, and so may be only the start of what was found.
    fn scalar_argument(&self, argument: &SymbolicArgument<'c>, scalar: Scalar) -> Traced<'c> {
        let SymbolicArgument { mut ty, mut term } = argument.clone();

        // The address of a structure's first field is also that of the structure.
        while let Some(first) = ty.and_then(|aggregate| aggregate.field(0, self.layout)) {
            ty = Some(first.ty);
            term = term.slice(0, first.ty.bits(self.layout));
        }

        // The optimiser may also have made one integer of two fields.
        if let Some(bits) = scalar.bits
            && term.bits > u64::from(bits)
        {
            ty = ty.map(|wide| scalar_type(wide.context(), bits, scalar.is_float));
            term = term.slice(0, bits.into());
        }

        let mut traced = self.traced(&term, ty);
        if scalar.is_unsigned && traced.plain.integer.is_some() {
            show_as_unsigned(&mut traced.plain, &term);
        }
        traced
    }

    fn traced(&self, term: &Term<'c>, ty: Option<Type<'c>>) -> Traced<'c> {
        let text = self.renderer.text(term, ty);
        let is_constant_float = term.constant().is_some() && ty.is_some_and(Type::is_float_or_double);
        let plain = Described {
            type_name: ty.map(Type::printed),
            integer: ty.and_then(|ty| integer_value(term, ty)),
            // Going through the text makes the `float` 0.1 the number 0.1, and not 0.10000000149.
            float: if is_constant_float { text.parse().ok() } else { None },
            most: term.most(),
            text,
        };
        Traced { plain, value: term.origin.and_then(Value::to_inkwell), inputs: inputs(term) }
    }
}

fn scalar_type(context: ContextRef<'_>, bits: u32, is_float: bool) -> Type<'_> {
    match (is_float, bits) {
        (true, 32) => Type::of(context.f32_type()),
        (true, _) => Type::of(context.f64_type()),
        (false, 8) => Type::of(context.i8_type()),
        (false, 16) => Type::of(context.i16_type()),
        (false, 32) => Type::of(context.i32_type()),
        (false, _) => Type::of(context.i64_type()),
    }
}

fn show_as_unsigned(described: &mut Described, term: &Term<'_>) {
    if let Some(value) = term.constant() {
        described.integer = value.try_into().ok();
        described.text = value.to_string();
    }
}

/// Returns the value of a constant integer, read as signed, or 0 for a null pointer.
fn integer_value(term: &Term<'_>, ty: Type<'_>) -> Option<i64> {
    let value = term.constant()?;
    match ty.kind() {
        TypeKind::LLVMIntegerTypeKind if term.bits == 1 => Some(value as i64),
        TypeKind::LLVMIntegerTypeKind => Some(signed(value, term.bits)),
        TypeKind::LLVMPointerTypeKind if value == 0 => Some(0),
        _ => None,
    }
}

/// Returns the caller's values that `term` is written in, each once.
fn inputs<'c>(term: &Term<'c>) -> Vec<AnyValueEnum<'c>> {
    let mut inputs = Vec::new();
    for part in term.subterms() {
        let value = match *part.shape() {
            Shape::Named(value) => Some(value),
            Shape::Address(object, _) if object.depth == 0 => Some(object.value),
            Shape::Call(..) => part.origin,
            _ => None,
        };
        if let Some(input) = value.and_then(Value::to_inkwell)
            && !inputs.contains(&input)
        {
            inputs.push(input);
        }
    }
    inputs
}
