//! Reads which file of a crate imports from which, for the tests of the architecture.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility};

/// A path as its segments. A module goes by its path from the crate's root, which is itself the empty one.
type Segments = Vec<String>;

/// What one file says of others.
#[derive(Default)]
struct Module {
    children: Vec<String>,
    /// A module with a `path` attribute is borrowed from another crate, and is checked there.
    borrowed: Vec<String>,
    /// The path behind each name that a `use` brings in.
    aliases: BTreeMap<String, Segments>,
    /// The paths that the file imports or spells out. A re-export needs nothing, so it is not among them.
    needs: Vec<Segments>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    conditions.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree, is_reexport: bool) {
        let (item, alias) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.add_use(path, &tree.tree, is_reexport);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(path.clone(), tree, is_reexport);
                }
                return;
            }
            UseTree::Glob(_) => return self.needs.push(path),
            UseTree::Name(tree) => (&tree.ident, None),
            UseTree::Rename(tree) => (&tree.ident, Some(tree.rename.to_string())),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        self.aliases.insert(alias.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
        if !is_reexport {
            self.needs.push(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_mod(&mut self, item: &ItemMod) {
        if is_for_tests(&item.attrs) {
            return;
        }
        if item.attrs.iter().any(|attribute| attribute.path().is_ident("path")) {
            self.borrowed.push(item.ident.to_string());
        } else if item.content.is_none() {
            self.children.push(item.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_use(Vec::new(), &item.tree, !matches!(item.vis, Visibility::Inherited));
        }
    }

    /// The path in `pub(in ...)` is no import.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.needs.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

pub struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// `root` is the crate's `lib.rs` or `main.rs`.
    pub fn read(root: &Path) -> Self {
        let mut modules = BTreeMap::new();
        let mut pending = vec![(Segments::new(), root.to_owned())];
        while let Some((name, file)) = pending.pop() {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&std::fs::read_to_string(&file).unwrap()).unwrap());
            for child in &module.children {
                let child = [&name[..], std::slice::from_ref(child)].concat();
                let stem = root.with_file_name(child.join("/"));
                let file = stem.with_extension("rs");
                pending.push((child, if file.exists() { file } else { stem.join("mod.rs") }));
            }
            modules.insert(name, module);
        }
        Self(modules)
    }

    /// Returns the module that defines what `path` names in module `from`, unless another crate does.
    fn definer(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let mut here = from.to_vec();
        for (position, segment) in path.iter().enumerate() {
            let module = &self.0[&here];
            match segment.as_str() {
                "crate" => here.clear(),
                "super" => here.truncate(here.len() - 1),
                "self" => {}
                _ if module.borrowed.contains(segment) => return None,
                _ if module.children.contains(segment) => here.push(segment.clone()),
                _ => match module.aliases.get(segment) {
                    // A name that stands for a path which starts with the same name is that of another crate.
                    Some(target) if target[0] != *segment => {
                        return self.definer(&here, &[target, &path[position + 1..]].concat());
                    }
                    None if position > 0 => break,
                    _ => return None,
                },
            }
        }
        Some(here)
    }

    /// Returns each module with every other one that it needs something of.
    pub fn imports(&self) -> BTreeSet<(Segments, Segments)> {
        let mut imports = BTreeSet::new();
        for (name, module) in &self.0 {
            for definer in module.needs.iter().filter_map(|path| self.definer(name, path)) {
                if definer != *name {
                    imports.insert((name.clone(), definer));
                }
            }
        }
        imports
    }

    /// Returns the sets of modules that import each other within one folder. A subfolder counts as one module.
    pub fn circles(&self) -> Vec<BTreeSet<String>> {
        let mut graph = DiGraph::<String, ()>::new();
        let mut nodes = BTreeMap::new();
        for (from, to) in self.imports() {
            let folder = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            let [from, to] = [from, to].map(|module| {
                // A folder's own `mod.rs` is a member of it like any other.
                let member = module.get(folder).map_or("mod", String::as_str);
                let name: String =
                    module[..folder].iter().map(|segment| format!("{segment}/")).collect::<String>() + member;
                *nodes.entry(name.clone()).or_insert_with(|| graph.add_node(name))
            });
            graph.update_edge(from, to, ());
        }
        let circles = tarjan_scc(&graph).into_iter().filter(|members| members.len() > 1);
        circles.map(|members| members.into_iter().map(|member| graph[member].clone()).collect()).collect()
    }
}
