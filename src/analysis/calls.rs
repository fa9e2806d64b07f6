//! Finds who calls whom, and which globals each function names.

use std::collections::BTreeSet;
use std::sync::Arc;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::claims::claims;
use super::shared_use::{Origin, SharedUse};
use crate::code::{Code, Op};
use crate::ptx::SharedArray;
use crate::symbols::ModuleInfo;
use crate::target::nvptx::occupancy::Claims;

/// The calls of a module. Functions go by their index in it.
#[derive(Clone, Debug)]
pub(crate) struct CallGraph {
    pub nodes: Vec<Node>,
    by_global: FxHashMap<String, Vec<usize>>,
    /// The functions whose address is taken.
    pointed_to: Vec<usize>,
    top_level_arrays: FxHashSet<String>,
    /// The shared arrays that `module asm` declares.
    pub assembly_arrays: Vec<SharedArray>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub name: String,
    pub callees: BTreeSet<usize>,
    /// It calls through a pointer or an alias, or calls code of another module, which may call back.
    pub calls_unknown: bool,
    pub address_taken: bool,
    /// Its direct calls lead back to it.
    pub is_recursive: bool,
    /// The globals among its operands, and the module's names in its inline assembly or the `module asm` that it calls.
    pub globals: BTreeSet<String>,
    /// The functions that it calls by name, and that the machine IR does not define.
    pub undefined_callees: BTreeSet<String>,
    /// It is a kernel whose launch passes it an address in shared memory.
    pub has_shared_parameter: bool,
    pub shared: SharedUse,
    pub claims: Claims,
}

impl CallGraph {
    pub fn new(functions: &[Arc<Code>], module: &ModuleInfo) -> Self {
        let scanner = Scanner::new(functions.iter().map(|code| code.name.as_str()), module);
        Self::of_nodes(functions.par_iter().map(|code| scanner.scan(code)).collect(), module)
    }

    /// Links what a [`Scanner`] has found in each function.
    pub fn of_nodes(mut nodes: Vec<Node>, module: &ModuleInfo) -> Self {
        let mut by_global: FxHashMap<String, Vec<usize>> = FxHashMap::default();
        for (function, node) in nodes.iter().enumerate() {
            for global in &node.globals {
                by_global.entry(global.clone()).or_default().push(function);
            }
        }

        for node in &mut nodes {
            let is_named = by_global.contains_key(&node.name);
            match module.function(&node.name) {
                // The address of a kernel is for launching it, never for calling it.
                Some(info) if info.kernel => node.has_shared_parameter = info.has_shared_parameter,
                Some(info) => node.address_taken = is_named || info.address_taken,
                None => node.address_taken = is_named,
            }
        }
        mark_recursive(&mut nodes);
        let pointed_to = (0..nodes.len()).filter(|&function| nodes[function].address_taken).collect();
        Self {
            nodes,
            by_global,
            pointed_to,
            top_level_arrays: module.top_level_arrays.clone(),
            assembly_arrays: module.assembly.arrays.clone(),
        }
    }

    /// Returns what a block of `kernel` takes, for all the functions that it may run.
    pub fn claims(&self, kernel: usize) -> Claims {
        let claims = self.reachable(kernel).into_iter().map(|function| self.nodes[function].claims);
        claims.fold(Claims::default(), Claims::and)
    }

    /// Returns whether `kernel`, which may run these `functions`, has a shared address that may be a bare number.
    pub fn may_have_bare_address(&self, kernel: usize, functions: &BTreeSet<usize>) -> bool {
        // These are the parameters of each function that come from a variable, in every call that has been seen.
        let mut parameters = FxHashMap::default();
        for &function in functions {
            let node = &self.nodes[function];
            let may_get_anything = if function == kernel { !node.has_shared_parameter } else { node.address_taken };
            parameters.insert(function, if may_get_anything { Origin::UNKNOWN } else { Origin::VARIABLE });
        }
        let mut pending: Vec<usize> = functions.iter().copied().collect();
        while let Some(caller) = pending.pop() {
            for call in &self.nodes[caller].shared.calls {
                let narrowed = parameters[&call.callee].or(call.passes(parameters[&caller]));
                if parameters.insert(call.callee, narrowed) != Some(narrowed) {
                    pending.push(call.callee);
                }
            }
        }
        functions.iter().any(|function| {
            self.nodes[*function].shared.addresses.iter().any(|address| !address.is_variable(parameters[function]))
        })
    }

    /// Returns the function inside which the PTX declares a shared array. llc puts one there if no other names it.
    pub fn declarer(&self, array: &str) -> Option<usize> {
        match self.by_global.get(array)?[..] {
            [only] if !self.top_level_arrays.contains(array) => Some(only),
            _ => None,
        }
    }

    /// Returns `root` and every function that may run beneath it, through pointers too.
    pub fn reachable(&self, root: usize) -> BTreeSet<usize> {
        let direct = self.called_from([root]);
        if !direct.iter().any(|&function| self.nodes[function].calls_unknown) {
            return direct;
        }
        self.called_from(self.pointed_to.iter().copied().chain([root]))
    }

    pub fn reachable_names(&self, root: usize) -> Vec<&str> {
        self.reachable(root).into_iter().map(|function| self.nodes[function].name.as_str()).collect()
    }

    /// Returns `roots` and everything that they reach by direct calls.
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

fn mark_recursive(nodes: &mut [Node]) {
    let mut graph = DiGraph::<(), ()>::new();
    for (caller, node) in nodes.iter().enumerate() {
        graph.extend_with_edges(node.callees.iter().map(|&callee| (NodeIndex::new(caller), NodeIndex::new(callee))));
    }
    // Unlike Tarjan's, this search does not recurse, so no chain of calls is too long for it.
    for component in kosaraju_scc(&graph) {
        for function in component.iter().map(|function| function.index()) {
            nodes[function].is_recursive = component.len() > 1 || nodes[function].callees.contains(&function);
        }
    }
}

/// Looks at the functions of a module one at a time, so that they need not all be decoded at once.
pub(crate) struct Scanner<'a> {
    module: &'a ModuleInfo,
    index: FxHashMap<&'a str, usize>,
    /// The names of the module's shared variables.
    variables: FxHashSet<&'a str>,
}

impl<'a> Scanner<'a> {
    /// `names` are those of the module's functions, in order.
    pub fn new(names: impl Iterator<Item = &'a str>, module: &'a ModuleInfo) -> Self {
        let mut variables: FxHashSet<&str> = module.shared.iter().map(|array| array.name.as_str()).collect();
        variables.extend(module.assembly.arrays.iter().map(|array| array.name.as_str()));
        Self { module, index: names.zip(0..).collect(), variables }
    }

    /// Finds what one function's own instructions say.
    pub fn scan(&self, code: &Code) -> Node {
        let Self { module, index, variables } = self;
        let shared = SharedUse::of(code, variables, index);
        let mut node = Node { name: code.name.clone(), shared, claims: claims(code), ..Node::default() };
        for instr in code.instrs() {
            if let Op::Call { callee, is_system } = &instr.op {
                if let Some(&callee) = callee.as_deref().and_then(|name| index.get(name)) {
                    node.callees.insert(callee);
                } else if !is_system {
                    node.calls_unknown = true;
                    node.undefined_callees.extend(callee.as_deref().map(String::from));
                }
            }

            node.globals.extend(instr.details().globals.iter().map(|name| name.to_string()));
            for word in instr.details().assembly_words.iter().flatten() {
                if module.names.contains(&**word) {
                    node.globals.insert(word.to_string());
                }
            }
        }
        add_module_assembly(&mut node, module, variables);
        node
    }
}

/// Charges a function with what the functions of `module asm` that it calls or names will use.
fn add_module_assembly(node: &mut Node, module: &ModuleInfo, variables: &FxHashSet<&str>) {
    let is_named = |name: &str| node.undefined_callees.contains(name) || node.globals.contains(name);
    for function in module.assembly.reached(is_named) {
        node.globals.extend(function.words.iter().filter(|word| module.names.contains(*word)).cloned());
        if function.accesses_shared && !function.words.iter().any(|word| variables.contains(word.as_str())) {
            node.shared.addresses.push(Origin::UNKNOWN);
        }
    }
}
