//! This module encodes a kernel's arguments as bytes, and checks them against the kernel's signature.

use super::job::recipe::Element;
use super::job::{self, Pointer};
use super::manifest::{ArgumentValue, Arguments, Kernel, Manifest};
use crate::Error;
use crate::ptx::Parameter;

const POINTER_BYTES: usize = 8;

/// Encodes `args` for a signature with `parameters`. They may name the buffers of `kernel`.
pub(super) fn encode(
    manifest: &Manifest,
    kernel: &Kernel,
    args: &Arguments,
    parameters: &[Parameter],
) -> Result<Vec<job::Argument>, Error> {
    let given = args.get_ref();
    if given.len() != parameters.len() {
        let signature: Vec<String> = parameters.iter().map(|&parameter| describe(parameter)).collect();
        let message =
            format!("the kernel takes {} arguments, not {}: {}", parameters.len(), given.len(), signature.join(", "));
        return Err(manifest.mistake(args, message));
    }

    // Some compilers declare a pointer as they do any 64-bit integer.
    let marks_pointers = parameters.contains(&Parameter::Pointer);
    let mut arguments = Vec::new();
    for (index, (argument, &wanted)) in given.iter().zip(parameters).enumerate() {
        let layout = lay_out(argument.get_ref(), kernel).map_err(|error| manifest.mistake(argument, error))?;
        let found = parameter_for(argument.get_ref(), layout.encoded.bytes.len());
        let is_match = match (argument.get_ref(), wanted) {
            (ArgumentValue::Buffer(_), Parameter::Integer { bytes: POINTER_BYTES }) => !marks_pointers,
            (ArgumentValue::U64(0), Parameter::Pointer) => true,
            // CUDA's `__half` is a struct, and PTX has no type for a `bf16` parameter.
            (
                ArgumentValue::F16(_) | ArgumentValue::Bf16(_),
                Parameter::Aggregate { bytes: 2 } | Parameter::Integer { bytes: 2 },
            ) => true,
            _ => found == wanted,
        };
        if !is_match {
            let message = format!("argument {} must be {}, not {}", index + 1, describe(wanted), describe(found));
            return Err(manifest.mistake(argument, message));
        }
        arguments.push(layout.encoded);
    }
    Ok(arguments)
}

/// Returns the parameter that takes `argument`, whose size is `bytes`.
fn parameter_for(argument: &ArgumentValue, bytes: usize) -> Parameter {
    match argument {
        ArgumentValue::Buffer(_) => Parameter::Pointer,
        ArgumentValue::Struct(_) => Parameter::Aggregate { bytes },
        ArgumentValue::F16(_) | ArgumentValue::Bf16(_) | ArgumentValue::F32(_) | ArgumentValue::F64(_) => {
            Parameter::Float { bytes }
        }
        _ => Parameter::Integer { bytes },
    }
}

fn describe(parameter: Parameter) -> String {
    match parameter {
        Parameter::Pointer => "a buffer".into(),
        Parameter::Integer { bytes } => format!("an i{0} or u{0}", 8 * bytes),
        Parameter::Float { bytes } => format!("an f{}", 8 * bytes),
        Parameter::Aggregate { bytes } => format!("a struct of {bytes} bytes"),
    }
}

/// An encoded argument, and the alignment that it needs as a field of a struct.
struct AlignedArgument {
    encoded: job::Argument,
    alignment: usize,
}

fn lay_out(argument: &ArgumentValue, kernel: &Kernel) -> Result<AlignedArgument, Error> {
    let layout = match argument {
        ArgumentValue::Buffer(name) => pointer_to(name, kernel)?,
        ArgumentValue::Struct(fields) => struct_of(fields, kernel)?,
        ArgumentValue::I8(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::U8(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::I16(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::U16(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::I32(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::U32(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::I64(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::U64(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::F16(value) => short_float(Element::F16, *value)?,
        ArgumentValue::Bf16(value) => short_float(Element::Bf16, *value)?,
        ArgumentValue::F32(value) => scalar(&value.to_le_bytes()),
        ArgumentValue::F64(value) => scalar(&value.to_le_bytes()),
    };
    Ok(layout)
}

fn scalar(bytes: &[u8]) -> AlignedArgument {
    AlignedArgument { encoded: job::Argument { bytes: bytes.to_vec(), pointers: Vec::new() }, alignment: bytes.len() }
}

fn short_float(element: Element, value: f64) -> Result<AlignedArgument, Error> {
    let bytes = element.encode_float(value).ok_or_else(|| Error::input(format!("{value} does not fit its type")))?;
    Ok(scalar(&bytes))
}

/// Leaves room for the address of the buffer `name`, which only the launcher will know.
fn pointer_to(name: &str, kernel: &Kernel) -> Result<AlignedArgument, Error> {
    let Some(buffer) = kernel.buffers.keys().position(|known| known == name) else {
        return Err(Error::input(format!("there is no buffer `{name}`")));
    };
    let encoded = job::Argument { bytes: vec![0; POINTER_BYTES], pointers: vec![Pointer { offset: 0, buffer }] };
    Ok(AlignedArgument { encoded, alignment: POINTER_BYTES })
}

/// Lays out a struct as C does: each field at its own alignment, and the whole padded to the largest of them.
fn struct_of(fields: &[ArgumentValue], kernel: &Kernel) -> Result<AlignedArgument, Error> {
    let mut whole = job::Argument::default();
    let mut alignment = 1;
    for field in fields {
        let field = lay_out(field, kernel)?;
        alignment = alignment.max(field.alignment);
        pad(&mut whole.bytes, field.alignment);

        let start = whole.bytes.len();
        for pointer in field.encoded.pointers {
            whole.pointers.push(Pointer { offset: start + pointer.offset, ..pointer });
        }
        whole.bytes.extend(field.encoded.bytes);
    }
    pad(&mut whole.bytes, alignment);
    Ok(AlignedArgument { encoded: whole, alignment })
}

fn pad(bytes: &mut Vec<u8>, alignment: usize) {
    bytes.resize(bytes.len().next_multiple_of(alignment), 0);
}
