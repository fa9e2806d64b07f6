//! The shared arrays that passes ask for before codegen.

use rustc_hash::FxHashSet;

use crate::shared::SharedId;
use crate::symbols::{ModuleInfo, SharedVariable};

/// This alignment is enough for any vector access that a builder writes.
const ALIGN: u64 = 16;

/// Collects the shared arrays to add to a module.
pub struct Declarations<'a> {
    module: &'a ModuleInfo,
    pub(crate) arrays: Vec<SharedVariable>,
    names: FxHashSet<String>,
}

impl<'a> Declarations<'a> {
    pub(crate) fn new(module: &'a ModuleInfo) -> Self {
        Self { module, arrays: Vec::new(), names: FxHashSet::default() }
    }

    /// Declares an array aligned to 16 bytes. Its symbol is made from `hint`, is legal in PTX and clashes with none.
    pub fn shared_array(&mut self, hint: &str) -> SharedId {
        let legal: String = hint.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let mut name = format!("__regroom_{legal}");
        while self.module.names.contains(&name) || !self.names.insert(name.clone()) {
            name.push('_');
        }
        self.arrays.push(SharedVariable { name, bytes: 0, align: ALIGN, external: true, visible: false });
        SharedId(self.arrays.len() - 1)
    }
}
