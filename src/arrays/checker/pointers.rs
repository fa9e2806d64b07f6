//! Proves that the claimed pointers are exactly the holders of the moved objects' addresses, and that no other value
//! depends on them.

use super::alignment::{Aligned, Line};
use super::values::{signed, split_sum};
use crate::arrays::claim::{Claim, Moved};
use crate::arrays::model::{Holder, Member};
use crate::code::{Op, Parameter, VReg};
use crate::ptx;

/// What an instruction of the original has to do with the moved objects.
pub(super) enum Role {
    /// It needs no change. If it is pure, it has no effect but on its results.
    Unchanged { is_pure: bool },
    /// It takes an address, and must now give this offset in its region.
    Root(i64),
    /// It changes a pointer's address space, which adds to it or subtracts from it. It must now only copy.
    Cast,
    /// It accesses this region, at the value of `base` plus `offset`.
    Access { region: usize, base: Option<VReg>, offset: i64 },
}

struct Function<'a> {
    members: &'a [Member<'a>],
    member: usize,
    aligned: &'a Aligned,
    claim: &'a Claim,
    /// The variable that the frame pointers stand for.
    depot: Option<&'a str>,
}

/// Returns the role of each unit of this `member`.
pub(super) fn roles(
    members: &[Member<'_>],
    member: usize,
    aligned: &Aligned,
    claim: &Claim,
) -> Result<Vec<Role>, String> {
    let mut function = Function { members, member, aligned, claim, depot: None };
    let lines = || aligned.units.iter().map(|unit| &unit.original);
    let first_set_up = lines().find(|line| line.instr.defs.iter().any(|result| function.is_frame_pointer(*result)));
    function.depot = first_set_up.and_then(|line| function.variable(line, line.text.operands.last()?));

    let mut roles = Vec::new();
    let mut arguments = Vec::new();
    for line in lines() {
        match line.instr.parameter {
            _ if matches!(line.instr.op, Op::Call { .. }) => {
                function.check_call(line, &std::mem::take(&mut arguments))?
            }
            Some(Parameter::Argument(number)) => arguments.push((number, line)),
            _ => {}
        }
        roles.push(function.role(line).ok_or_else(|| line.fault("uses an address in a way that is not followed"))?);
    }
    Ok(roles)
}

impl<'a> Function<'a> {
    fn is_frame_pointer(&self, register: VReg) -> bool {
        self.claim.frame_pointers[self.member].contains(&register)
    }

    fn region(&self, register: VReg) -> Option<usize> {
        self.claim.pointers.get(&Holder::Register(self.member, register)).copied()
    }

    fn region_of(&self, line: &Line, operand: &str) -> Option<usize> {
        self.region(line.register(operand)?)
    }

    /// Returns the variable that an operand stands for.
    fn variable(&self, line: &Line, operand: &str) -> Option<&'a str> {
        match line.register(operand) {
            Some(register) => self.depot.filter(|_| self.is_frame_pointer(register)),
            None if line.instr.op != Op::SetUpFrame => None,
            None => self.aligned.variables.iter().map(|own| own.name.as_str()).find(|&name| name == operand),
        }
    }

    fn moved_of(&self, variable: &'a str) -> impl Iterator<Item = &'a Moved> {
        self.claim.objects.iter().filter(move |object| object.member == self.member && object.variable == variable)
    }

    /// Returns the moved object that has the `bytes` from `offset` on, or `Some(None)` if none of them has moved.
    fn object_at(&self, variable: &'a str, offset: i64, bytes: i64) -> Option<Option<&'a Moved>> {
        match self.moved_of(variable).find(|object| offset < object.range.end && object.range.start < offset + bytes) {
            Some(object) if object.range.start > offset || object.range.end < offset + bytes => None,
            found => Some(found),
        }
    }

    /// Returns `None` for an instruction that is not allowed.
    fn role(&self, line: &Line) -> Option<Role> {
        let instr = &line.instr;
        let parts: Vec<&str> = line.text.opcode.split('.').collect();
        let operands: Vec<&str> = line.text.operands.iter().map(String::as_str).collect();
        let words = || operands.iter().flat_map(|operand| ptx::tokens(operand)).map(|token| token.text);
        let has_moved = |word| self.variable(line, word).is_some_and(|name| self.moved_of(name).next().is_some());
        let parameter = match instr.parameter {
            Some(Parameter::Loaded(number) | Parameter::Addressed(number)) => {
                self.claim.pointers.get(&Holder::Parameter(self.member, number)).copied()
            }
            _ => None,
        };
        let is_involved = |register| self.region(register).is_some() || self.is_frame_pointer(register);
        if !instr.registers().any(is_involved) && !words().any(has_moved) && parameter.is_none() {
            let is_cast =
                matches!(parts[0], "mov" | "cvta") && (instr.op == Op::SetUpFrame || parts.contains(&"local"));
            return Some(Role::Unchanged { is_pure: instr.purity.is_movable || is_cast });
        }

        // Each word that stands for an address must be accounted for below.
        let addresses =
            words().filter(|word| self.region_of(line, word).is_some() || self.variable(line, word).is_some());
        let addresses = addresses.count();
        let is_spelled = |register| words().any(|word| line.register(word) == Some(register));
        if !instr.registers().filter(|&register| is_involved(register)).all(is_spelled) {
            return None;
        }
        let is_wide =
            matches!(parts[parts.len() - 1].get(1..), Some("32" | "64")) && !parts[parts.len() - 1].starts_with('f');
        match (&parts[..], &operands[..], instr.parameter) {
            // The call is checked with all of its arguments.
            (["st", _, _], [_, _], Some(Parameter::Argument(_))) => Some(Role::Unchanged { is_pure: false }),
            (["ld", _, _], [result, from], Some(Parameter::Loaded(_))) => {
                let is_whole = is_wide && split_sum(from.trim_matches(['[', ']']))?.1 == 0;
                (is_whole && parameter.is_some() && self.region_of(line, result) == parameter)
                    .then_some(Role::Unchanged { is_pure: true })
            }
            (["ld", ..], [_, address], None) | (["st", ..], [address, _], None) if addresses == 1 => {
                self.access(line, address.strip_prefix('[')?.strip_suffix(']')?)
            }
            (_, [result, inputs @ ..], None) if is_wide => self.arithmetic(line, &parts, result, inputs, addresses),
            _ => None,
        }
    }

    fn access(&self, line: &Line, address: &str) -> Option<Role> {
        let (name, offset) = split_sum(address)?;
        let Some(variable) = self.variable(line, name) else {
            return Some(Role::Access { region: self.region_of(line, name)?, base: line.register(name), offset });
        };
        let bytes = ptx::element_bytes(line.text.opcode.split('.')) as i64;
        Some(match self.object_at(variable, offset, bytes)? {
            Some(Moved { home, .. }) => Role::Access { region: home.region, base: None, offset: offset + home.shift },
            None => Role::Unchanged { is_pure: false },
        })
    }

    fn arithmetic(&self, line: &Line, parts: &[&str], result: &str, inputs: &[&str], addresses: usize) -> Option<Role> {
        let is_copy = matches!(parts, ["mov", _] | ["cvta", "local", _] | ["cvta", "to", "local", _])
            || matches!(parts, ["cvt", "u32" | "u64", "u32" | "u64"]);
        let carriers = match (parts, inputs) {
            (_, [_]) if is_copy => inputs,
            (["add" | "or", _], [_, _]) => inputs,
            (["sub", _], [_, _]) => &inputs[..1],
            (["mad", "lo" | "wide", _], [_, _, _]) => &inputs[2..],
            (["selp", _], [_, _, _]) => &inputs[..2],
            _ => return None,
        };
        let (name, offset) = split_sum(carriers[0]).unwrap_or_default();
        if let Some(variable) = self.variable(line, name) {
            let added = match parts[0] {
                "add" => signed(inputs[1])?,
                "sub" => -signed(inputs[1])?,
                _ => is_copy.then_some(0)?,
            };
            return self.root(line, line.register(result)?, variable, offset + added);
        }

        let region = self.region_of(line, result)?;
        let carries =
            |operand: &&&str| split_sum(operand).and_then(|(name, _)| self.region_of(line, name)) == Some(region);
        let needed = if parts[0] == "selp" { 2 } else { 1 };
        let keeps_bits = parts[0] != "or" || self.keeps_alignment(region);
        (carriers.iter().filter(carries).count() == needed && addresses == needed + 1 && keeps_bits)
            .then_some(if parts[0] == "cvta" { Role::Cast } else { Role::Unchanged { is_pure: true } })
    }

    fn root(&self, line: &Line, result: VReg, variable: &'a str, offset: i64) -> Option<Role> {
        if line.instr.guard.is_some() {
            return None;
        }
        if self.is_frame_pointer(result) {
            return (offset == 0 && Some(variable) == self.depot).then_some(Role::Unchanged { is_pure: true });
        }
        // An address beyond either end belongs to the object at that end.
        let size = self.aligned.variables.iter().find(|own| own.name == variable)?.bytes as i64;
        let object = self.object_at(variable, offset.min(size - 1).max(0), 1)?;
        if object.map(|object| object.home.region) != self.region(result) {
            return None;
        }
        Some(object.map_or(Role::Unchanged { is_pure: true }, |object| Role::Root(offset + object.home.shift)))
    }

    /// Returns whether each object of the region has moved by a multiple of its variable's alignment.
    fn keeps_alignment(&self, region: usize) -> bool {
        self.claim.objects.iter().filter(|object| object.home.region == region).all(|object| {
            let variables = ptx::statements(self.members[object.member].function.body()).flat_map(ptx::local_variables);
            variables.filter(|own| own.name == object.variable).all(|own| object.home.shift % own.align as i64 == 0)
        })
    }

    /// An argument is a pointer exactly if its parameter is, and then it is stored whole.
    fn check_call(&self, call: &Line, arguments: &[(u32, &Line)]) -> Result<(), String> {
        let callee = self.members.iter().position(|member| Some(member.code.name.as_str()) == call.instr.callee());
        let expected = |number| self.claim.pointers.get(&Holder::Parameter(callee?, number)).copied();
        for &(number, store) in arguments {
            let is_pointer = |&input: &VReg| self.region(input).is_some() || self.is_frame_pointer(input);
            let is_right = match (expected(number), &store.text.operands[..]) {
                (Some(region), [to, value]) => {
                    let is_whole = split_sum(to.trim_matches(['[', ']'])).is_some_and(|(_, offset)| offset == 0)
                        && ptx::element_bytes(store.text.opcode.split('.')) >= 4;
                    is_whole && store.instr.guard.is_none() && self.region_of(store, value) == Some(region)
                }
                (expected, operands) => {
                    let has_moved =
                        |name: &String| self.variable(store, name).is_some_and(|own| self.moved_of(own).count() > 0);
                    expected.is_none() && !operands.iter().any(has_moved) && !store.instr.uses.iter().any(is_pointer)
                }
            };
            if !is_right {
                return Err(store.fault("passes something else than the callee is taken to get"));
            }
        }
        let count = callee.map_or(0, |callee| self.members[callee].function.signature().parameters.len() as u32);
        if (0..count).any(|number| expected(number).is_some() && arguments.iter().all(|&(own, _)| own != number)) {
            return Err(call.fault("does not pass a pointer that the callee is taken to get"));
        }
        Ok(())
    }
}
