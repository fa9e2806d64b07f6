//! The manifest's arguments as bytes, checked against the kernel's signature.

use super::job;
use super::manifest::{Argument, Kernel, Manifest};
use crate::Error;
use crate::ptx::Parameter;

pub(super) fn encode(
    manifest: &Manifest,
    kernel: &Kernel,
    parameters: &[Parameter],
) -> Result<Vec<job::Argument>, Error> {
    let given = kernel.args.get_ref();
    if given.len() != parameters.len() {
        let signature: Vec<String> = parameters.iter().map(|&parameter| describe(parameter)).collect();
        let message =
            format!("the kernel takes {} arguments, not {}: {}", parameters.len(), given.len(), signature.join(", "));
        return Err(manifest.mistake(&kernel.args, message));
    }
    let encode_one = |(number, (argument, &wanted)): (usize, (&toml::Spanned<Argument>, &Parameter))| {
        let (encoded, _) =
            lay_out(argument.get_ref(), kernel).map_err(|message| manifest.mistake(argument, message))?;
        let bytes = encoded.bytes.len();
        let found = match argument.get_ref() {
            Argument::Buffer(_) => Parameter::Pointer,
            Argument::Struct(_) => Parameter::Aggregate { bytes },
            Argument::F32(_) | Argument::F64(_) => Parameter::Float { bytes },
            _ => Parameter::Integer { bytes },
        };
        if found != wanted {
            return Err(manifest.mistake(
                argument,
                format!("argument {} must be {}, not {}", number + 1, describe(wanted), describe(found)),
            ));
        }
        Ok(encoded)
    };
    given.iter().zip(parameters).enumerate().map(encode_one).collect()
}

fn describe(parameter: Parameter) -> String {
    match parameter {
        Parameter::Pointer => "a buffer".into(),
        Parameter::Integer { bytes } => format!("an i{0} or u{0}", 8 * bytes),
        Parameter::Float { bytes } => format!("an f{}", 8 * bytes),
        Parameter::Aggregate { bytes } => format!("a struct of {bytes} bytes"),
    }
}

/// With its alignment. A struct is laid out as in C.
fn lay_out(argument: &Argument, kernel: &Kernel) -> Result<(job::Argument, usize), String> {
    let scalar = |bytes: &[u8]| Ok((job::Argument { bytes: bytes.to_vec(), pointers: Vec::new() }, bytes.len()));
    match argument {
        Argument::Buffer(name) => {
            let index = kernel
                .buffers
                .keys()
                .position(|known| known == name)
                .ok_or_else(|| format!("there is no buffer `{name}`"))?;
            Ok((job::Argument { bytes: vec![0; 8], pointers: vec![(0, index)] }, 8))
        }
        Argument::Struct(fields) => {
            let (mut whole, mut widest) = (job::Argument::default(), 1);
            for field in fields {
                let (part, align) = lay_out(field, kernel)?;
                whole.bytes.resize(whole.bytes.len().next_multiple_of(align), 0);
                whole
                    .pointers
                    .extend(part.pointers.iter().map(|&(offset, buffer)| (whole.bytes.len() + offset, buffer)));
                whole.bytes.extend(part.bytes);
                widest = widest.max(align);
            }
            whole.bytes.resize(whole.bytes.len().next_multiple_of(widest), 0);
            Ok((whole, widest))
        }
        Argument::I8(value) => scalar(&value.to_le_bytes()),
        Argument::U8(value) => scalar(&value.to_le_bytes()),
        Argument::I16(value) => scalar(&value.to_le_bytes()),
        Argument::U16(value) => scalar(&value.to_le_bytes()),
        Argument::I32(value) => scalar(&value.to_le_bytes()),
        Argument::U32(value) => scalar(&value.to_le_bytes()),
        Argument::I64(value) => scalar(&value.to_le_bytes()),
        Argument::U64(value) => scalar(&value.to_le_bytes()),
        Argument::F32(value) => scalar(&value.to_le_bytes()),
        Argument::F64(value) => scalar(&value.to_le_bytes()),
    }
}
