//! What the reports are told of an overlay.

/// What overlay finds in one kernel.
#[derive(Clone, Debug)]
pub(crate) struct Overlay {
    /// The kernel's static shared memory with its arrays end to end, and overlaid.
    pub bytes: [u64; 2],
    /// The number of its barriers, plus one. It is 1 too if its phases cannot be told apart.
    pub phases: usize,
    pub arrays: Vec<OverlaidArray>,
    pub advice: Option<BarrierAdvice>,
    /// The blocks per SM once it is overlaid, if they are known.
    pub blocks: Option<u32>,
    /// The pool that the kernel's slab may lie in.
    pub host: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct OverlaidArray {
    pub name: String,
    pub bytes: u64,
    /// Where it lies without overlay. On AMDGPU, that is not always known.
    pub offset: Option<u64>,
    pub overlaid_offset: u64,
    /// The pool that stands for it in the overlaid code.
    pub pool: Option<String>,
    /// The reason why it must keep its own bytes.
    pub stays: Option<&'static str>,
    /// The first and the last phase in which it is live. Phase N follows the Nth barrier in the order of the text.
    pub lifetime: Option<(usize, usize)>,
    /// The source lines of its first and its last access.
    pub lines: [Option<Line>; 2],
}

/// A file and a line in it.
pub(crate) type Line = (String, u64);

#[derive(Clone, Debug)]
pub(crate) struct BarrierAdvice {
    /// The barrier belongs before the first write to this array.
    pub array: String,
    pub line: Option<Line>,
    pub bytes: u64,
    /// The blocks per SM with that barrier too, at the same registers.
    pub blocks: Option<u32>,
}

impl Overlay {
    pub fn saved_bytes(&self) -> u64 {
        self.bytes[0].saturating_sub(self.bytes[1])
    }

    /// An array that must keep its own bytes counts as live throughout.
    pub fn lifetime(&self, array: &OverlaidArray) -> Option<(usize, usize)> {
        if array.stays.is_some() { Some((0, self.phases - 1)) } else { array.lifetime }
    }
}
