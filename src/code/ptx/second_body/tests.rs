//! Each rule of the checker rejects a fault that is planted in a right kernel.

use super::*;
use crate::ptx::{Additions, Module};

const DEMOTED: &str = ".version 8.0\n.target sm_80\n.address_size 64\n.shared .b8 slab[1536];\n.entry k() {
    .reg .b32 %r<4>; .reg .b64 %rd; .reg .pred %p; .shared .b32 tile[4];
    mov.u32 %r0, slab;
    st.volatile.shared.b32 [%r0+0], %r1;
    st.volatile.shared.b64 [%r0+512], %rd;
    ret: ld.volatile.shared.b32 %r2, [%r0+0];
    ld.volatile.shared.b32 %r3, [tile];
    @%p bra ret;
    ret;
}";

fn demoted(text: &str) -> Function {
    let mut kernel = Module::parse("k.ptx", text.as_bytes()).unwrap().functions.remove(0);
    let is_inserted = vec![true, true, true, true, false, false, false];
    kernel.additions = Some(Additions { is_inserted, register_prefix: "%spill".into(), first_register: 6 });
    kernel
}

#[test]
fn the_second_body_has_slots_and_labels_of_its_own_and_the_same_variables() {
    let written = with_second_body(&demoted(DEMOTED), &demoted(DEMOTED), 128).unwrap();
    let (_, second) = written.kernel.text.split_once("%second_frame, %second_frame;").unwrap();
    let expected = ".reg .b32 %r<4>; .reg .b64 %rd; .reg .pred %p; mov.u32 %r0, slab; \
        st.volatile.b32 [%second_frame+8], %r1; st.volatile.b64 [%second_frame+0], %rd; \
        $second_0: ld.volatile.b32 %r2, [%second_frame+8]; ld.volatile.shared.b32 %r3, [tile]; \
        @%p bra $second_0; ret; } }";
    assert_eq!(second.split_whitespace().collect::<Vec<_>>().join(" "), expected);
    assert_eq!(written.slot_bytes, 16);
}

#[test]
fn planted_faults_are_rejected() {
    let demoted = demoted(DEMOTED);
    let right = write(&demoted, &demoted, 128).kernel;
    for (old, new, complaint) in [
        ("%second_threads, 128", "%second_threads, 129", "reach the slab"),
        ("%ntid.z", "%ntid.y", "%ntid.y"),
        ("setp.gt", "setp.lt", "setp.lt"),
        ("[%r0+512]", "[%r0+516]", "516"),
        ("\n\tret;\n$second_body", "\n$second_body", "$second_body"),
        ("bra $second_0", "bra ret", "bra ret"),
        ("$second_0", "$second_body", "$second_body"),
        ("%second_frame", "%rd", "%rd"),
        ("ld.volatile.b32 %r2, [%second_frame+8]", "ld.volatile.shared.b32 %r2, [%r0+0]", "%r0+0"),
        ("%r2, [%second_frame+8]", "%r2, [%second_frame+0]", "%second_frame+0"),
        ("%r2, [%second_frame+8]", "%r1, [%second_frame+8]", "%r1"),
        ("%second_frame+8", "%second_frame+4", "overlaps"),
        ("%second_frame+8", "%second_frame+9", "misaligned"),
        ("_second_slots[16]", "_second_slots[8]", "outside"),
        ("\n\t}\n", "\n\ttrap; }\n", "trap"),
    ] {
        assert!(right.body().text().contains(old), "{old}");
        let wrong = right.with_body(&right.body().text().replace(old, new));
        let fault = check::check(&demoted, &demoted, &wrong, 128).expect_err(new);
        assert!(fault.contains(complaint), "{new}: {fault}");
    }
}

#[test]
fn a_variable_that_the_bodies_could_not_share_is_refused() {
    let in_scope = demoted(&DEMOTED.replace("@%p", "{ .global .b32 count; } @%p"));
    assert!(has_variable_in_scope(&in_scope) && !has_variable_in_scope(&demoted(DEMOTED)));
    let shadowing = demoted(&DEMOTED.replace("@%p", ".shared .b8 slab[4]; @%p"));
    for (kernel, complaint) in [(in_scope, "its own"), (shadowing, "before it is declared")] {
        let fault = check::check(&kernel, &kernel, &write(&kernel, &kernel, 128).kernel, 128).unwrap_err();
        assert!(fault.contains(complaint), "{fault}");
    }
}
