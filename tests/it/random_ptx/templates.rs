//! The statements that random kernels are made of. Each is right whatever the values of its operands.
//!
//! A placeholder is `#`, a role, and a type: `p`, `16`, `32`, `64`, `q`, `f` or `d`.
//!
//! | Role | Stands for |
//! |---|---|
//! | `r` | A register that has a value |
//! | `i` | The same, or a literal |
//! | `w` | A variable, and another one each time |
//! | `m` | A variable, and the same one each time |
//! | `n` | A new register, which later statements may read |
//! | `a`, `b`, `c` | A new register that is the template's own |
//!
//! `#L0` is a label, `#?` is a guard or nothing, `#k` is an odd number, and `#8` is a multiple of 8 below 64.
//! `#plain` is an instruction of [`PLAIN`]. `#some` is statements that only some threads may reach, and `#all` is
//! statements that the same threads reach as the template. `#scope` is such statements in a scope that hides registers.
//!
//! `%in` and `%out` point to 64 bytes of the thread's own, and `%own` to its element of `tile`. `%turns` is uniform.

/// These name no symbol, and leave the carry alone.
pub const PLAIN: &[&str] = &[
    "#? add.s32 #m32, #m32, #i32;",
    "#? xor.b32 #m32, #m32, #r32;",
    "#? mad.lo.s32 #m32, #r32, #i32, #m32;",
    "#? sub.s32 #w32, #r32, #r32;",
    "#? mov.b32 #w32, #i32;",
    "#? shf.l.wrap.b32 #m32, #m32, #m32, #r32;",
    "#? prmt.b32 #m32, #m32, #r32, 0x6240;",
    "#? bfi.b32 #m32, #r32, #m32, 5, 11;",
    "#? selp.b32 #m32, #m32, #i32, #rp;",
    "#? add.s64 #m64, #m64, #i64;",
    "#? xor.b64 #w64, #r64, #r64;",
    "#? mov.u64 #w64, #i64;",
    "#? mad.wide.u32 #m64, #r32, #i32, #m64;",
    "#? add.s16 #m16, #m16, #i16;",
    "#? mov.b16 #w16, #i16;",
    "#? cvt.u16.u32 #w16, #r32;",
    "#? cvt.s32.s16 #w32, #r16;",
    "#? cvt.u32.u64 #w32, #r64;",
    "#? cvt.rn.f32.s16 #wf, #r16;",
    "#? fma.rn.f32 #mf, #mf, 0f3F000000, #rf;",
    "#? add.rn.f64 #md, #md, #rd;",
    "#? cvt.f64.f32 #wd, #rf;",
    "#? mov.b32 #w32, #rf;",
    "#? setp.lt.s32 #wp, #r32, #i32;",
    "#? setp.hi.u64 #wp|#wp, #r64, #r64;",
    "#? setp.gt.xor.s16 #mp, #r16, #r16, !#mp;",
    "#? xor.pred #mp, #mp, #rp;",
    "@#mp setp.lt.u32 #mp, #r32, #r32;",
    "add.s32 #n32, #r32, #i32;",
    "shl.b32 #n32, #r32, 2;",
    "mov.u32 #n32, #r32;",
    "mul.wide.u32 #n64, #r32, 12;",
    "add.s64 #n64, #r64, #i64;",
    "selp.b16 #n16, #r16, #i16, #rp;",
    "setp.lt.s32 #np, #r32, #r32;",
];

/// Each of these gives a register of the type its first value. `$` is the register.
pub const FIRST_VALUES: &[(&str, &[&str])] = &[
    ("p", &["ld.global.s16 #a16, [%in+#8]; setp.lt.s16 $, #a16, 0;"]),
    ("16", &["ld.global.u16 $, [%in+#8];", "ld.global.nc.u8 $, [%in+#8];", "mov.b16 $, 77;"]),
    (
        "32",
        &[
            "ld.global.u32 $, [%in+#8];",
            "ld.global.nc.u32 #a32, [%in+#8]; mul.lo.u32 $, #a32, #k;",
            "ld.global.u32 #a32, [%in+#8]; xor.b32 $, #a32, #k;",
            "mov.u32 #a32, %tid.x; add.s32 $, #a32, #k;",
            "mov.u32 $, %ctaid.x;",
            "mov.b32 $, #k;",
            "ld.const.u32 $, [table+4];",
        ],
    ),
    ("64", &["ld.global.u64 #a64, [%in+#8]; mul.lo.u64 $, #a64, #k;", "cvt.u64.u32 $, %turns;", "mov.u64 $, #k;"]),
    ("q", &["ld.global.v2.u64 {#a64, #b64}, [%in+16]; mov.b128 $, {#b64, #a64};"]),
    ("f", &["ld.global.s16 #a16, [%in+#8]; cvt.rn.f32.s16 $, #a16;", "mov.f32 $, 0f3FC00000;"]),
    ("d", &["ld.global.s32 #a32, [%in+#8]; cvt.rn.f64.s32 $, #a32;"]),
];

/// A kernel draws on some of these groups, so that a construct which regroom refuses does not hide all the others.
pub const GROUPS: &[&[&str]] = &[
    BRANCHES,
    LOOPS,
    JUMP_TABLES,
    SCOPES,
    VECTORS,
    VECTOR_REGISTERS,
    CARRIES,
    PARTLY_WRITTEN,
    MEMORY,
    LOCAL_ARRAYS,
    OPEN_ROUNDING,
    LINES,
];

const BRANCHES: &[&str] = &[
    "@#rp bra #L0; #some #L0:",
    "@!#rp bra #L0; #some bra.uni #L1; #L0: #some #L1:",
    "@#rp bra #L0; @#rp bra #L1; #some #L0: #some #L1:",
    "@#rp bra #L0; bra.uni #L1; #L0: #L2: #some #L1:",
    "@#rp bra #L0; #L0:",
    "bra.uni #L0; #some #L0:",
    "bra.uni #L1; #L0: #all bra.uni #L2; #L1: #all bra.uni #L0; #L2:",
];

const LOOPS: &[&str] = &[
    "and.b32 #a32, #r32, 3; #L0: #some sub.s32 #a32, #a32, 1; setp.gt.s32 #ap, #a32, 0; @#ap bra #L0;",
    "mov.u32 #a32, 0; #L0: .pragma \"nounroll\"; #all add.u32 #a32, #a32, 1; setp.lt.u32 #ap, #a32, %turns; @#ap bra #L0;",
    "and.b16 #a16, #r16, 3; #L0: setp.eq.s16 #ap, #a16, 0; @#ap bra #L1; sub.s16 #a16, #a16, 1; \
     #some @#rp bra #L0; #plain @#rp bra #L1; #some bra.uni #L0; #L1:",
    // This loop has two entries.
    "mov.u32 #a32, 2; @#rp bra #L1; #L0: #some #L1: #some sub.s32 #a32, #a32, 1; setp.gt.s32 #ap, #a32, 0; @#ap bra #L0;",
    // The copy keeps the value of the turn before.
    "mov.u32 #a32, 0; #L0: mov.u32 #b32, #m32; add.s32 #m32, #m32, 7; #all add.u32 #a32, #a32, 1; \
     setp.lt.u32 #ap, #a32, %turns; @#ap bra #L0; #plain xor.b32 #w32, #b32, #r32;",
];

const JUMP_TABLES: &[&str] =
    &["rem.u32 #a32, #r32, 3; table#L4: .branchtargets #L0, #L1, #L2; brx.idx #a32, table#L4; \
     #L0: #some bra.uni #L3; #L1: #some #L2: #plain #L3:"];

const SCOPES: &[&str] = &[
    "#scope",
    "#scope #scope",
    "{ .reg .pred p; setp.ne.b32 p, #r32, 0; @p add.s32 #m32, #m32, #r32; }",
    "{.reg .b16 lo, hi; mov.b32 {lo,hi}, #r32; add.s16 #w16, lo, hi;}",
    "{ .reg.b32 left; .reg.pred p; and.b32 left, #r32, 1; AGAIN: #plain sub.s32 left, left, 1; setp.ge.s32 p, left, 0; \
     @p bra AGAIN; }",
    "{ .reg .pred p; setp.lt.s32 p, #r32, 0; @p bra #L0; } #some #L0:",
    // Inline assembly without braces declares its registers among the instructions.
    ".reg .b32 late#L0; mov.b32 late#L0, #r32; #all add.s32 #m32, #m32, late#L0;",
    // These are the names that regroom would like to use.
    "{ .reg .b32 %spill<2>; mov.b32 %spill1, #r32; #plain #plain add.s32 #m32, #m32, %spill1; }",
    // A register hides a variable of the module, in a place where that variable's address is needed.
    "mov.u64 #a64, table; #plain { .reg .b64 table; mov.b64 table, #r64; #plain ld.const.u32 #w32, [#a64+8]; \
     add.s64 #m64, #m64, table; }",
    // The address of an inner variable outlives its name.
    "{ .local .align 4 .b8 cell[4]; mov.u64 #a64, cell; st.local.u32 [#a64], #r32; #plain #plain \
     { .local .align 4 .b8 cell[4]; st.local.u32 [cell], #r32; ld.local.u32 #w32, [#a64]; } }",
];

const VECTORS: &[&str] = &[
    "#? ld.global.v4.u32 {#w32, #w32, #w32, #w32}, [%in+16];",
    "ld.global.nc.v2.u64 {#n64, #w64}, [%in+32];",
    "#? ld.global.v2.u16 {#w16, _}, [%in+#8];",
    "#? st.global.v4.u32 [%out+16], {#r32, #r32, #m32, #m32};",
    "#? mov.b64 #w64, {#r32, #r32};",
    "#? mov.b64 {#w32, #w32}, #r64;",
    "mov.b64 {_, #n32}, #r64;",
    "#? mov.b32 {#w16, #w16}, #r32;",
    "#? mov.b128 #wq, {#r64, #r64};",
    "#? mov.b128 {#w64, #w64}, #rq;",
    "mov.b64 #n64, {#r16, #r16, #r16, #r16};",
    "{ .reg .b128 wide; mov.b128 wide, {#r64, #r64}; #plain #plain mov.b128 {#w64, #w64}, wide; }",
];

const VECTOR_REGISTERS: &[&str] =
    &["{ .reg .v2 .b32 pair; ld.global.v2.b32 pair, [%in+#8]; #plain mov.b32 pair.y, #r32; #plain #plain \
     st.global.v2.b32 [%out+#8], pair; mov.b32 #w32, pair.x; }"];

const CARRIES: &[&str] = &[
    "add.cc.u32 #m32, #m32, #r32; addc.cc.u32 #w32, #r32, #r32; addc.u32 #w32, #r32, 0;",
    "sub.cc.u64 #m64, #m64, #r64; #plain subc.u64 #w64, #r64, #i64;",
    "mad.lo.cc.u32 #n32, #r32, #r32, #r32; #plain madc.hi.cc.u32 #w32, #r32, #r32, #r32; #plain addc.u32 #w32, 0, 0;",
    // Only the carry of the first sum is used, and a second chain must not come between.
    "add.cc.u32 #a32, #r32, #r32; addc.u32 #n32, 5, 0; add.cc.u32 #b32, #r32, #r32; addc.u32 #m32, #m32, 0;",
    "add.cc.u32 #w32, #r32, #r32; #? add.cc.u32 #w32, #r32, #r32; @#rp bra #L0; #plain #L0: addc.u32 #m32, #m32, 1;",
];

/// A register is read on paths that have not written it, but its value is used only on those that have.
const PARTLY_WRITTEN: &[&str] = &[
    "mov.pred #ap, #rp; @#ap mov.b32 #a32, #r32; #all @#ap add.s32 #m32, #m32, #a32;",
    "mov.pred #ap, #rp; @#ap mov.b32 #a32, #k; #all @!#ap mov.b32 #a32, #r32; #all xor.b32 #m32, #m32, #a32;",
    "mov.pred #ap, #rp; @!#ap bra #L0; ld.global.u64 #a64, [%in+#8]; #L0: #all selp.b64 #m64, #a64, #m64, #ap;",
    "mov.pred #ap, #rp; @#ap bra #L0; add.s16 #a16, #r16, 1; #L0: #all @#ap bra #L1; add.s16 #m16, #m16, #a16; #L1:",
    "mov.b64 #a64, {#r32, #a32}; #all cvt.u32.u64 #w32, #a64;",
    "mov.u32 #n32, 0x0; @#rp ld.global.b32 { #n32 }, [ %in + #8 ];",
    // The only definition comes after the use, and reaches it in the next turn.
    "mov.u32 #a32, 0; #L0: setp.ne.u32 #ap, #a32, 0; @#ap add.s32 #m32, #m32, #b32; add.s32 #b32, #a32, #k; #all \
     add.u32 #a32, #a32, 1; setp.le.u32 #bp, #a32, %turns; @#bp bra #L0;",
    // Only the first turn writes the register.
    "mov.u32 #a32, 0; #L0: setp.eq.u32 #ap, #a32, 0; @#ap add.s32 #b32, #r32, 1; #all add.s32 #m32, #m32, #b32; \
     add.u32 #a32, #a32, 1; setp.le.u32 #bp, #a32, %turns; @#bp bra #L0;",
];

const MEMORY: &[&str] = &[
    "#? st.global.u32 [%out+#8], #r32;",
    "#? st.global.u64 [%out+#8], #r64;",
    "#? st.global.u8 [%out+#8], #r16;",
    "ld.global.u32 #n32, [%out+#8];",
    "#? ld.volatile.global.u64 #w64, [%out+#8];",
    "#? atom.global.add.u32 #m32, [%out+#8], #m32;",
    "#? red.global.xor.b32 [%out+#8], #r32;",
    "#? st.shared.u32 [%own], #r32;",
    // These are spelled as a spill and a reload are.
    "st.volatile.shared.b32 [%own+0], #r32;",
    "ld.volatile.shared.b32 #w32, [%own+0];",
    "ld.shared.u32 #n32, [%own];",
    "cvt.u64.u32 #a64, %own; cvta.shared.u64 #b64, #a64; ld.u32 #n32, [#b64]; #plain st.u32 [#b64], #r32;",
    "and.b64 #a64, #r64, 56; add.s64 #b64, %in, #a64; #all ld.global.u64 #w64, [#b64];",
];

const LOCAL_ARRAYS: &[&str] = &["{ .local .align 8 .b8 depot[8]; mov.u64 #a64, depot; st.local.u64 [depot], #r64; \
     and.b64 #b64, #r64, 4; add.s64 #b64, #b64, #a64; cvta.local.u64 #c64, #b64; #all ld.u32 #w32, [#c64]; }"];

/// ptxas may fuse these, so the product must stay in its register.
const OPEN_ROUNDING: &[&str] = &["mul.f32 #af, #rf, 0f3E800000; #all add.f32 #mf, #mf, #af;"];

const LINES: &[&str] = &[
    ".loc 1 #8 3\n#plain",
    ".loc\t1 7 #8 // random.cu:7\n#L0: #plain",
    "// begin inline asm {\n#plain // end inline asm; }\n",
    "/* { ld.shared.u32 %r1, [0];\n} */ add.s32 /* ; */ #m32,\n#m32, // ;\n#r32;",
];

/// Every thread of the block that has not exited must reach these.
pub const BARRIERS: &[&str] = &[
    "st.shared.u32 [%own], #r32; #plain bar.sync 0; mov.u32 #a32, tile; sub.s32 #b32, %own, #a32; \
     xor.b32 #b32, #b32, 132; add.s32 #b32, #b32, #a32; ld.shared.u32 #n32, [#b32]; #plain barrier.sync 0;",
    "bar.sync 0; ld.shared.u32 #w32, [tile+#8]; bar.sync 0;",
];

/// Every thread of the warp must reach these.
pub const SHUFFLES: &[&str] = &[
    "shfl.sync.bfly.b32 #m32, #m32, 5, 31, -1;",
    "shfl.sync.down.b32 #n32|#np, #r32, 3, 31, 0xffffffff;",
    "vote.sync.ballot.b32 #n32, #rp, -1;",
];

/// Only the kernel has these names.
pub const PARAMETERS: &[&str] = &[
    "ld.param.u32 #n32, [turns];",
    "mov.b64 #a64, turns; #all ld.param.u32 #n32, [#a64];",
    "ld.param.u32 #a32, [turns]; { .reg .b32 turns; mov.b32 turns, #r32; #plain mad.lo.s32 #m32, #a32, turns, #m32; }",
];

/// One thread in eight leaves at each of these.
pub const EXITS: &[&str] = &[
    "and.b32 #a32, #r32, 56; setp.eq.u32 #ap, #a32, 24; @#ap ret;",
    "and.b32 #a32, #r32, 56; setp.eq.u32 #ap, #a32, 40; @#ap exit;",
    "and.b32 #a32, #r32, 56; setp.ne.u32 #ap, #a32, 8; @#ap bra #L0; st.global.u64 [%out], #r64; exit; #L0:",
];

/// These call a function, `$`, whose parameters are in memory.
pub const CALLS: &[&str] = &[
    "{ // callseq 0, 0\n.reg .b32 temp_param_reg; .param .b64 param0; st.param.b64 [param0+0], %in; \
     .param .align 8 .b8 param1[16]; st.param.b64 [param1], %out; st.param.v2.b32 [param1+8], {#r32, %turns}; \
     .param .b64 retval0; call.uni (retval0),\n$,\n(\nparam0,\nparam1\n); ld.param.b64 #w64, [retval0+0]; } // callseq 0\n",
    "{ .param .b64 param0; .param .align 8 .b8 param1[16]; .param .b64 retval0; st.param.b64 [param0], %in; \
     st.param.b64 [param1], %out; st.param.b32 [param1+8], #r32; st.param.b32 [param1+12], %turns; \
     call (retval0), $, (param0, param1); ld.param.v2.b32 {#w32, #n32}, [retval0]; }",
    "mov.pred #ap, #rp; { .param .b64 a; .param .align 8 .b8 b[16]; .param .b64 r; st.param.b64 [a], %in; \
     st.param.b64 [b], %out; st.param.v2.b32 [b+8], {#r32, %turns}; @#ap call (r), $, (a, b); ld.param.b64 #a64, [r]; } \
     #plain @#ap add.s64 #m64, #m64, #a64;",
];

/// This calls the same kind of function through a pointer.
pub const INDIRECT_CALLS: &[&str] =
    &["mov.u64 #a64, $; #plain { .param .b64 a; .param .align 8 .b8 b[16]; .param .b64 r; st.param.b64 [a], %in; \
     st.param.b64 [b], %out; st.param.v2.b32 [b+8], {#r32, %turns}; \
     prototype : .callprototype (.param .b64 _) _ (.param .b64 _, .param .align 8 .b8 _[16]); \
     call (r), #a64, (a, b), prototype; ld.param.b64 #w64, [r]; }"];

/// These call a function, `$`, whose parameters are registers.
pub const REGISTER_CALLS: &[&str] =
    &["#? call (#w64), $, (%in, %out, #r32, %turns);", "call.uni (#n64), $, (%in, %out, #i32, %turns);"];
