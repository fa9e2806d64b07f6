//! Who calls whom, and which globals each function names.

use std::collections::BTreeSet;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::mir::{Function, OperandKind};
use crate::ptx::SharedArray;
use crate::symbols::ModuleInfo;
use crate::target::nvptx::occupancy::Claims;
use crate::target::{Target, nvptx};

/// Functions go by their index in the module.
#[derive(Clone, Debug)]
pub(crate) struct CallGraph {
    pub nodes: Vec<Node>,
    by_global: FxHashMap<String, Vec<usize>>,
    /// The shared arrays that `module asm` declares.
    pub assembly_arrays: Vec<SharedArray>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub callees: BTreeSet<usize>,
    /// It calls through a pointer or an alias, or calls code of another module, which may call back.
    pub calls_unknown: bool,
    pub address_taken: bool,
    /// The globals among its operands, and the module's names in its inline assembly or the `module asm` that it calls.
    pub globals: BTreeSet<String>,
    /// The functions that it calls by name, and that the machine IR does not define.
    undefined_callees: BTreeSet<String>,
    /// It is a kernel whose launch passes it an address in shared memory.
    pub has_shared_parameter: bool,
    /// This and the next are found on NVPTX alone.
    pub shared: nvptx::SharedUse,
    pub claims: Claims,
}

impl CallGraph {
    pub fn new(functions: &[Function], module: &ModuleInfo, target: Target) -> Self {
        let index: FxHashMap<&str, usize> = functions.iter().map(Function::name).zip(0..).collect();
        let mut variables: FxHashSet<&str> = module.shared.iter().map(|array| array.name.as_str()).collect();
        variables.extend(module.assembly.arrays.iter().map(|array| array.name.as_str()));
        let moves_matrices = module.undefined.iter().any(|name| name.contains("matrix.sync"));
        let node = |function: &Function| {
            let mut node = scan(function, &index, module, target);
            if target == Target::Nvptx {
                let context = nvptx::SharedContext { is_variable: &|name| variables.contains(name), moves_matrices };
                node.shared = nvptx::shared_use(function, &context);
                node.claims = nvptx::claims(function);
                add_module_assembly(&mut node, module, &variables);
            }
            node
        };
        let mut nodes: Vec<Node> = functions.par_iter().map(node).collect();
        let taken: Vec<usize> =
            nodes.iter().flat_map(|node| &node.globals).filter_map(|name| index.get(name.as_str()).copied()).collect();
        taken.into_iter().for_each(|function| nodes[function].address_taken = true);
        for (node, function) in nodes.iter_mut().zip(functions) {
            let info = module.function(function.name());
            node.address_taken |= info.is_some_and(|info| info.address_taken);
            // The address of a kernel is for launching it, never for calling it.
            node.address_taken &= !info.is_some_and(|info| info.kernel);
            node.has_shared_parameter = info.is_some_and(|info| info.kernel && info.has_shared_parameter);
        }
        let mut by_global = FxHashMap::<String, Vec<usize>>::default();
        for (function, node) in nodes.iter().enumerate() {
            node.globals.iter().for_each(|global| by_global.entry(global.clone()).or_default().push(function));
        }
        Self { nodes, by_global, assembly_arrays: module.assembly.arrays.clone() }
    }

    /// What a block of `kernel` takes, for all the functions that it may run.
    pub fn claims(&self, kernel: usize) -> Claims {
        let claims = self.reachable(kernel).into_iter().map(|function| self.nodes[function].claims);
        claims.fold(Claims::default(), Claims::and)
    }

    /// The functions that have `global` among their own [`Node::globals`].
    pub fn naming(&self, global: &str) -> &[usize] {
        self.by_global.get(global).map_or(&[], Vec::as_slice)
    }

    /// `root` and every function that may run beneath it, through pointers too.
    pub fn reachable(&self, root: usize) -> BTreeSet<usize> {
        let direct = self.called_from([root]);
        if !direct.iter().any(|&function| self.nodes[function].calls_unknown) {
            return direct;
        }
        self.called_from(
            (0..self.nodes.len()).filter(|&function| function == root || self.nodes[function].address_taken),
        )
    }

    /// `roots` and everything that they reach by direct calls.
    pub fn called_from(&self, roots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut reached = BTreeSet::new();
        let mut pending: Vec<usize> = roots.into_iter().collect();
        while let Some(function) = pending.pop() {
            if reached.insert(function) {
                pending.extend(&self.nodes[function].callees);
            }
        }
        reached
    }
}

fn scan(function: &Function, index: &FxHashMap<&str, usize>, module: &ModuleInfo, target: Target) -> Node {
    let mut node = Node::default();
    for (_, instr) in function.instrs().filter(|(_, instr)| !instr.is_debug()) {
        if let Some(callee) = target.callee(instr) {
            match callee.name() {
                Some(name) if index.contains_key(&*name) => drop(node.callees.insert(index[&*name])),
                Some(name) if target.is_system_call(&name) => {}
                name => {
                    node.calls_unknown = true;
                    node.undefined_callees.extend(name.map(String::from));
                }
            }
            continue;
        }
        let globals = instr.operands().filter(|operand| operand.kind() == OperandKind::Global);
        node.globals.extend(globals.filter_map(|operand| operand.name()).map(String::from));
        if let Some(text) = instr.inline_asm() {
            let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || matches!(c, '_' | '$' | '.' | '%')));
            node.globals.extend(words.map(|word| word.replace("$$", "$")).filter(|word| module.names.contains(word)));
        }
    }
    node
}

/// Charges a function with what the functions of `module asm` that it calls or names will use.
fn add_module_assembly(node: &mut Node, module: &ModuleInfo, variables: &FxHashSet<&str>) {
    let is_named = |name: &str| node.undefined_callees.contains(name) || node.globals.contains(name);
    for function in module.assembly.reached(is_named) {
        node.globals.extend(function.words.iter().filter(|word| module.names.contains(*word)).cloned());
        if function.accesses_shared && !function.words.iter().any(|word| variables.contains(word.as_str())) {
            node.shared.add_address(nvptx::Source::Memory);
        }
    }
}
