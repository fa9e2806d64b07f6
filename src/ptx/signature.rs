//! Reads the types of a kernel's parameters from its header.

use super::declaration::is_kernel_keyword;
use super::program::{Program, Words};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    Pointer,
    Integer {
        bytes: usize,
    },
    Float {
        bytes: usize,
    },
    /// An aggregate is a struct, an array or a vector.
    Aggregate {
        bytes: usize,
    },
}

impl Program {
    /// Returns the parameters of `kernel`, or `None` if there is no such kernel.
    pub fn parameters(&self, kernel: &str) -> Option<Vec<Parameter>> {
        let header = self.kernel_headers().find(|header| header.name() == Some(kernel))?;
        let words: Vec<&str> = header.iter().collect();
        Some(words.split(|&word| word == ".param").skip(1).map(parameter).collect())
    }

    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.kernel_headers().filter_map(Words::name)
    }

    fn kernel_headers(&self) -> impl Iterator<Item = &Words> {
        self.functions().map(|function| &function.header).filter(|header| header.iter().any(is_kernel_keyword))
    }
}

/// Reads the words that follow one `.param`, such as `.align 8 .b8 name[24]`.
fn parameter(words: &[&str]) -> Parameter {
    let scalar = words.iter().find_map(|word| Scalar::parse(word)).unwrap_or_default();
    let length = words.iter().skip_while(|&&word| word != "[").nth(1);

    if let Some(length) = length
        && let Ok(length) = length.parse::<usize>()
    {
        Parameter::Aggregate { bytes: scalar.bytes.saturating_mul(length) }
    } else if words.contains(&".ptr") {
        Parameter::Pointer
    } else if scalar.is_float {
        Parameter::Float { bytes: scalar.bytes }
    } else {
        Parameter::Integer { bytes: scalar.bytes }
    }
}

/// A scalar type is a letter and a number of bits, as in `.u32`.
#[derive(Default)]
struct Scalar {
    is_float: bool,
    bytes: usize,
}

impl Scalar {
    fn parse(word: &str) -> Option<Self> {
        let (letter, bits) = word.strip_prefix('.')?.split_at_checked(1)?;
        Some(Self { is_float: letter == "f", bytes: bits.parse::<usize>().ok()? / 8 })
    }
}
