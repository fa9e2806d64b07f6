//! These tests rewrite small kernels that are written by hand, and plant a fault for each thing that the checker proves.

use super::*;
use crate::gcn::Assembly;
use crate::target::amdgpu::Allocation;

const REMARKS: &str = "remark:\nFunction: k
Offset: [SP+16], Type: Variable, Align: 4, Size: 4
Offset: [SP+12], Type: Spill, Align: 4, Size: 4
Offset: [SP+4], Type: Spill, Align: 4, Size: 8
Offset: [SP+0], Type: Variable, Align: 4, Size: 4";

/// The pair at byte 4 is the busier spill, and two rows hold no more.
const LOOP: &str = "
    scratch_store_dwordx2 off, v[2:3], off offset:4 ; 8-byte Folded Spill
    scratch_store_dword off, v4, off offset:12 ; 4-byte Folded Spill
.LBB0_1:
    global_load_dword v5, v[0:1], off
    global_load_dword v2, v[0:1], off
    global_load_dword v6, v[0:1], off
    scratch_load_dwordx2 v[2:3], off, off offset:4 ; 8-byte Folded Reload
    s_waitcnt vmcnt(2)
    v_add_f32_e32 v7, v5, v5
    s_waitcnt vmcnt(0)
    v_add_f32_e32 v7, v2, v7
    s_cbranch_scc1 .LBB0_1
    v_add_f32_e32 v7, v3, v7
    scratch_load_dword v4, off, off offset:12 ; 4-byte Folded Reload
    s_endpgm";

const SLAB: Slab = Slab { address: 512, rows: 2, columns: 256, required: None };

fn module(code: &str) -> String {
    let fields = "group_segment_fixed_size 2560, private_segment_fixed_size 20, user_sgpr_count 4, \
        user_sgpr_dispatch_ptr 1, enable_private_segment 1, system_sgpr_workgroup_id_x 1, \
        system_vgpr_workitem_id 2, next_free_sgpr 8";
    let descriptor: String = fields.split(", ").map(|field| format!("\t.amdhsa_{field}\n")).collect();
    format!(".type k,@function\nk:{code}\n.section .rodata\n{descriptor}")
}

/// Rewrites `code`, lets `plant` change the text, and returns that if the checker takes it.
fn rewritten(gpu: &str, code: &str, plant: impl Fn(&str) -> String) -> Result<String, Obstacle> {
    let (text, frames) = (module(code), frames(REMARKS));
    let assembly = Assembly::parse(&text);
    let kernel =
        Kernel::read(&assembly, &assembly.functions[0], &frames["k"], Allocation::default(), gpu.parse().unwrap())?;
    let mut edits = Edits::default();
    write(&kernel, &Plan::new(&kernel, SLAB.rows), SLAB, &assembly.lines, &mut edits)?;
    let new = plant(&edits.apply(&assembly.lines));
    check(&kernel, &Assembly::parse(&new).functions[0], SLAB)?;
    Ok(new)
}

/// Returns the instructions and labels after the prologue, without their comments.
fn body(text: &str) -> Vec<&str> {
    let (_, after) = text.rsplit_once("prologue\n").unwrap();
    after
        .lines()
        .map(|line| line.split(';').next().unwrap().trim())
        .take_while(|line| !line.starts_with(".section"))
        .collect()
}

#[track_caller]
fn rejects(code: &str, faults: &[(&str, &str, &str)]) {
    for (right, wrong, reason) in faults {
        let plant = |text: &str| {
            assert!(text.contains(right), "no `{right}` in {text}");
            text.replacen(right, wrong, 1)
        };
        let Err(Obstacle(said)) = rewritten("gfx942", code, plant) else { panic!("`{wrong}` passes for `{right}`") };
        assert!(said.contains(reason), "`{wrong}`: {said}");
    }
}

#[test]
fn waits_follow_the_accesses_that_have_moved() {
    let text = rewritten("gfx942", LOOP, str::to_owned).unwrap();
    let expected = "ds_write_addtid_b32 v2 offset:0
        ds_write_addtid_b32 v3 offset:1024
        scratch_store_dword off, v4, off offset:4
        .LBB0_1:
        global_load_dword v5, v[0:1], off
        global_load_dword v2, v[0:1], off
        global_load_dword v6, v[0:1], off
        s_waitcnt vmcnt(1) lgkmcnt(0)
        ds_read_addtid_b32 v2 offset:0
        ds_read_addtid_b32 v3 offset:1024
        s_waitcnt vmcnt(1)
        v_add_f32_e32 v7, v5, v5
        s_waitcnt vmcnt(0)
        s_waitcnt lgkmcnt(1)
        v_add_f32_e32 v7, v2, v7
        s_cbranch_scc1 .LBB0_1
        s_waitcnt lgkmcnt(0)
        v_add_f32_e32 v7, v3, v7
        scratch_load_dword v4, off, off offset:4
        s_endpgm";
    assert_eq!(body(&text), Vec::from_iter(expected.lines().map(str::trim)));
    assert!(text.contains("private_segment_fixed_size 8\n") && text.contains("next_free_sgpr 10\n"), "{text}");
}

#[test]
fn the_checker_rejects_wrong_waits() {
    rejects(
        LOOP,
        &[
            ("    s_waitcnt vmcnt(1)\n", "    s_waitcnt vmcnt(2)\n", "does not wait for all"),
            ("    s_waitcnt vmcnt(0)\n", "    s_waitcnt vmcnt(1)\n", "does not wait for all"),
            ("lgkmcnt(1)", "lgkmcnt(2)", "nothing waits"),
            // This one guards only the way round the loop.
            ("vmcnt(1) lgkmcnt(0)", "vmcnt(1)", "nothing waits"),
            ("vmcnt(1) lgkmcnt(0)", "vmcnt(2) lgkmcnt(0)", "may overtake"),
        ],
    );
}

#[test]
fn the_checker_rejects_wrong_places_and_other_code() {
    rejects(
        LOOP,
        &[
            ("ds_read_addtid_b32 v3 offset:1024", "ds_read_addtid_b32 v3 offset:0", "two places"),
            ("ds_read_addtid_b32 v3", "ds_read_addtid_b32 v9", "has not come through"),
            ("ds_read_addtid_b32 v3", "ds_write_addtid_b32 v3", "has not come through"),
            ("v4, off offset:4", "v4, off offset:12", "two places"),
            ("v7, v5, v5", "v7, v5, v6", "has not come through"),
            (
                ".LBB0_1:\n    global_load_dword v5, v[0:1], off\n",
                "global_load_dword v5, v[0:1], off\n.LBB0_1:\n",
                "label",
            ),
            ("    s_endpgm", "s_mov_b32 exec_lo, 0 ; regroom\ns_endpgm", "was added"),
            ("private_segment_fixed_size 8", "private_segment_fixed_size 4", "lies where it must not"),
            ("private_segment_fixed_size 8", "private_segment_fixed_size 0", "still in use"),
            ("enable_private_segment 1", "enable_private_segment 0", "has changed"),
            ("group_segment_fixed_size 2560", "group_segment_fixed_size 2556", "has changed"),
        ],
    );
    for (right, wrong) in [("offset:1024", "offset:2048"), ("offset:1024", "offset:512"), ("off offset:4", "off")] {
        let said = rewritten("gfx942", LOOP, |text| text.replace(right, wrong)).unwrap_err();
        assert!(said.0.contains("lies where it must not"), "{wrong}: {said:?}");
    }
}

#[test]
fn the_checker_rejects_a_prologue_that_fails_any_shape_of_group() {
    rejects(
        LOOP,
        &[
            ("s_mul_i32 s7, s7, s9", "s_mul_i32 s7, s7, 1", "its own column"),
            ("s_or_b32 s8, s6, s7", "s_or_b32 s8, s6, s6", "its own column"),
            ("s_lshl_b32 s5, s5, 2", "s_lshl_b32 s5, s5, 1", "its own column"),
            ("m0, s5, 512", "m0, s5, 0", "its own column"),
            ("s_lshr_b32 s9", "s_lshr_b32 s4", "not free"),
            ("next_free_sgpr 10", "next_free_sgpr 9", "not free"),
            ("s[0:1], 4", "s[2:3], 4", "s_load_dword"),
            ("s_nop 0", "s_mov_b32 s5, 0", "a pause"),
        ],
    );
}

#[test]
fn m0_is_borrowed_from_code_that_uses_it() {
    let code = format!("\ns_mov_b32 m0, 1{LOOP}");
    let text = rewritten("gfx942", &code, str::to_owned).unwrap();
    let borrowed = ["s_mov_b32 s9, m0", "s_mov_b32 m0, s8", "s_nop 0"];
    assert_eq!((&body(&text)[1..4], &body(&text)[6..8]), (&borrowed[..], &["s_mov_b32 m0, s9", "s_nop 0"][..]));
    rejects(
        &code,
        &[
            ("s_mov_b32 m0, s9", "s_nop 0", "not given back"),
            ("s_mov_b32 m0, s8", "s_nop 0", "not ready"),
            ("s_mov_b32 s9, m0", "s_mov_b32 s7, m0", "was added"),
            ("s_add_u32 s8, s5, 512", "s_add_u32 m0, s5, 512", "overwrite"),
        ],
    );
    let hasty = |text: &str| {
        Vec::from_iter(text.lines().filter(|line| !line.contains("s_nop") || line.contains("prologue"))).join("\n")
    };
    assert!(rewritten("gfx942", &code, hasty).unwrap_err().0.contains("not ready"));
}

#[test]
fn gpus_with_a_vgpr_for_each_number_get_a_right_prologue() {
    for gpu in ["gfx900", "gfx908", "gfx1030"] {
        assert!(rewritten(gpu, LOOP, str::to_owned).unwrap().contains("v_readfirstlane_b32 s7, v2"), "{gpu}");
    }
}

#[test]
fn what_cannot_be_followed_is_left_alone() {
    let inline = |statement: &str| format!("\n;;#ASMSTART\n{statement}\n;;#ASMEND{LOOP}");
    for (gpu, code, reason) in [
        ("gfx1010", LOOP.to_owned(), "not on gfx1010"),
        ("gfx1200", LOOP.to_owned(), "not on gfx1200"),
        ("gfx942", LOOP.replacen("off offset:12", "s33 offset:12", 1), "in a register"),
        ("gfx942", LOOP.replacen("offset:4", "offset:8", 1), "only partly"),
        ("gfx942", format!("\ns_swappc_b64 s[30:31], s[0:1]{LOOP}"), "not known"),
        ("gfx942", inline(".long 0xbefc0080"), "cannot follow"),
        ("gfx942", inline("s_waitcnt 0x3f71"), "cannot follow"),
        ("gfx942", inline("s_setpc_b64 s[0:1]"), "cannot follow"),
        ("gfx942", inline("s_cbranch_scc0 3"), "not one of its labels"),
    ] {
        let Obstacle(said) = rewritten(gpu, &code, str::to_owned).unwrap_err();
        assert!(said.contains(reason), "{reason}: {said}");
    }
}

/// The writer and the checker work out the waits in different ways, so each is the other's oracle.
#[test]
fn the_checker_takes_the_waits_of_random_kernels() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut code = String::from("\ns_nop 0");
        for block in 0..6 {
            code += &format!("\n.LBB0_{block}:");
            for _ in 0..rng.usize(1..10) {
                let (register, count) = (rng.usize(2..7), rng.usize(..6));
                code += &match rng.usize(..9) {
                    0 | 1 => format!("\nscratch_load_dwordx2 v[{register}:{}], off, off offset:4", register + 1),
                    2 => format!("\nscratch_store_dword off, v{register}, off offset:{}", 4 * rng.usize(1..4)),
                    3 | 4 => format!("\nglobal_load_dword v{register}, v[0:1], off"),
                    5 => format!("\nds_read_b32 v{register}, v0"),
                    6 => format!("\ns_waitcnt vmcnt({count})"),
                    7 => format!("\ns_waitcnt lgkmcnt({count})"),
                    _ => format!("\nv_mov_b32_e32 v0, v{register}"),
                };
            }
            code += &format!("\ns_cbranch_scc0 .LBB0_{}", rng.usize(..6));
        }
        let gpu = ["gfx942", "gfx1030"][seed as usize % 2];
        rewritten(gpu, &(code + "\ns_endpgm"), str::to_owned).unwrap_or_else(|said| panic!("seed {seed}: {said:?}"));
    }
}
