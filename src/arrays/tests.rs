//! Plants a fault for each thing that the checker proves. The tests in `tests/it/arrays` run what it has accepted.

use std::sync::Arc;

use super::checker;
use super::claim::{Claim, Fate};
use super::layout::Layout;
use super::{ArraySet, Arrays, Index, Member, Slab, write};
use crate::code::ptx::Decoder;
use crate::ptx::{self, Function};

/// The first array is walked and indexed, and the second is read in bytes and passed to a callee.
const MODULE: &str = ".version 8.7
.target sm_80
.address_size 64
.func f(.param .b64 p) {
	.reg .b64 %rd<2>;
	ld.param.b64 %rd1, [p];
	cvta.to.local.u64 %rd0, %rd1;
	st.local.b64 [%rd0+8], 7;
	ret;
}
.visible .entry k(.param .b32 n) {
	.local .align 8 .b8 __local_depot0[48];
	.reg .b64 %SP, %SPL, %rd<9>;
	.reg .b32 %r<6>;
	.reg .pred %p;
	mov.b64 %SPL, __local_depot0;
	cvta.local.u64 %SP, %SPL;
	add.u64 %rd1, %SPL, 0;
	add.u64 %rd2, %SP, 32;
	mov.u32 %r1, %tid.x;
	mov.b64 %rd3, %rd1;
	mov.b32 %r2, 0;
again:
	st.local.b32 [%rd3], %r1;
	add.s64 %rd3, %rd3, 4;
	add.s32 %r2, %r2, 1;
	setp.lt.u32 %p, %r2, 8;
	@%p bra again;
	mul.wide.u32 %rd4, %r1, 4;
	add.s64 %rd5, %rd1, %rd4;
	ld.local.b32 %r3, [%rd5];
	st.local.v2.b32 [%rd1+8], {%r3, %r2};
	cvt.u64.u32 %rd6, %r3;
	add.s64 %rd7, %rd2, %rd6;
	ld.u8 %r4, [%rd7];
	{ .param .b64 a; st.param.b64 [a], %rd2; call f, (a); }
	ret;
}
";
const SLAB: Slab<'_> =
    Slab { name: "slab", bytes: 1 << 14, threads: 64, one_dimensional: false, keeps_variables: false };

fn with_arrays<T>(text: &str, look: impl FnOnce(&Arrays<'_>) -> T) -> T {
    let module = ptx::Module::parse("test", text.as_bytes()).unwrap();
    let code: Vec<_> = module.functions.iter().map(|own| Arc::new(Decoder::default().decode(own).unwrap().0)).collect();
    let members: Vec<_> =
        module.functions.iter().zip(&code).map(|(function, code)| Member { function, code }).collect();
    look(&Arrays::of(&members).unwrap())
}

/// Returns the checker's verdict on the move of both arrays, once `spoil` has been at it.
fn verdict(spoil: impl FnOnce(&mut [Option<Function>], &mut Claim)) -> Result<(), String> {
    with_arrays(MODULE, |arrays| {
        let layout = Layout::new(arrays, ArraySet::NONE.with(0).with(1), SLAB.threads);
        let (mut functions, mut claim) = write::write(arrays, &layout, &SLAB);
        spoil(&mut functions, &mut claim);
        checker::check(&arrays.members(), &functions, &claim, &SLAB)
    })
}

#[test]
fn arrays_are_told_apart_and_only_what_may_be_out_of_range_is_bounded() {
    with_arrays(MODULE, |arrays| {
        let found: Vec<_> = arrays.all.iter().map(|array| (array.offset, array.bytes, array.index)).collect();
        assert_eq!(found, [(0, 32, Index::Differs), (32, 16, Index::Differs)]);
        let in_range: Vec<bool> = arrays.sites.iter().map(|site| site.is_in_range).collect();
        assert_eq!(in_range, [false, true, false, true, false]);
    });
    with_arrays(&MODULE.replace("%r2, 8;", "%r2, 9;"), |arrays| assert!(!arrays.sites[1].is_in_range));
    // An access across the seeming border shows that the frame is one object.
    with_arrays(&MODULE.replace("[%rd1+8]", "[%rd1+40]"), |arrays| assert_eq!(arrays.all.len(), 1));
}

/// No number and no register in a new instruction can change without the checker's noticing.
#[test]
fn every_change_to_a_new_instruction_is_rejected() {
    assert_eq!(verdict(|_, _| {}), Ok(()));
    let mut written = Vec::new();
    verdict(|functions, _| written = functions.iter().flatten().cloned().collect()).unwrap();

    let mut planted = 0;
    for (member, function) in written.iter().enumerate() {
        let statements = ptx::statements(function.body()).filter(|statement| statement.kind == ptx::Kind::Instruction);
        for statement in statements.filter(|statement| !MODULE.contains(statement.content.text())) {
            for token in statement.content.tokens().skip(1) {
                let other = match (ptx::integer(token.text), token.text) {
                    (Some(number), _) => (number + 4).to_string(),
                    (None, "%array1") => "%array0".to_owned(),
                    (None, name) if name.starts_with("%array") || name.starts_with("%r") => "%array1".to_owned(),
                    (None, name) if name.contains("tid") => "%ctaid.x".to_owned(),
                    _ => continue,
                };
                let found = verdict(|functions, _| functions[member].as_mut().unwrap().replace(token.range(), &other));
                assert!(found.is_err(), "`{}` passes with {other} for {}", statement.content.text(), token.text);
                planted += 1;
            }
        }
    }
    assert!(planted > 100, "{planted}");
}

#[test]
fn a_wrong_claim_or_a_changed_instruction_is_rejected() {
    type Fault = fn(&mut Claim);
    let faults: [(Fault, &str); 6] = [
        (|claim| claim.columns = 32, "no column"),
        (|claim| claim.regions[0].start = 1 << 14, "outside the slab"),
        (|claim| claim.objects[1].home.shift = -8, "overlap"),
        (
            |claim| claim.pointers.retain(|holder, _| matches!(holder, super::model::Holder::Register(..))),
            "not followed",
        ),
        (|claim| claim.in_range.clear(), "does not reach"),
        (|claim| claim.shadows.clear(), "too often"),
    ];
    for (fault, reason) in faults {
        let found = verdict(|_, claim| fault(claim)).unwrap_err();
        assert!(found.contains(reason), "{found}");
    }
    let found = verdict(|functions, claim| {
        let callee = functions[0].as_mut().unwrap();
        *callee = callee.with_body(&callee.body().text().replace("mov.u64", "cvta.to.local.u64"));
        claim.fates[0][1] = Fate { is_kept: true, added: claim.fates[0][1].added - 1 };
    });
    assert!(found.unwrap_err().contains("not set as it should be"));
    for (old, new) in [("%r2, 8;", "%r2, 7;"), ("again:", "again: other:"), ("\tmov.b32 %r2, 0;", "")] {
        let found = verdict(|functions, _| {
            let kernel = functions[1].as_mut().unwrap();
            *kernel = kernel.with_body(&kernel.body().text().replace(old, new));
        });
        assert!(found.is_err(), "{new}");
    }
}
