//! Runs the proofs on a module.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::lockstep;
use super::order::Order;
use super::shape::{self, Home};
use super::trace::{ArrayAccesses, Trace};
use crate::Error;
use crate::code::Window;
use crate::diagnostic::Named;
use crate::overlay::module::Module;
use crate::shared::{Layout, SharedTable};

/// A moved array with its size.
type Moved<'a> = (&'a Home, u64);

/// The claim that a kernel may use all of a pool for its slab, within a window.
pub(crate) struct Guest<'a> {
    pub kernel: usize,
    pub pool: &'a str,
    pub window: &'a Window,
}

/// The error says what could not be proved.
pub(crate) fn check(before: Module<'_>, after: Module<'_>, claims: &[Home], guests: &[Guest<'_>]) -> Result<(), Error> {
    let Module { calls, info, .. } = before;
    let callees = || (0..calls.nodes.len()).filter(|&function| !info.functions[function].kernel);
    let named_in = |functions: BTreeSet<usize>| -> BTreeSet<&str> {
        functions.into_iter().flat_map(|function| &calls.nodes[function].globals).map(String::as_str).collect()
    };
    // A function that no kernel here runs keeps the old arrays, unless it shares them with one that both sides may run.
    let visible = calls.called_from(callees().filter(|&function| info.functions[function].visible));
    let kernels = (0..calls.nodes.len()).filter(|&function| info.functions[function].kernel);
    let run_here = calls.called_from(kernels);
    let exported = named_in(&visible & &run_here);
    let sizes = shape::check(before, after, claims, |function, array| {
        run_here.contains(&function) || exported.contains(array)
    })?;

    let moved: FxHashMap<&str, Moved<'_>> =
        claims.iter().zip(sizes).map(|moved| (moved.0.array.as_str(), moved)).collect();
    let moved_in = |functions| -> Vec<Moved<'_>> {
        named_in(functions).into_iter().filter_map(|name| moved.get(name).copied()).collect()
    };

    // Another module's kernel may call these in any order.
    let exported = moved_in(&visible & &run_here);
    if let Some((one, other)) = overlapping(&exported).next() {
        return Err(Error::refused(format!(
            "another module may use `{}` and `{}` at once",
            exported[one].0.array, exported[other].0.array
        )));
    }
    let pointed_to: Vec<usize> = callees().filter(|&function| calls.nodes[function].address_taken).collect();
    let mut unseen = moved_in(calls.called_from(pointed_to));

    let functions: FxHashMap<&str, usize> = calls.nodes.iter().map(|node| node.name.as_str()).zip(0..).collect();
    let table = SharedTable::new(&[], info);
    let pool_alignments: FxHashMap<&str, u64> =
        after.info.shared.iter().map(|pool| (pool.name.as_str(), pool.align)).collect();
    for kernel in (0..calls.nodes.len()).filter(|&function| info.functions[function].kernel) {
        let arrays = moved_in(calls.reachable(kernel));
        if !arrays.is_empty() {
            let trace = Trace::new(before, kernel, &functions)?;
            unseen.extend(moved_in(calls.called_from(trace.unfollowed.iter().copied())));
            // Code of another module may call back.
            if calls.reachable(kernel).iter().any(|&function| calls.nodes[function].calls_unknown) {
                let called_back = named_in(visible.clone());
                unseen.extend(arrays.iter().filter(|(home, _)| called_back.contains(home.array.as_str())));
            }
            let offsets =
                Layout::new(&table, calls, kernel).arrays.into_iter().map(|placed| (placed.name, placed.offset));
            let guest = guests.iter().find(|guest| guest.kernel == kernel);
            let slab = guest.map(|guest| (guest.pool, trace.within(&before.functions[kernel], guest.window)));
            let lockstep = lockstep::check(before, &trace);
            let order = Order::new(&trace, lockstep.is_ok());
            if let Err(fault) = check_kernel(&trace, &order, &arrays, slab, &offsets.collect(), &pool_alignments) {
                let cause =
                    lockstep.err().map(|cause| format!("; no barrier counts, since {cause}")).unwrap_or_default();
                return Err(Error::refused(format!("in {}, {fault}{cause}", Named(&calls.nodes[kernel].name))));
            }
        }
    }
    match unseen.first() {
        Some((home, _)) => Err(Error::refused(format!("a function that is not followed uses `{}`", home.array))),
        None => Ok(()),
    }
}

/// `slab` is the pool that the kernel's slab lies in, with the steps before which it may be accessed.
fn check_kernel<'a>(
    trace: &Trace<'a>,
    order: &Order,
    arrays: &[Moved<'a>],
    slab: Option<(&str, BTreeSet<usize>)>,
    old_offsets: &FxHashMap<String, u64>,
    pool_alignments: &FxHashMap<&str, u64>,
) -> Result<(), Error> {
    let mut uses = Vec::new();
    for (home, bytes) in arrays {
        let (accesses, compared) = trace.follow(&home.array)?;
        let old =
            old_offsets.get(&home.array).copied().unwrap_or(0) | accesses.alignment.max(1) | bytes.next_power_of_two();
        let new = home.offset | pool_alignments.get(home.pool.as_str()).copied().unwrap_or(1);
        if new.trailing_zeros() < old.trailing_zeros() {
            return Err(Error::refused(format!(
                "`{}` is less aligned than it was, and an instruction may rely on that",
                home.array
            )));
        }
        uses.push((order.use_of(&accesses), compared));
    }

    if let Some((pool, steps)) = slab {
        let slab = order.use_of(&ArrayAccesses { reads: steps.clone(), writes: steps, alignment: 1 });
        for ((home, _), (array, _)) in arrays.iter().zip(&uses) {
            if home.pool == pool && !slab.is_clear_of(array) {
                return Err(Error::refused(format!(
                    "the slab and `{}` overlap, and may be needed at once",
                    home.array
                )));
            }
        }
    }
    for (one, other) in overlapping(arrays) {
        let names = || format!("`{}` and `{}`", arrays[one].0.array, arrays[other].0.array);
        if !uses[one].1.is_disjoint(&uses[other].1) {
            return Err(Error::refused(format!("the addresses of {} are compared", names())));
        }
        if !uses[one].0.is_clear_of(&uses[other].0) {
            return Err(Error::refused(format!("{} overlap, and may be needed at once", names())));
        }
    }
    Ok(())
}

/// Returns the pairs of arrays that have a byte in common, by their indices.
fn overlapping<'a>(arrays: &'a [Moved<'_>]) -> impl Iterator<Item = (usize, usize)> + 'a {
    let pairs = (0..arrays.len()).flat_map(|one| (0..one).map(move |other| (other, one)));
    pairs.filter(|&(one, other)| {
        let ((one, one_bytes), (other, other_bytes)) = (arrays[one], arrays[other]);
        one.offset < other.offset + other_bytes && other.offset < one.offset + one_bytes && one.pool == other.pool
    })
}
