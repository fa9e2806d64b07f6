//! The values that other folders give to `ir` and receive from it. None of them holds anything of LLVM's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::unread::Unread;
use crate::Error;
use crate::code::Code;
use crate::code::ptx::Remarks;
use crate::finding::Finding;
use crate::shared::{Access, SharedId};
use crate::symbols::{ModuleInfo, SharedVariable};
use crate::target::{BlockSize, LaunchBounds};

/// What a module says about the machine that it is for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hints {
    pub triple: Option<String>,
    /// Each CPU is listed once, in order of appearance.
    pub cpus: Vec<String>,
    pub features: BTreeSet<String>,
    pub has_amdgpu_kernel: bool,
    /// The module names the intrinsics that AMDGPU's code generator makes of branches.
    pub may_be_lowered: bool,
    /// The module describes its variables for a debugger, and not only its lines.
    pub has_full_debug_info: bool,
}

impl Hints {
    /// `cpus` and `feature_lists` are the functions' `target-cpu` and `target-features` attributes.
    pub(super) fn new(triple: Option<String>, mut cpus: Vec<String>, feature_lists: &[String]) -> Self {
        let triple = triple.filter(|triple| !triple.is_empty());
        let mut seen = BTreeSet::new();
        cpus.retain(|cpu| !cpu.is_empty() && seen.insert(cpu.clone()));
        let features = feature_lists.iter().flat_map(|list| list.split(',')).map(String::from).collect();
        Self { triple, cpus, features, ..Self::default() }
    }
}

/// What is wrong with a module, and what it declares.
pub(crate) struct Inspected {
    pub findings: Vec<Finding>,
    /// The symbols go by the names that llc gives them.
    pub info: ModuleInfo,
    /// A symbol that no other module can name is at fault, so nobody would mind a new name.
    pub has_local_fault: bool,
}

/// A call of one of AMD's intrinsics, and the text of a kernel that does nothing else.
pub(crate) struct Probe {
    pub intrinsic: String,
    pub caller: String,
    pub is_in_kernel: bool,
    pub source_line: Option<(String, u32)>,
    /// These two are the caller's attributes.
    pub cpu: Option<String>,
    pub features: String,
    /// The intrinsic's declaration.
    pub declaration: String,
    pub parameters: String,
    pub body: String,
}

/// A module that was printed after AMDGPU's code generation.
#[derive(Clone, Debug)]
pub(crate) struct Lowered {
    /// The functions with control-flow intrinsics, each with the wave size that those are for.
    pub waves: BTreeSet<(String, u32)>,
    /// A function with a branch or an access to LDS that the code generator has not seen.
    pub unlowered: Option<String>,
    /// The module with what today's instruction selection expects of it, if it lacked any of that.
    pub upgraded: Option<Vec<u8>>,
}

/// The changes to a module that the user asks for.
#[derive(Default)]
pub(crate) struct Mends<'a> {
    pub libraries: Vec<Unread<'a>>,
    pub specialize: Option<Chooser<'a>>,
    pub renaming: Renaming,
    pub as_bitcode: bool,
    /// The llc that will read the result is older than LLVM's library.
    pub for_older_llc: bool,
}

/// A module after its [`Mends`].
pub(crate) struct Mended {
    pub bytes: Vec<u8>,
    pub renamed: Renamed,
    pub specialized: Specialized,
}

/// Decides how a kernel is specialised, from its name and its launch bounds.
pub(crate) type Chooser<'a> = &'a dyn Fn(&str, LaunchBounds) -> Result<Choice, Error>;

/// The block that a kernel is specialised for.
pub(crate) enum Choice {
    /// The kernel is left alone.
    Skip,
    /// The kernel's own launch bounds say what is known.
    Own,
    /// The user has given this exact block.
    Exactly(BlockSize),
}

/// The kernels that were specialised, each with its exact block if it has one.
pub(crate) type Specialized = Vec<(String, Option<BlockSize>)>;

/// Which of the symbols that PTX cannot spell get new names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Renaming {
    #[default]
    None,
    /// Only the symbols that llc renames by itself do.
    AsLlc,
    /// The other local symbols that are at fault do as well.
    Local,
    All,
}

/// Maps a symbol's name in the IR to its name in the assembly.
pub(crate) type Renamed = BTreeMap<String, String>;

/// What codegen must know about the sizes of shared arrays that are settled after it.
pub(crate) struct Additions {
    /// These arrays are new, and are to be declared.
    pub arrays: Vec<SharedVariable>,
    /// These arrays are the user's, and their size is not final.
    pub unsized_arrays: Vec<SharedVariable>,
}

/// A module after its [`Additions`].
pub(crate) struct Prepared {
    /// This is `None` if there was nothing to add.
    pub ir: Option<Vec<u8>>,
    pub renamed: Renamed,
}

/// What a module's accesses mean for new sizes of its shared arrays.
pub(crate) struct Accesses {
    /// The most bytes that one instruction is known to access, where they could be shared memory.
    ///
    /// LLVM concludes that an access cannot touch an array that is smaller than the access.
    pub widest: u64,
    /// The module declares `memset` or one of its kin for such memory. llc turns the long ones into loops.
    pub declares_block_operations: bool,
    /// Maps an array's name in the assembly to the access at a constant offset that ends last.
    pub furthest: BTreeMap<String, Access>,
}

/// Maps the name of each shared array to the kernels that may use it.
pub(crate) type Users = BTreeMap<String, Vec<String>>;

/// A copy of a module that is compiled only to learn where machine instructions come from.
pub(crate) struct Extracted {
    pub ir: Vec<u8>,
    /// If the instructions were given lines of their own, element `i` is the text of the one that got line `i + 1`.
    pub instructions: Option<Vec<String>>,
}

/// A kernel launch of a host module, in a form that outlives the module.
#[derive(Clone, Debug)]
pub(crate) struct LaunchSite {
    pub caller: String,
    /// The file and the line of the launch, if the module has debug information.
    pub line: Option<(String, u32)>,
    pub kernel: Option<String>,
    pub grid: [Described; 3],
    pub block: [Described; 3],
    pub dynamic_shared: Described,
    pub arguments: Option<Vec<Described>>,
}

/// A size or an argument of a [`Site`].
#[derive(Clone, Debug)]
pub(crate) struct Described {
    /// This is a number, an expression over the caller's variables, or [`Self::UNKNOWN`].
    pub text: String,
    /// The type is spelled as LLVM writes it.
    pub type_name: Option<String>,
    pub integer: Option<i64>,
    pub float: Option<f64>,
    /// The value is never more than this.
    pub most: Option<u64>,
}

impl Described {
    pub(super) const UNKNOWN: &str = "unknown";

    pub fn is_unknown(&self) -> bool {
        self.text == Self::UNKNOWN
    }
}

/// A module for AMDGPU in the instruction model, as far as that shows how it uses its arrays.
pub(crate) struct Sketch {
    pub functions: Vec<Arc<Code>>,
    pub remarks: Vec<Remarks>,
    pub info: ModuleInfo,
    /// The source files, by the numbers that the remarks give them.
    pub files: FxHashMap<u64, String>,
    /// Where llc puts each array, by the kernel and the array. One that a callee uses goes by no kernel.
    pub offsets: BTreeMap<(Option<String>, String), u64>,
}

/// What llc must know of an AMDGPU kernel whose spills go to a slab.
pub(crate) struct LdsSlab {
    pub kernel: String,
    pub array: SharedId,
    /// The waves per SIMD that llc must keep to, if the kernel's own attributes no longer make it.
    pub fewest_waves: Option<u32>,
    /// The kernel must be given all three numbers of a thread, and the packet with the size of its group.
    pub needs_shape_of_group: bool,
}
