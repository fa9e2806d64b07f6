//! Kernels whose warps may wait at different barrier instructions, which the hardware pairs by their number.

use super::generate::{self, Chooser, THREADS, WAYS};
use super::run_block;
use crate::common::*;

const MAY_PART: &str = "its threads may go to different barriers";

fn saved_bytes(built: &Built, kernel: &str) -> u64 {
    built.kernel(kernel)["overlay"]["saved_bytes"].as_u64().unwrap()
}

#[test]
fn compiled_kernels_get_their_right_sizes_needs_ptxas() {
    for (kernel, kibibytes) in [("roles", 32), ("carried", 32), ("phases", 16)] {
        let ir = cuda_to_ir(&format!("tests/cases/overlay/{kernel}.cu"), "-O3");
        let ptx = pipe(REGROOM, "compile - -o -", &ir).ok();
        for (module, flags) in [(&ir, "--overlay"), (&ptx, "--overlay"), (&ptx, "--overlay --auto")] {
            let built = Built::new(module, flags);
            assert_eq!(built.fits(kernel, 255).figure("bytes smem"), 1024 * kibibytes, "{flags}: {}", built.log);
        }
    }
}

#[test]
fn arrays_stay_apart_however_a_warp_comes_by_its_role() {
    for way in &WAYS {
        let ptx = generate::roles_alone(way, Chooser::Warp);
        let built = Built::new(&ptx, "--overlay --ptxas none");
        assert_eq!(run_block(&built.ptx, "k0", THREADS, THREADS), run_block(&ptx, "k0", THREADS, THREADS));
        assert!(built.ptx == ptx && built.log.contains(MAY_PART), "{}: {}", way.text, built.log);
    }
}

#[test]
fn they_share_their_bytes_if_the_whole_block_has_one_role() {
    for way in WAYS.iter().filter(|way| way.is_followed) {
        let ptx = generate::roles_alone(way, Chooser::Block);
        let built = Built::new(&ptx, "--overlay --ptxas none");
        assert_eq!(run_block(&built.ptx, "k0", THREADS, THREADS), run_block(&ptx, "k0", THREADS, THREADS));
        assert!(saved_bytes(&built, "k0") >= 256, "{}: {}", way.text, built.log);
    }
}

const CALLEES: &str = "
.extern .func elsewhere();
.const .b32 setting;
.func waits_if(.param .b32 value) {
  .reg .b32 v; .reg .pred p; ld.param.b32 v, [value]; setp.eq.u32 p, v, 0; @p ret; bar.sync 0; ret;
}
.func waits() { bar.sync 0; ret; }
.weak .func replaceable() { ret; }
.func recursive() { .reg .pred p; setp.eq.u32 p, 1, 0; @p call recursive; ret; }
.func recursive_and_waits() { .reg .pred p; setp.eq.u32 p, 1, 0; @p call recursive_and_waits; bar.sync 0; ret; }
.func (.param .b32 result) changes_argument(.param .b32 value) {
  .reg .b32 v; .reg .b64 a;
  mov.u64 a, value; mov.u32 v, %tid.x; st.local.u32 [a], v; ld.param.b32 v, [value]; st.param.b32 [result], v; ret;
}";

/// Overlays a kernel in which `a` and `b` are used in turn, after `start` and after a branch on `x` between two barriers.
///
/// `t` is the thread's position, and `own` a predicate that is made from it.
fn overlaid_after(start: &str) -> Built {
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{CALLEES}
        .entry k(.param .u64 pointer) {{ .reg .b32 t, x, y; .reg .b64 g, h; .reg .pred own, p;
        .shared .align 4 .b8 a[256]; .shared .align 4 .b8 b[256]; .local .b32 mine;
        mov.u32 t, %tid.x; setp.lt.u32 own, t, 32; ld.param.u64 g, [pointer]; mov.u32 x, 0;
        {start}
        setp.eq.u32 p, x, 0; @p bra SKIP; bar.sync 0;
        SKIP: st.shared.u32 [a], t; bar.sync 0; ld.shared.u32 t, [a]; bar.sync 0;
        st.shared.u32 [b], t; bar.sync 0; ld.shared.u32 t, [b]; st.global.u32 [g], t; ret; }}"
    );
    Built::new(&ptx, "--overlay --ptxas none")
}

#[test]
fn whatever_may_differ_between_threads_keeps_the_arrays_apart() {
    for start in [
        "mov.u32 x, %warpid;",
        "mov.u32 x, %clock;",
        "mov.u32 x, %smid;",
        "cvt.u32.u16 x, %tid.y;",
        "activemask.b32 x;",
        "elect.sync x|p, -1;",
        "tomorrow.b32 x;",
        "add.cc.u32 y, t, -32; addc.u32 x, 0, 0;",
        "atom.global.add.u32 x, [g], 1;",
        "ld.volatile.global.u32 x, [g];",
        "ld.acquire.gpu.u32 x, [g];",
        "mad.wide.u32 h, t, 4, g; ld.global.nc.u32 x, [h];",
        "st.local.u32 [mine], t; cvta.local.u64 h, mine; ld.u32 x, [h];",
        // One warp may load before a store, and another may wait for that store.
        "L: atom.global.add.u32 y, [g+4], 0; setp.eq.u32 p, 1, 0; @p bra L; ld.global.u32 x, [g];",
        "bar.sync 1, 64; ld.global.u32 x, [g];",
        "bar.red.popc.u32 x, 1, 64, own;",
        ".reg .b32 unset; mov.u32 x, unset;",
        // Each of the two later branches is the same for all who come to it.
        "setp.eq.u32 p, x, 0; @own bra L; @p bra M; bra N; L: @p bra N; M: bar.sync 0; N:",
        "@own bar.sync 0;",
        "@own bra L; bar.sync 0, 64; exit; L:",
        "@own bra L; bar.arrive 0, 64; L:",
        "shr.u32 y, t, 5; bar.sync y, 64;",
        "@own call waits;",
        "call waits_if, (t);",
        "{ .param .b32 i; st.param.b32 [i], t; call waits_if, (i); }",
        "{ .param .b32 i; .param .b32 o; st.param.b32 [i], 0; call (o), changes_argument, (i); ld.param.b32 x, [o]; }",
    ] {
        let built = overlaid_after(start);
        assert!(saved_bytes(&built, "k") == 0 && built.log.contains(MAY_PART), "{start}: {}", built.log);
    }
    for callee in ["elsewhere", "replaceable", "recursive_and_waits"] {
        let built = overlaid_after(&format!("call {callee};"));
        assert!(saved_bytes(&built, "k") == 0 && built.log.contains("may wait at a barrier"), "{}", built.log);
    }
}

#[test]
fn what_is_the_same_for_the_whole_block_costs_no_saving() {
    for start in [
        "mov.u32 x, %ctaid.y; mov.u32 y, %ntid.x; div.u32 x, x, y;",
        "cvt.u32.u64 x, g;",
        "ld.global.u32 x, [g];",
        "ld.u32 x, [g];",
        "bar.warp.sync -1; ld.const.u32 x, [setting];",
        "bar.warp.sync -1; ld.global.nc.u32 x, [g];",
        "@own atom.global.add.u32 y, [g], 1; bar.sync 0; ld.global.u32 x, [g];",
        "bar.red.popc.u32 x, 0, own;",
        "@own exit;",
        "@own bra L; st.global.u32 [g], t; ret; L: mov.u32 x, %ctaid.x;",
        // A loop of the block's, around a branch and a loop of the thread's.
        "L: @own bra M; mov.u32 y, t; N: shr.u32 y, y, 1; setp.ne.u32 own, y, 0; @own bra N;
         M: bar.sync 0; add.u32 x, x, 1; setp.lt.u32 p, x, 9; @p bra L;",
        "@own bra L; bar.sync 1, 64; L:",
        "setp.eq.u32 p, x, 0; @p bar.sync 0;",
        "setp.eq.u32 p, x, 0; @p call waits;",
        "@own call recursive;",
    ] {
        let built = overlaid_after(start);
        assert_eq!(saved_bytes(&built, "k"), 256, "{start}: {}", built.log);
    }
}
