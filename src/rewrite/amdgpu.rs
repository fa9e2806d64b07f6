//! Rewrites a module for AMDGPU: sizes its arrays, and has its spills moved to LDS.

use std::collections::BTreeSet;

use super::compiled::{Compiled, CompiledKernel};
use super::draft::apply_sizes;
use super::spills_to_lds::{Wish, move_spills};
use crate::Error;
use crate::diagnostic::{Diagnostic, Flag, Named};
use crate::front::Session;
use crate::ir::Users;
use crate::request::{Emit, Kernels};
use crate::search::Goal;
use crate::shared::SharedTable;
use crate::symbols::{FunctionInfo, ModuleInfo, SharedVariable, template_name};
use crate::target::amdgpu;

pub(super) fn compile(session: &Session, has_passes: bool, compiled: &mut Compiled) -> Result<(), Error> {
    let request = &session.request;
    check_request(session, has_passes)?;

    let mut committed = None;
    if !request.rewriting.is_empty() || request.options.describes_launches() || request.has_goals() {
        committed = Some(commit_sizes(session)?);
    }
    let changed = committed.as_ref().filter(|committed| committed.table.changes_module());
    let code = session.compile_amdgpu(changed.map(|committed| &committed.ir[..]))?;
    (compiled.text, compiled.object, compiled.as_input) = (code.assembly, code.object, code.as_input);
    compiled.warnings.extend(code.warnings);
    let Some(mut committed) = committed else { return Ok(()) };

    let wishes = committed.wishes(session.asks_for_static_lds());
    let mut rewritten = None;
    if !wishes.is_empty() && has_scratch(&compiled.text) {
        rewritten = move_spills(session, &committed.ir, &committed.table, &wishes, &mut compiled.warnings)?;
    }
    let mut moved = Default::default();
    if let Some(rewritten) = rewritten {
        if request.rewriting.compare {
            compiled.as_input = Some(session.compiled_as(rewritten.ir, &rewritten.assembly)?);
        }
        compiled.object = (request.rewriting.emit == Emit::Object).then_some(rewritten.object);
        (compiled.text, committed.table, moved) = (rewritten.assembly, rewritten.table, rewritten.kernels);
    }

    let allocations = amdgpu::allocations(&compiled.text);
    for kernel in committed.info.kernels() {
        if let Some(lds) = allocations.get(kernel.name()).and_then(|allocation| allocation.lds) {
            let figures = CompiledKernel::new(kernel, &committed.table, lds.into());
            compiled.kernels.push(CompiledKernel { spills_in_lds: moved.remove(kernel.name()), ..figures });
        }
    }
    if let Some((name, _)) =
        committed.kernels.iter().find(|(_, kernel)| kernel.goal.is_some_and(|goal| goal != Goal::NoSpills))
    {
        let ignored =
            format!("the settings' goal for {} is ignored: `no-spills` is the one goal on AMDGPU", Named(name));
        compiled.warnings.push(Diagnostic::warning(ignored));
    }
    compiled.arrays = committed.table.arrays;
    Ok(())
}

/// A module whose arrays have their requested sizes. Its table has a slab of no size for each kernel with the goal.
struct Committed {
    ir: Vec<u8>,
    table: SharedTable,
    info: ModuleInfo,
    kernels: Kernels,
    users: Users,
}

fn commit_sizes(session: &Session) -> Result<Committed, Error> {
    let (request, name) = (&session.request, &session.input.name);
    let (mut kernels, mut all_users) = Default::default();
    let (ir, table, info) = session.commit_before_codegen(|info, users| {
        kernels = request.resolve(name, session.processor, info)?;
        all_users = users.clone();
        request.selection(name, info.functions.iter().map(FunctionInfo::name))?;

        let slabs: Vec<SharedVariable> = with_goal(info, &kernels).map(slab_of).collect();
        let mut table = SharedTable::new(&slabs, info);
        let kernels_using =
            |array: &str| users.get(array).into_iter().flatten().filter_map(|kernel| info.function(kernel)).collect();
        apply_sizes(&request.rewriting.sizes, info, &mut table, kernels_using)?;
        Ok(table)
    })?;
    Ok(Committed { ir, table, info, kernels, users: all_users })
}

fn with_goal<'a>(info: &'a ModuleInfo, kernels: &Kernels) -> impl Iterator<Item = &'a FunctionInfo> {
    info.kernels()
        .filter(|kernel| kernels.get(&kernel.name).is_some_and(|request| request.goal == Some(Goal::NoSpills)))
}

fn slab_of(kernel: &FunctionInfo) -> SharedVariable {
    let name = format!("__regroom_slab_{}", kernel.name);
    SharedVariable { name, bytes: 0, align: 4, external: false, visible: false }
}

impl Committed {
    /// Code that `asks_for_static_lds` does so to find the dynamic LDS behind it.
    fn wishes(&self, asks_for_static_lds: bool) -> Vec<Wish<'_>> {
        let dynamic_arrays = self.table.dynamic_arrays().filter_map(|array| self.users.get(&array.declared.name));
        let with_dynamic: BTreeSet<&String> = dynamic_arrays.flatten().collect();
        // Hosts launch all instances of a template by the same line.
        let templates: BTreeSet<_> = with_dynamic.iter().filter_map(|kernel| template_name(kernel)).collect();

        let mut wishes = Vec::new();
        for kernel in with_goal(&self.info, &self.kernels) {
            let Some(slab) = self.table.find(&slab_of(kernel).name) else { continue };
            let may_have_dynamic = asks_for_static_lds
                || kernel.has_shared_parameter
                || with_dynamic.contains(&kernel.name)
                || template_name(&kernel.name).is_some_and(|name| templates.contains(&name));
            wishes.push(Wish { kernel, slab, stated: self.kernels[&kernel.name].stated_block(), may_have_dynamic });
        }
        wishes
    }
}

/// The metadata tells this even of assembly without comments.
fn has_scratch(assembly: &str) -> bool {
    let mut sizes = assembly.lines().filter_map(|line| line.strip_prefix("    .private_segment_fixed_size: "));
    sizes.any(|bytes| bytes != "0")
}

fn check_request(session: &Session, has_passes: bool) -> Result<(), Error> {
    let (name, rewriting) = (&session.input.name, &session.request.rewriting);
    if has_passes {
        return Err(Error::refused("passes cannot run on AMDGPU, where llc cannot be resumed safely"));
    }
    if rewriting.goal.is_some_and(|goal| goal != Goal::NoSpills) {
        let [registers, blocks, spills, auto] = ["max-regs", "blocks-per-sm", "no-spills", "auto"].map(Flag);
        return Err(Error::refused(format!(
            "{spills} is the one goal on AMDGPU: {registers}, {blocks} and {auto} are for NVPTX. The attribute \
             \"amdgpu-waves-per-eu\" makes llc itself aim at an occupancy"
        )));
    }
    if rewriting.dynamic_slab {
        return Err(Error::refused(format!("a slab on AMDGPU is always static; leave out {}", Flag("slab"))));
    }
    session.refuse_resuming_amdgpu()?;
    if session.starts_at_selection && !rewriting.sizes.is_empty() {
        return Err(Error::refused(format!(
            "{name} is already lowered, so its LDS is laid out for good; size it in the IR before code generation"
        )));
    }
    Ok(())
}
