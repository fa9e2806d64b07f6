//! Reads a user's request for the size of a shared array, `NAME=SIZE`, and enters it in the side table.

use std::str::FromStr;

use super::table::{SharedId, SharedTable};
use crate::Error;
use crate::diagnostic::{Flag, Named};
use crate::symbols::{FunctionInfo, ModuleInfo, SharedVariable, has_source_name, is_symbol};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SizeRequest {
    pub name: String,
    /// The new size, or `None` to cancel the array.
    pub size: Option<Size>,
}

/// A size of `fixed + per_thread * threads` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    fixed: u32,
    per_thread: u32,
}

impl Size {
    pub fn bytes(self, threads: u32) -> u64 {
        u64::from(self.fixed) + u64::from(self.per_thread) * u64::from(threads)
    }

    /// Reads a sum of products, such as `4*threads+2KiB`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut size = Self { fixed: 0, per_thread: 0 };
        for term in text.split('+') {
            let mut product = 1_u32;
            let mut thread_factors = 0;
            for factor in term.split('*').map(str::trim) {
                if factor == "threads" {
                    thread_factors += 1;
                } else {
                    product = product.checked_mul(parse_bytes(factor)?)?;
                }
            }

            match thread_factors {
                0 => size.fixed = size.fixed.checked_add(product)?,
                1 => size.per_thread = size.per_thread.checked_add(product)?,
                _ => return None,
            }
        }
        Some(size)
    }
}

/// Reads a number of bytes, such as `4096`, `48K`, `1.5 GiB` or `500mb`. All units are powers of 1,024.
///
/// Returns `None` too if the number does not fit into `T`.
pub(crate) fn parse_bytes<T: TryFrom<u64>>(text: &str) -> Option<T> {
    let text = text.trim().to_ascii_uppercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let number = number.trim_end();
    let power = match unit {
        "" | "B" => return T::try_from(number.parse().ok()?).ok(),
        "K" | "KB" | "KI" | "KIB" => 1,
        "M" | "MB" | "MI" | "MIB" => 2,
        "G" | "GB" | "GI" | "GIB" => 3,
        "T" | "TB" | "TI" | "TIB" => 4,
        _ => return None,
    };
    let bytes = (number.parse::<f64>().ok()? * 1024_f64.powi(power)).ceil();
    if number.starts_with('-') || bytes >= u64::MAX as f64 { None } else { T::try_from(bytes as u64).ok() }
}

impl FromStr for SizeRequest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        const FORMS: &str = "write NAME=4096, NAME=16*threads, NAME=4*threads+64 or NAME=cancel";
        let Some((name, size)) = text.rsplit_once('=') else {
            return Err(Error::input(format!("`{text}` has no size; {FORMS}")));
        };
        let name = name.trim().trim_start_matches('@').to_owned();
        if size.trim() == "cancel" {
            return Ok(Self { name, size: None });
        }

        match Size::parse(size) {
            Some(Size { fixed: 0, per_thread: 0 }) => {
                Err(Error::input(format!("a size must be above 0; to remove the array, write {name}=cancel")))
            }
            Some(size) => Ok(Self { name, size: Some(size) }),
            None => Err(Error::input(format!("`{size}` is not a size below 4 GiB; {FORMS}"))),
        }
    }
}

impl SizeRequest {
    /// Finds the array that the request means: by its symbol, or else by its name in the source, if only one has that.
    pub fn resolve<'a>(&self, module: &'a ModuleInfo) -> Result<&'a SharedVariable, Error> {
        let name = &self.name;
        if module.shared.is_empty() {
            return Err(Error::input(format!("cannot size `{name}`: the module has no shared array")));
        }
        if let Some(exact) = module.shared.iter().find(|array| is_symbol(&array.name, name)) {
            return Ok(exact);
        }

        let matching: Vec<_> = module.shared.iter().filter(|array| has_source_name(&array.name, name)).collect();
        match matching[..] {
            [only] => Ok(only),
            [] => {
                let all = list_names(&module.shared);
                Err(Error::input(format!("no shared array is named `{name}`; the module has {all}")))
            }
            _ => Err(Error::input(format!("`{name}` could mean any of {}", list_names(matching)))),
        }
    }

    /// Enters the request in `table`. `users` returns the kernels that use the array.
    ///
    /// A size that depends on `threads` is made for the largest block of those kernels.
    pub fn apply<'a>(
        &self,
        id: SharedId,
        table: &mut SharedTable,
        users: impl FnOnce() -> Vec<&'a FunctionInfo>,
    ) -> Result<(), Error> {
        let Some(size) = self.size else {
            table.cancel(id);
            return Ok(());
        };
        let threads = if size.per_thread > 0 { limit_blocks(id, table, &users())? } else { 0 };
        table.resize(id, size.bytes(threads));
        Ok(())
    }
}

fn list_names<'a>(arrays: impl IntoIterator<Item = &'a SharedVariable>) -> String {
    let names: Vec<&str> = arrays.into_iter().map(|array| array.name.as_str()).collect();
    names.join(", ")
}

/// Holds each kernel that uses the array to its block, and returns the threads of the largest block.
fn limit_blocks(id: SharedId, table: &mut SharedTable, users: &[&FunctionInfo]) -> Result<u32, Error> {
    let array = table.name(id).to_owned();
    let mut threads = 0;
    for kernel in users {
        let Some(block) = kernel.block else {
            return Err(Error::input(format!(
                "`{array}` is sized by `threads`, but {} has no launch bound; give {}, and no {} that leaves it out",
                Named(&kernel.name),
                Flag("block"),
                Flag("function")
            )));
        };
        table.limit_block(&kernel.name, block);
        threads = threads.max(block.threads());
    }

    if threads == 0 {
        return Err(Error::input(format!("`{array}` is sized by `threads`, but no kernel uses it")));
    }
    Ok(threads)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_as_people_write_them() {
        for (text, bytes) in [
            ("4096", 4096),
            ("48K", 48 << 10),
            ("500mb", 500 << 20),
            (" 1.5 GiB ", 3 << 29),
            (".5T", 1 << 39),
            ("0.3k", 308),
        ] {
            assert_eq!(parse_bytes::<u64>(text), Some(bytes), "{text}");
        }
        for bad in ["", "G", "-1", "-1G", "1.5", "1,5G", "1e3K", "infG", "1.2.3M", "2 GG", "99999999999G"] {
            assert_eq!(parse_bytes::<u64>(bad), None, "{bad}");
        }
        assert_eq!(parse_bytes::<u32>("4G"), None);
    }

    #[test]
    fn sizes() {
        let size =
            |text: &str| text.parse::<SizeRequest>().map(|request| request.size.map(|s| (s.fixed, s.per_thread)));
        assert_eq!(size("a=4096").unwrap(), Some((4096, 0)));
        assert_eq!(size("a=threads * 4*4 + 2KiB+1").unwrap(), Some((2049, 16)));
        assert_eq!(size("a=cancel").unwrap(), None);
        for bad in ["a", "a=", "a=0", "a=-4", "a=threads*threads", "a=4*", "a=65536*65536", "a=1.5"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }
}
