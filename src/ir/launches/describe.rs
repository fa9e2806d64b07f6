//! From the terms of a launch to what the library hands out.

use super::calls::{Found, Typed};
use super::render::Renderer;
use super::runtime::{Registry, Scalar, parameters};
use super::term::{Shape, Term, signed};
use super::{Described, Launch, Traced};
use crate::ir::value::{Type, TypeKind, Value};

pub(super) fn describe<'c>(
    caller: Value<'c>,
    call: Value<'c>,
    found: &Found<'c>,
    registry: &Registry<'c>,
    renderer: &Renderer<'_, 'c>,
) -> Option<Launch<'c>> {
    let size = |term: &Term<'c>| {
        let mut traced = traced(term, None, renderer);
        traced.plain.integer = term.constant().and_then(|size| size.try_into().ok());
        traced.plain.text = term.constant().map_or(traced.plain.text, |size| size.to_string());
        traced
    };
    let sizes = |term: &Term<'c>| [0, 32, 64].map(|from| size(&term.slice(from, 32)));
    let kernel =
        found.handle.address().filter(|(_, offset)| *offset == 0).and_then(|(handle, _)| registry.kernel(handle.value));
    // An array of pointers says neither how many arguments there are nor how wide, but a mangled name does.
    let arguments = found.arguments.as_ref().and_then(|all| match kernel.as_deref().and_then(parameters) {
        Some(parameters) => Some(
            all.get(..parameters.len())?
                .iter()
                .zip(parameters)
                .map(|(given, scalar)| argument(given, scalar, renderer))
                .collect(),
        ),
        None => Some(all.iter().map(|(kind, term)| traced(term, *kind, renderer)).collect()),
    });
    Some(Launch {
        caller: caller.as_function()?,
        call: call.as_instruction()?,
        kernel,
        grid: sizes(&found.configuration.grid),
        block: sizes(&found.configuration.block),
        dynamic_shared: size(&found.configuration.shared),
        arguments,
    })
}

fn argument<'c>((kind, term): &Typed<'c>, scalar: Option<Scalar>, renderer: &Renderer<'_, 'c>) -> Traced<'c> {
    let (mut kind, mut term) = (*kind, term.clone());
    // The address of a structure's first field is also that of the structure.
    while let Some((first, _)) = kind.filter(|_| scalar.is_some()).and_then(|whole| whole.field(0, renderer.layout)) {
        (kind, term) = (Some(first), term.slice(0, first.bits(renderer.layout)));
    }
    // The optimiser may also have made one integer of two fields.
    if let Some((bits, is_float)) =
        scalar.and_then(|scalar| Some((scalar.bits?, scalar.is_float))).filter(|&(bits, _)| term.bits > bits.into())
    {
        (kind, term) = (kind.map(|kind| kind.scalar_beside(bits, is_float)), term.slice(0, bits.into()));
    }
    let mut traced = traced(&term, kind, renderer);
    if let Some(value) =
        term.constant().filter(|_| scalar.is_some_and(|scalar| scalar.is_unsigned) && traced.plain.integer.is_some())
    {
        (traced.plain.integer, traced.plain.text) = (value.try_into().ok(), value.to_string());
    }
    traced
}

fn traced<'c>(term: &Term<'c>, kind: Option<Type<'c>>, renderer: &Renderer<'_, 'c>) -> Traced<'c> {
    let text = renderer.text(term, kind);
    let (integer, float) = match (term.constant(), kind.map(Type::kind)) {
        (Some(bits), Some(TypeKind::LLVMIntegerTypeKind)) => {
            (Some(if term.bits == 1 { bits as i64 } else { signed(bits, term.bits) }), None)
        }
        (Some(0), Some(TypeKind::LLVMPointerTypeKind)) => (Some(0), None),
        (Some(_), Some(TypeKind::LLVMFloatTypeKind | TypeKind::LLVMDoubleTypeKind)) => (None, text.parse().ok()),
        _ => (None, None),
    };
    let mut inputs = Vec::new();
    term.visit(&mut |part| {
        let input = match *part.shape {
            Shape::Named(value) => Some(value),
            Shape::Address(object, _) if object.depth == 0 => Some(object.value),
            Shape::Call(..) => part.origin,
            _ => None,
        };
        inputs.extend(input.and_then(Value::to_inkwell).filter(|input| !inputs.contains(input)));
    });
    let plain = Described { text, type_name: kind.map(Type::printed), integer, float, most: term.most() };
    Traced { plain, value: term.origin.and_then(Value::to_inkwell), inputs }
}
