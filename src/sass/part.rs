//! This file defines a named range of a file's bytes, which its members share without copying.

use std::ops::Range;
use std::sync::Arc;

/// A file, or a member of one.
#[derive(Clone)]
pub(super) struct Part {
    /// A member is named as linkers name it: `libfft.a(plan.o)`.
    pub name: String,
    pub file: Arc<Vec<u8>>,
    pub range: Range<usize>,
    /// It lies inside so many archives.
    pub depth: u32,
}

impl Part {
    pub fn whole(name: &str, bytes: Vec<u8>) -> Self {
        Self { name: name.to_owned(), range: 0..bytes.len(), file: Arc::new(bytes), depth: 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.file[self.range.clone()]
    }

    /// Returns the `size` bytes from `offset`, or `None` if this part ends before they do.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(size.try_into().ok()?)?;
        (end <= self.range.end).then(|| Self { range: start..end, ..self.clone() })
    }
}
