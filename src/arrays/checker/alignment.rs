//! Lines the written function up with the original.
//!
//! Labels, scopes and directives stay as they are, so both have the same flow. All that may come before the first of
//! those is a prologue, and the declarations of registers whose names are new.

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;

use crate::arrays::claim::Fate;
use crate::arrays::model::Member;
use crate::code::{Code, Instr, Op, VReg};
use crate::ptx::{self, Instruction, Kind, Parts, SharedArray, Statement};

/// An instruction, with the name of each register that it has.
pub(super) struct Line {
    pub instr: Instr,
    pub text: Instruction,
    names: Vec<(String, VReg)>,
}

impl Line {
    fn new(statement: Statement<'_>, instr: Option<&Instr>, code: &Code) -> Result<Self, String> {
        let (parts, instr) = Parts::of(statement).zip(instr).ok_or_else(|| differs(statement))?;
        let names = instr.registers().map(|register| (code.register_name(register), register)).collect();
        Ok(Self { instr: instr.clone(), text: parts.into(), names })
    }

    pub fn register(&self, operand: &str) -> Option<VReg> {
        self.names.iter().find(|(name, _)| name == operand).map(|&(_, register)| register)
    }

    pub fn fault(&self, reason: &str) -> String {
        format!("`{}` {reason}", self.text)
    }
}

/// An instruction of the original, and the new ones that follow it or stand in its place.
pub(super) struct Unit {
    pub original: Line,
    pub is_kept: bool,
    pub added: Vec<Line>,
    /// Control may come here from elsewhere.
    pub follows_label: bool,
}

pub(super) struct Aligned {
    pub prologue: Vec<Line>,
    pub units: Vec<Unit>,
    pub variables: Vec<SharedArray>,
    /// How many instructions of the original write each of its registers. Those beyond are new.
    pub definitions: IndexVec<VReg, u32>,
    /// The same for the written function.
    pub new_definitions: IndexVec<VReg, u32>,
    /// The registers that the written function reads.
    pub read: FixedBitSet,
}

impl Aligned {
    pub fn is_new(&self, register: VReg) -> bool {
        register.index() >= self.definitions.len()
    }
}

pub(super) fn align(original: Member<'_>, written: Member<'_>, fates: &[Fate]) -> Result<Aligned, String> {
    if original.function.header().text() != written.function.header().text() {
        return Err("the header has changed".into());
    }
    let mut aligned = Aligned {
        prologue: Vec::new(),
        units: Vec::new(),
        variables: ptx::statements(original.function.body()).flat_map(ptx::local_variables).collect(),
        definitions: original.code.definition_counts(),
        new_definitions: written.code.definition_counts(),
        read: written.code.register_set(),
    };
    aligned.read.extend(written.code.instrs().flat_map(|instr| &instr.uses).map(|input| input.index()));
    let accounted: usize = fates.iter().map(|fate| usize::from(fate.is_kept) + fate.added).sum();
    let mut in_prologue = written.code.instrs().count().checked_sub(accounted).ok_or("instructions are missing")?;

    let mut old_instrs = original.code.instrs().filter(|instr| instr.op != Op::Undefine);
    let (mut new_instrs, mut fates) = (written.code.instrs(), fates.iter());
    let mut rest = ptx::statements(written.function.body()).peekable();
    let mut follows_label = false;
    for statement in ptx::statements(original.function.body()) {
        if matches!(statement.kind, Kind::Instruction | Kind::Label | Kind::OpenBrace) {
            while rest.next_if(|&next| aligned.units.is_empty() && declares_new_registers(next, original)).is_some() {}
            for found in rest.by_ref().take(std::mem::take(&mut in_prologue)) {
                aligned.prologue.push(Line::new(found, new_instrs.next(), written.code)?);
            }
        }
        if statement.kind != Kind::Instruction {
            follows_label |= statement.kind == Kind::Label;
            let is_same =
                |next: &Statement<'_>| next.kind == statement.kind && next.content.text() == statement.content.text();
            if rest.next_if(is_same).is_none() && !is_unused_variable(statement, written) {
                return Err(differs(statement));
            }
            continue;
        }

        let &Fate { is_kept, added } = fates.next().ok_or_else(|| differs(statement))?;
        let original = Line::new(statement, old_instrs.next(), original.code)?;
        let found = rest.by_ref().take(usize::from(is_kept) + added);
        let mut added =
            found.map(|next| Line::new(next, new_instrs.next(), written.code)).collect::<Result<Vec<_>, _>>()?;
        if is_kept && (added.is_empty() || !is_same_line(&added.remove(0), &original)) {
            return Err(original.fault("is missing"));
        }
        aligned.units.push(Unit { original, is_kept, added, follows_label: std::mem::take(&mut follows_label) });
    }
    if let Some(extra) = rest.next() {
        return Err(differs(extra));
    }

    Ok(aligned)
}

fn is_same_line(one: &Line, other: &Line) -> bool {
    one.text == other.text && one.instr.registers().eq(other.instr.registers())
}

fn declares_new_registers(statement: Statement<'_>, original: Member<'_>) -> bool {
    let is_new = |name: &&str| !original.function.text.contains(name);
    statement.keyword() == ".reg" && ptx::declared_names(statement.content.words()).iter().all(is_new)
}

fn is_unused_variable(statement: Statement<'_>, written: Member<'_>) -> bool {
    let variables = ptx::local_variables(statement);
    let is_named = |name: &str| ptx::tokens(&written.function.text).any(|token| token.text == name);
    !variables.is_empty() && !variables.iter().any(|variable| is_named(&variable.name))
}

fn differs(statement: Statement<'_>) -> String {
    format!("the two texts part at `{}`", statement.content.text())
}
