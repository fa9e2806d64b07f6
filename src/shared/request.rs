//! A user's `NAME=SIZE`.

use std::str::FromStr;

use super::{SharedId, SharedTable};
use crate::Error;
use crate::symbols::{FunctionInfo, ModuleInfo, SharedVariable, has_source_name, is_symbol};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SizeRequest {
    pub name: String,
    /// `None` cancels the array.
    pub size: Option<Size>,
}

/// `fixed + per_thread * threads` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    fixed: u32,
    per_thread: u32,
}

impl Size {
    pub fn bytes(self, threads: u32) -> u64 {
        u64::from(self.fixed) + u64::from(self.per_thread) * u64::from(threads)
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut size = Self { fixed: 0, per_thread: 0 };
        for term in text.split('+') {
            let (threads, numbers): (Vec<_>, Vec<_>) = term.split('*').map(str::trim).partition(|&f| f == "threads");
            let product =
                numbers.iter().try_fold(1_u32, |product, factor| product.checked_mul(parse_bytes(factor)?))?;
            let sum = match threads.len() {
                0 => &mut size.fixed,
                1 => &mut size.per_thread,
                _ => return None,
            };
            *sum = sum.checked_add(product)?;
        }
        Some(size)
    }
}

pub(crate) fn parse_bytes(text: &str) -> Option<u32> {
    match text.strip_suffix("KiB").or_else(|| text.strip_suffix('K')) {
        Some(kibibytes) => kibibytes.trim().parse::<u32>().ok()?.checked_mul(1024),
        None => text.parse().ok(),
    }
}

impl FromStr for SizeRequest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let forms = "write NAME=4096, NAME=16*threads, NAME=4*threads+64 or NAME=cancel";
        let (name, size) =
            text.rsplit_once('=').ok_or_else(|| Error::input(format!("`{text}` has no size; {forms}")))?;
        let name = name.trim().trim_start_matches('@').to_owned();
        if size.trim() == "cancel" {
            return Ok(Self { name, size: None });
        }
        match Size::parse(size) {
            Some(Size { fixed: 0, per_thread: 0 }) => {
                Err(Error::input(format!("a size must be above 0; to remove the array, write {name}=cancel")))
            }
            Some(size) => Ok(Self { name, size: Some(size) }),
            None => Err(Error::input(format!("`{size}` is not a size below 4 GiB; {forms}"))),
        }
    }
}

impl SizeRequest {
    /// The array that it means: by its symbol, or else by its name in the source, if only one has that.
    pub fn resolve<'a>(&self, module: &'a ModuleInfo) -> Result<&'a SharedVariable, Error> {
        if let Some(exact) = module.shared.iter().find(|array| is_symbol(&array.name, &self.name)) {
            return Ok(exact);
        }
        let list =
            |arrays: &[&SharedVariable]| arrays.iter().map(|array| array.name.as_str()).collect::<Vec<_>>().join(", ");
        let name = &self.name;
        match module.shared.iter().filter(|array| has_source_name(&array.name, name)).collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            [] if module.shared.is_empty() => {
                Err(Error::input(format!("cannot size `{name}`: the module has no shared array")))
            }
            [] => {
                let all: Vec<_> = module.shared.iter().collect();
                Err(Error::input(format!("no shared array is named `{name}`; the module has {}", list(&all))))
            }
            ref several => Err(Error::input(format!("`{name}` could mean any of {}", list(several)))),
        }
    }

    /// A size that depends on `threads` is made for the largest block of the kernels that use the array.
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
        let name = table.name(id).to_owned();
        let mut threads = 0;
        if size.per_thread > 0 {
            for kernel in users() {
                let block = kernel.block.ok_or_else(|| {
                    let kernel = &kernel.name;
                    Error::input(format!(
                        "`{name}` is sized by `threads`, but `{kernel}` has no launch bound; give --block, and no --function that leaves it out"
                    ))
                })?;
                table.limit_block(&kernel.name, block);
                threads = threads.max(block.threads());
            }
            if threads == 0 {
                return Err(Error::input(format!("`{name}` is sized by `threads`, but no kernel uses it")));
            }
        }
        table.resize(id, size.bytes(threads));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
