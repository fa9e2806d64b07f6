//! These tests hold the interpreter to results worked out from the PTX manual, and to each of its reasons to fail.
//! `execution::from_source` compares it with the same source run on the host.

use anyhow::Result;

use super::grid::{Argument, Launch};

const FUNCTIONS: &str = "
.const .u32 primes[4] = {2, 3, 5, 7};
.extern .shared .align 4 .b8 dynamic[];
.func (.reg .b32 twice) doubled(.reg .b32 n) { add.u32 twice, n, n; ret; }
.func (.param .b32 result) factorial(.param .b32 argument) {
  .reg .b32 n, m; .reg .pred small;
  ld.param.b32 n, [argument]; setp.le.u32 small, n, 1; @small bra DONE;
  { .param .b32 a; .param .b32 r; sub.u32 m, n, 1; st.param.b32 [a], m; call (r), factorial, (a); ld.param.b32 m, [r]; }
  mul.lo.u32 n, n, m;
  DONE: st.param.b32 [result], n; ret;
}
.global .u64 pointer = doubled;";

/// Runs `body` in a block of 8 by 8 threads, and returns what each left in `x`. It finds its number in `t`.
fn results_with(attributes: &str, body: &str) -> Result<Vec<u32>> {
    let ptx = format!(
        "{FUNCTIONS} .entry k(.param .u64 buffer) {attributes} {{
        .reg .b32 t, x, y, z, %r<4>; .reg .b64 out, d, e; .reg .b16 h; .reg .pred p, q; .shared .b32 tile[64];
        mov.u32 t, %tid.y; mov.u32 %r0, %tid.x; mad.lo.u32 t, t, 8, %r0;
        ld.param.u64 out, [buffer]; mad.wide.u32 out, t, 4, out;
        {body}
        st.global.b32 [out], x; }}"
    );
    let (arguments, buffers) = (vec![Argument::Buffer(0)], vec![vec![0; 256]]);
    let launch = Launch { kernel: "k".into(), grid: [1; 3], block: [8, 8, 1], dynamic_shared: 8, arguments, buffers };
    let outcome = super::run(&ptx, &launch)?;
    Ok(outcome.buffers[0].as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect())
}

#[track_caller]
fn assert_gives(body: &str, expected: impl Fn(u32) -> u32) {
    let results = results_with("", body).unwrap_or_else(|error| panic!("{body}: {error:#}"));
    assert_eq!(results, (0..64).map(expected).collect::<Vec<_>>(), "{body}");
}

#[test]
fn instructions_compute_what_the_manual_says() {
    let cases = [
        ("add.cc.u32 y, -1, 2; addc.cc.u32 y, -1, 0; addc.u32 x, 5, 0;", 6),
        ("sub.cc.u32 y, 1, 2; subc.cc.u32 y, 1, 0; subc.u32 x, 5, y;", 5),
        ("sub.cc.u32 y, 1, 2; subc.u32 x, 5, 0;", 4),
        ("mad.lo.cc.u32 y, -1, -1, -1; madc.hi.u32 x, -1, -1, 0;", u32::MAX),
        ("mul.hi.s32 x, -2, 3;", u32::MAX),
        ("shr.s32 x, -8, 40;", u32::MAX),
        ("shl.b32 x, 1, 32;", 0),
        ("bfe.s32 x, 0xf00, 8, 4;", u32::MAX),
        ("bfi.b32 x, 0xabc, 0x11111111, 4, 8;", 0x11111bc1),
        ("prmt.b32 x, 0x44332211, 0x88776655, 0xf40;", 0x11ff5511),
        ("shf.r.clamp.b32 x, 1, 2, 99;", 2),
        ("clz.b32 y, 0xff; brev.b32 x, y;", 0x18000000),
        ("cvt.rzi.s32.f32 x, 0f7f800000;", i32::MAX as u32),
        ("cvt.rni.u32.f64 x, 2.5;", 2),
        ("mov.b16 h, 0x80; cvt.s32.s8 x, h;", -128i32 as u32),
        ("setp.ltu.f32 p, 0f7fc00000, 0f00000000; selp.b32 x, 1, 2, p;", 1),
        ("setp.eq.u32 q, 0, 1; setp.lt.or.s32 p|q, -1, 0, q; selp.b32 x, 1, 2, p; @q mov.b32 x, 3;", 1),
        ("mov.b64 d, {1, 2}; mov.b64 {_, x}, d;", 2),
        (".reg .b128 w; mov.b64 d, 7; mov.b64 e, 9; mov.b128 w, {d, e}; mov.b128 {e, d}, w; cvt.u32.u64 x, d;", 9),
        (".reg .v2 .b32 v; mov.v2.b32 v, {1, 2}; mov.v2.b32 v, {v.y, v.x}; sub.u32 x, v.r, v.g;", 1),
        ("mov.u64 d, primes; cvta.const.u64 d, d; ld.u32 x, [d+12];", 7),
        ("mov.b32 y, 4; call (x), doubled, (y);", 8),
        ("ld.global.u64 d, [pointer]; P: .callprototype (.reg .b32 _) _ (.reg .b32 _); call (x), d, (3), P;", 6),
        ("{ .param .b32 a; .param .b32 r; st.param.b32 [a], 5; call (r), factorial, (a); ld.param.b32 x, [r]; }", 120),
        ("mov.b32 y, 1; T: .branchtargets A, B; mov.b32 x, 1; brx.idx y, T; A: mov.b32 x, 2; B:", 1),
        ("st.global.b32 [out], 3; atom.global.add.u32 y, [out], 4; ld.global.b32 x, [out]; mul.lo.u32 x, x, y;", 21),
    ];
    for (body, expected) in cases {
        assert_gives(body, |_| expected);
    }
}

/// Each of these was read off the machine code that ptxas makes of it.
#[test]
fn names_are_resolved_as_ptxas_resolves_them() {
    let cases = [
        ("mov.b32 y, 1; { mov.b32 x, y; .reg .b32 y; mov.b32 y, 2; } add.u32 x, x, y;", 2),
        (
            "mov.b32 %r1, 1; mov.b32 %r3, 3; { .reg .b32 %r<2>; mov.b32 %r1, 10; mov.b32 %r3, 30; } add.u32 x, %r1, %r3;",
            31,
        ),
        ("mov.b32 %r1, 1; mov.b32 %r01, 2; mov.b32 x, %r1;", 2),
        ("L: mov.b32 x, 1; { bra L; mov.b32 x, 2; L: add.u32 x, x, 4; }", 5),
    ];
    for (body, expected) in cases {
        assert_gives(body, |_| expected);
    }
}

const OWN_ELEMENT: &str = "mov.u32 y, tile; mad.lo.u32 y, t, 4, y; st.shared.b32 [y], t;";
const OPPOSITE_ELEMENT: &str = "mov.u32 y, tile; xor.b32 z, t, 63; mad.lo.u32 y, z, 4, y; ld.shared.b32 x, [y];";

#[test]
fn threads_meet_at_barriers_shuffles_and_votes() {
    assert_gives(&format!("{OWN_ELEMENT} bar.sync 0; {OPPOSITE_ELEMENT}"), |t| 63 - t);
    assert_gives("shfl.sync.bfly.b32 x, t, 5, 31, -1;", |t| t ^ 5);
    assert_gives("shfl.sync.idx.b32 x, t, 1, 0x181f, -1;", |t| t / 8 * 8 + 1);
    assert_gives("shfl.sync.down.b32 x, t, 2, 31, -1;", |t| if t % 32 < 30 { t + 2 } else { t });
    assert_gives("shfl.sync.up.b32 x|p, t, 2, 0, -1; @!p mov.b32 x, 99;", |t| if t % 32 < 2 { 99 } else { t - 2 });
    assert_gives("setp.lt.u32 p, t, 35; vote.sync.ballot.b32 x, p, -1;", |t| if t < 32 { u32::MAX } else { 7 });
    assert_gives("setp.lt.u32 p, t, 35; vote.sync.all.pred q, p, -1; selp.b32 x, 1, 0, q;", |t| (t < 32).into());
    assert_gives("setp.lt.u32 p, t, 32; @p exit; bar.sync 0; mov.b32 x, 1;", |t| (t >= 32).into());
}

#[test]
fn poison_does_no_harm_until_it_is_used() {
    assert_gives("add.u32 y, z, 1; setp.eq.u32 p, 0, 0; selp.b32 x, 1, y, p;", |_| 1);
    assert_gives("mov.b64 d, {t, z}; cvt.u32.u64 x, d;", |t| t);
    assert_gives("mov.b32 y, {h, 3}; shr.u32 x, y, 16;", |_| 3);
    assert_gives(".local .b32 cell; st.local.b32 [cell], z; ld.local.b32 y, [cell]; and.b32 x, y, 0;", |_| 0);
}

#[test]
fn each_fault_is_named() {
    let unsynchronised = format!("{OWN_ELEMENT} {OPPOSITE_ELEMENT} mov.b32 x, 0;");
    let cases = [
        ("add.u32 x, y, 1;", "a value stored to global memory is poison"),
        ("setp.eq.u32 p, t, 9; @!p mov.b32 x, 1;", "thread 9: a value stored to global memory is poison"),
        ("ld.shared.b32 x, [tile];", "poison"),
        (".local .b32 cell; st.local.b32 [cell], z; ld.local.b32 x, [cell];", "poison"),
        ("addc.u32 x, 1, 1;", "poison"),
        ("add.cc.u32 y, 1, 1; call (y), doubled, (y); addc.u32 x, 1, 1;", "poison"),
        ("@p bra L; L:", "a guard is poison"),
        ("ld.global.b32 x, [d];", "an address is poison"),
        ("ld.global.b32 x, [out+4];", "thread 63: 4 bytes at 256 are out of bounds"),
        ("ld.shared.b32 x, [tile+-4];", "out of bounds of `tile`"),
        ("ld.shared.b32 x, [dynamic+8];", "out of bounds of `dynamic shared memory`"),
        ("ld.shared.b32 x, [0];", "out of bounds"),
        ("ld.shared.b64 d, [tile];", "misaligned"),
        ("ld.global.b32 x, [tile];", "accessed as Global"),
        ("st.shared.b32 [tile], t; mov.b32 x, 0;", "a race"),
        (&unsynchronised, "a race"),
        (
            "mov.b32 x, 0; ld.shared.b32 y, [tile]; bar.warp.sync -1; setp.eq.u32 p, t, 63; @p st.shared.b32 [tile], t;",
            "a race",
        ),
        (
            "mov.b32 x, 0; setp.eq.u32 p, t, 0; @p st.shared.b32 [tile], 0; bar.sync 0; ld.shared.b32 y, [tile]; red.shared.add.u32 [tile], 1;",
            "a race",
        ),
        (
            "setp.eq.u32 p, t, 0; @p cp.async.ca.shared.global [tile], [out], 4; bar.sync 0; ld.shared.b32 x, [tile];",
            "a copy",
        ),
        ("setp.lt.u32 p, t, 32; @p bar.sync 0; @!p bar.sync 1;", "a deadlock"),
        ("setp.eq.u32 p, t, 0; @!p exit; L: bra L;", "does not end"),
        ("trap;", "trapped"),
        ("szext.wrap.s32 x, 1, 1;", "line 16, `szext.wrap.s32`"),
        ("add.sat.s32 x, 1, 1;", "unknown instruction"),
        ("add.f16 h, h, h;", "unknown instruction"),
        ("bar.arrive 0, 32;", "unknown instruction"),
        ("{ .reg .b32 inner; } mov.b32 x, inner;", "`inner` is not declared"),
        (".reg .b32 x;", "`x` is declared twice"),
    ];
    for (body, expected) in cases {
        let message = format!("{:#}", results_with("", body).expect_err(body));
        assert!(message.contains(expected), "{body}: {message}");
    }
}

#[test]
fn a_launch_obeys_the_kernels_bounds() {
    for (attribute, launches) in
        [(".maxntid 64", true), (".maxntid 63", false), (".reqntid 8, 8", true), (".reqntid 64", false)]
    {
        assert_eq!(results_with(attribute, "mov.b32 x, 0;").is_ok(), launches, "{attribute}");
    }
}
