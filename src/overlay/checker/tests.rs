//! Each test plants a fault in a layout or in its code, and the checker must name it.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Guest, Home, check};
use crate::Error;
use crate::analysis::CallGraph;
use crate::code::ptx::{Remarks, decode_module};
use crate::code::{Code, Window};
use crate::overlay::Module;
use crate::ptx;
use crate::symbols::ModuleInfo;

const USE_A: &str = "st.shared.u32 [A+4], %r0; ld.shared.u32 %r1, [A];";
const USE_B: &str = "st.shared.u32 [B], %r0; ld.shared.u32 %r1, [B];";
const COPY: &str = "cp.async.ca.shared.global [A], [%rd0], 4;";

struct Decoded(Vec<Arc<Code>>, Vec<Remarks>, CallGraph, ModuleInfo, FxHashSet<String>);

impl Decoded {
    fn new(arrays: &str, callees: &str, body: &str) -> Self {
        let registers = ".reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p; mov.u32 %r0, 1; mov.u64 %rd0, 0; setp.eq.u32 %p, %r0, 1;";
        let text = format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n{arrays}\n{callees}\n.entry k() {{ {registers} {body} ret; }}"
        );
        let module = ptx::Module::parse("test", text.as_bytes()).unwrap();
        let info = ModuleInfo::of_ptx(&module).unwrap();
        let (functions, remarks) = decode_module(&module).unwrap();
        let calls = CallGraph::new(&functions, &info);
        Self(functions, remarks, calls, info, FxHashSet::default())
    }

    fn module(&self) -> Module<'_> {
        Module { functions: &self.0, remarks: &self.1, calls: &self.2, info: &self.3, mentioned: &self.4 }
    }
}

/// Checks the claim that `A` lies at 0 and `B` at `claimed`, in code where `B` has become `written`.
fn verdict_on(callees: &str, body: &str, claimed: u64, written: &str) -> Result<(), Error> {
    verdict_with(callees, body, claimed, written, &[])
}

fn verdict_with(callees: &str, body: &str, claimed: u64, written: &str, guests: &[Guest<'_>]) -> Result<(), Error> {
    let moved = |text: &str| text.replace('A', "pool").replace('B', written);
    let before = Decoded::new(".shared .align 4 .b8 A[16]; .shared .align 8 .b8 B[8];", callees, body);
    let after = Decoded::new(".shared .align 8 .b8 pool[16];", &moved(callees), &moved(body));
    let homes =
        [("A", 0), ("B", claimed)].map(|(array, offset)| Home { array: array.into(), pool: "pool".into(), offset });
    check(before.module(), after.module(), &homes, guests)
}

fn verdict(body: &str) -> Result<(), Error> {
    verdict_on("", body, 8, "pool+8")
}

#[track_caller]
fn assert_rejected(verdict: Result<(), Error>, reason: &str) {
    let fault = verdict.expect_err(reason).to_string();
    assert!(fault.contains(reason), "{fault}");
}

#[test]
fn a_barrier_of_the_whole_block_separates() {
    for between in ["bar.sync 0;", "barrier.sync 1;", "bar.red.or.pred %p, 0, %p;", "@%p ret; bar.sync 0;"] {
        verdict(&format!("{USE_A} {between} {USE_B}")).unwrap();
    }
    verdict(&format!("L: {USE_A} bar.sync 0; @%p bra L; bar.sync 0; {USE_B}")).unwrap();
    verdict(&format!("{COPY} cp.async.commit_group; cp.async.wait_group 0; bar.sync 0; {USE_B}")).unwrap();
}

#[test]
fn nothing_less_does() {
    for between in [
        "",
        "bar.sync 0, 64;",
        "bar.arrive 0, 64;",
        "bar.warp.sync -1;",
        "@%p bar.sync 0;",
        "membar.cta;",
        "@%p bra L; bar.sync 0; L:",
    ] {
        assert_rejected(verdict(&format!("{USE_A} {between} {USE_B}")), "needed at once");
    }
}

/// Checks the claim that `A` and `B` may overlap where `%q` chooses which is used, each between barriers of its own.
fn verdict_on_roles(start: &str) -> Result<(), Error> {
    let callees = ".func (.param .b32 r) is_set(.param .b32 v) { .reg .b32 %r; .reg .pred %p; ld.param.b32 %r, [v];
        setp.eq.u32 %p, %r, 0; @%p bra L; st.param.b32 [r], 1; ret; L: st.param.b32 [r], 0; ret; }
        .func waits() { bar.sync 0; ret; }
        .func waits_if(.param .b32 v) { .reg .b32 %r; .reg .pred %p; ld.param.b32 %r, [v];
        setp.eq.u32 %p, %r, 0; @%p ret; bar.sync 0; ret; }";
    let body = format!(
        ".reg .pred %q; mov.u32 %r3, 0; {start} setp.eq.u32 %q, %r3, 0;
        @%q bra OTHER; bar.sync 0; {USE_A} bar.sync 0; ret; OTHER: bar.sync 0; {USE_B} bar.sync 0;"
    );
    verdict_on(callees, &body, 8, "pool+8")
}

#[test]
fn a_branch_between_barriers_must_be_the_same_for_the_whole_block() {
    for way in [
        "mov.u32 %r3, %r2;",
        "@%p mov.u32 %r3, 1;",
        "@%p bra L; mov.u32 %r3, 1; L:",
        "L: add.u32 %r3, %r3, 1; sub.u32 %r2, %r2, 1; setp.gt.s32 %p, %r2, 0; @%p bra L;",
        "T: .branchtargets L, M; brx.idx %r2, T; L: mov.u32 %r3, 1; M:",
        "cvt.u64.u32 %rd1, %r2; ld.global.u32 %r3, [%rd1];",
        "{ .param .b32 a; .param .b32 r; st.param.b32 [a], %r2; call (r), is_set, (a); ld.param.b32 %r3, [r]; }",
        "@%p call waits;",
        "{ .param .b32 a; st.param.b32 [a], %r2; call waits_if, (a); }",
        "@%p bar.sync 0;",
        "bar.sync %r2, 64;",
        "@%p bra L; bar.sync 0, 64; exit; L:",
        "setp.eq.u32 %q, %r0, 0; @%p bra L; @%q bra M; bra N; L: @%q bra N; M: bar.sync 0; N:",
    ] {
        let from =
            |register: &str| verdict_on_roles(&format!("mov.u32 %r2, {register}; setp.eq.u32 %p, %r2, 0; {way}"));
        from("%ctaid.x").expect(way);
        assert_rejected(from("%tid.x"), "threads may part");
    }
    for way in [
        "atom.global.add.u32 %r3, [%rd0], 1;",
        "ld.volatile.global.u32 %r3, [%rd0];",
        "atom.global.add.u32 %r2, [%rd0], 1; ld.global.u32 %r3, [%rd0+4];",
        "shfl.sync.up.b32 %r3, %r0, 1, 0, -1;",
        "bar.red.popc.u32 %r3, 1, 64, %p;",
        "tomorrow.b32 %r3;",
        "{ .param .b32 a; .param .b32 r; call (r), is_set, (a); ld.param.b32 %r3, [r]; }",
        "{ .param .b32 a; .param .b32 r; st.param.b32 [a], 1; call (r), is_set, (a); ld.param.b32 %r3, [a]; }",
    ] {
        assert_rejected(verdict_on_roles(way), "threads may part");
    }
    assert_rejected(verdict_on_roles("call elsewhere;"), "may wait at a barrier");
    for harmless in ["@%p exit;", "@%p bra L; mov.u32 %r1, 1; bar.sync 1, 64; L:", "bar.red.popc.u32 %r3, 0, %p;"] {
        verdict_on_roles(&format!("setp.eq.u32 %p, %laneid, 0; {harmless}")).expect(harmless);
    }
}

#[test]
fn an_array_that_holds_data_is_in_use() {
    for body in [
        format!("{USE_A} bar.sync 0; {USE_B} bar.sync 0; {USE_A}"),
        format!("L: {USE_A} bar.sync 0; {USE_B} bar.sync 0; @%p bra L;"),
        // One thread writes and ends, and another reads later.
        format!("@%p bra L; st.shared.u32 [A], 1; ret; L: bar.sync 0; {USE_B} bar.sync 0; ld.shared.u32 %r1, [A];"),
        format!("{COPY} bar.sync 0; {USE_B} cp.async.wait_all;"),
        format!("{COPY} cp.async.wait_group 0; bar.sync 0; {USE_B} cp.async.wait_all;"),
        format!("{COPY} cp.async.commit_group; cp.async.wait_group 1; bar.sync 0; {USE_B} cp.async.wait_all;"),
        format!(
            "mov.u32 %r2, A; mov.u32 %r3, B; selp.b32 %r2, %r2, %r3, %p; bar.sync 0; st.shared.u32 [%r2], 1; bar.sync 0; {USE_B}"
        ),
    ] {
        assert_rejected(verdict(&body), "needed at once");
    }
    assert_rejected(verdict(&format!("{USE_B} bar.sync 0; {COPY}")), "outlast");
}

#[test]
fn an_address_must_stay_in_sight() {
    for lost in [
        "st.global.u32 [%rd0], %r2;",
        "st.shared.u32 [%r2], %r2;",
        "mbarrier.init.shared.b64 [%r2], 1;",
        "mapa.shared::cluster.u32 %r3, %r2, 1;",
        "tomorrow.b32 %r2;",
        "{ .param .b32 a; st.param.b32 [a], %r2; call elsewhere, (a); }",
    ] {
        assert_rejected(verdict(&format!("mov.u32 %r2, A; {lost} bar.sync 0; {USE_B}")), "out of sight");
    }
    assert_rejected(verdict("mov.u32 %r2, A; mov.u32 %r3, B; setp.eq.u32 %p, %r2, %r3;"), "compared");
}

#[test]
fn callees_are_followed_or_refused() {
    let callee = |linkage: &str, more: &str| {
        format!(
            "{linkage} .func f(.param .b32 p) {{ .reg .b32 %r<2>; ld.param.b32 %r0, [p]; st.shared.u32 [%r0], 1; {more} ret; }}"
        )
    };
    let call = "mov.u32 %r2, A; { .param .b32 a; st.param.b32 [a], %r2; call f, (a); }";
    let check = |callee: &str, body: &str| verdict_on(callee, body, 0, "pool");
    check(&callee("", "bar.sync 0;"), &format!("{call} {USE_B}")).unwrap();
    assert_rejected(check(&callee("", ""), &format!("{call} {USE_B}")), "needed at once");
    assert_rejected(check(&callee(".weak", "bar.sync 0;"), &format!("{call} {USE_B}")), "out of sight");
    assert_rejected(
        check(&format!(".func g() {{ .reg .b32 %r<2>; {USE_A} call g; ret; }}"), "call g;"),
        "not followed",
    );
    assert_rejected(check(&callee(".visible", &format!("{USE_A} bar.sync 0; {USE_B}")), call), "another module");
    assert_rejected(
        check(&callee(".visible", "st.shared.u32 [A], 1;"), &format!("{call} call elsewhere; bar.sync 0; {USE_B}")),
        "not followed",
    );
    assert_rejected(check(&callee(".visible", "st.shared.u32 [A], 1;"), ""), "where they are claimed to lie");
}

#[test]
fn the_written_code_must_be_what_is_claimed() {
    let body = format!("{USE_A} bar.sync 0; {USE_B}");
    assert_rejected(verdict_on("", &body, 8, "pool"), "where they are claimed to lie");
    assert_rejected(verdict_on("", &body, 8, "B"), "where they are claimed to lie");
    assert_rejected(verdict_on("", &body, 4, "pool+4"), "aligned inside");
    assert_rejected(verdict_on("", &body, 16, "pool+16"), "aligned inside");
    assert_rejected(verdict("st.shared.v4.u32 [A], {%r0, %r0, %r0, %r0};"), "less aligned");
}

#[test]
fn a_slab_gets_only_the_time_when_its_hosts_are_dead() {
    let with_window = |body: &str, open: &str| {
        let window = Window([open.chars().map(|stretch| stretch == 'x').collect()].into_iter().collect());
        verdict_with("", body, 0, "pool", &[Guest { kernel: 0, pool: "pool", window: &window }])
    };
    let body = format!("bar.sync 0; {USE_A} bar.sync 0; bar.sync 0; {USE_B} bar.sync 0;");
    for open in ["x....", "..x..", "....x"] {
        with_window(&body, open).unwrap();
    }
    for open in [".x...", "..xx.", "x.x..", "..x.x"] {
        assert_rejected(with_window(&body, open), "the slab and");
    }
    assert_rejected(with_window(&format!("{USE_A} bar.sync 0; bar.sync 0; {USE_A}"), ".x."), "the slab and");
    assert_rejected(with_window(&format!("{USE_A} bar.sync 0, 64;"), ".x"), "the slab and");
}
