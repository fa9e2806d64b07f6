//! A kernel's parameters.

use super::program::{Item, Program, declared_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parameter {
    Pointer,
    Integer {
        bytes: usize,
    },
    Float {
        bytes: usize,
    },
    /// A struct, an array or a vector.
    Aggregate {
        bytes: usize,
    },
}

impl Program {
    /// `None` if there is no such kernel.
    pub fn parameters(&self, kernel: &str) -> Option<Vec<Parameter>> {
        let header = self.kernel_headers().find(|header| declared_name(header) == Some(kernel))?;
        Some(header.split(|word| word == ".param").skip(1).map(parameter).collect())
    }

    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.kernel_headers().filter_map(|header| declared_name(header))
    }

    fn kernel_headers(&self) -> impl Iterator<Item = &Vec<String>> {
        let headers =
            self.0.iter().filter_map(|item| if let Item::Function { header, .. } = item { Some(header) } else { None });
        headers.filter(|header| header.iter().any(|word| word == ".entry"))
    }
}

fn parameter(words: &[String]) -> Parameter {
    let sized = |word: &String| {
        Some((word.get(1..2)?.to_owned(), word.strip_prefix('.')?.get(1..)?.parse::<usize>().ok()? / 8))
    };
    let (kind, bytes) = words.iter().find_map(sized).unwrap_or_default();
    match words.iter().skip_while(|word| *word != "[").nth(1).and_then(|count| count.parse::<usize>().ok()) {
        Some(count) => Parameter::Aggregate { bytes: bytes * count },
        None if words.iter().any(|word| word == ".ptr") => Parameter::Pointer,
        None if kind == "f" => Parameter::Float { bytes },
        None => Parameter::Integer { bytes },
    }
}
