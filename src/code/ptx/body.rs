//! Walks the statements of a function in order, and decodes each instruction with the names that it can see.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::calls::Sequences;
use super::instruction::ParsedInstr;
use super::memory::add_accesses;
use super::names::{Names, Symbol};
use super::opcodes::{Family, Opcode, Opcodes, Results};
use super::operands::{Name, Operands};
use super::sharing::add_sharing;
use crate::code::instr::Instr;
use crate::mir::{BlockId, InstrId, VReg};
use crate::ptx::{self, Fault, Kind, Locs, Parts, Span, Statement, Token};
use crate::target::RegClass;

/// Front ends nest scopes two or three deep.
const DEEPEST_SCOPE: usize = 256;

/// Where an instruction stands in the function's text.
#[derive(Clone, Debug)]
pub(super) struct Site {
    /// The range starts where the statement before ends, so the ranges of a body leave nothing out.
    pub range: Range<usize>,
    /// The index of its `.loc` directive.
    pub loc: Option<usize>,
}

/// A statement that is not an instruction.
#[derive(Clone, Debug)]
pub(super) struct Item<'a> {
    pub range: Range<usize>,
    /// The index of the next instruction.
    pub before: usize,
    pub kind: ItemKind<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ItemKind<'a> {
    Label(&'a str),
    /// It is the `.loc` directive with this index.
    Loc(usize),
    CloseBrace,
    /// It declares registers after the first instruction, and a writer must put it before the function's other statements.
    Hoisted,
    Other,
}

/// An instruction after which control may go somewhere other than to the next.
pub(super) struct Jump<'a> {
    pub instr: usize,
    pub labels: Labels<'a>,
    pub falls_through: bool,
    /// It is an unknown instruction, so its names need not be labels at all.
    pub is_guess: bool,
}

/// Names of labels, with the scope in which they are used.
pub(super) struct Labels<'a> {
    pub scope: usize,
    pub names: SmallVec<[Token<'a>; 1]>,
}

/// A function's statements in the order of its text. Instructions and items go by their index.
#[derive(Default)]
pub(super) struct Body<'a> {
    pub instrs: Vec<Instr>,
    pub sites: Vec<Site>,
    pub items: Vec<Item<'a>>,
    pub locs: Locs<'a>,
    pub names: Names<'a>,
    pub jumps: Vec<Jump<'a>>,
    /// The item of each label, by its scope and its name.
    pub labels: FxHashMap<(usize, &'a str), usize>,
    /// The list of each `.branchtargets`, by the item of its label.
    pub tables: FxHashMap<usize, Labels<'a>>,
    /// The scope around each nested one. The function's own is 0.
    pub outer_scopes: FxHashMap<usize, usize>,
    pub sequences: Sequences,
    /// The names that movable instructions have, besides those of registers.
    pub movable_names: Vec<(usize, Name<'a>)>,
    /// The parameters that are registers, which hold values from the start.
    pub register_parameters: Vec<VReg>,
    pub unknown_opcodes: Vec<String>,
    /// The names of special registers that the function reads.
    pub special_registers: Vec<&'a str>,
    /// Why the function must not be rewritten.
    pub obstacle: Option<String>,
}

struct Reader<'a> {
    function: &'a ptx::Function,
    body: Body<'a>,
    operands: Operands<'a>,
    scope: usize,
    loc: Option<usize>,
    shared_arrays: usize,
    register_results: Vec<VReg>,
    /// The declarations of registers that are in the function's own scope, but after its first instruction.
    late: Vec<Statement<'a>>,
    /// Those are declared already.
    is_hoisting: bool,
    /// The names that instructions have while the function has not declared them.
    outer_names: Vec<&'a str>,
}

/// Reads the function as if its own scope declared all its registers at the top, so that new code can name them anywhere.
pub(super) fn read<'a>(function: &'a ptx::Function, opcodes: &mut Opcodes) -> Result<Body<'a>, Fault> {
    let Reader { body, late, outer_names, .. } = read_with(function, opcodes, &[])?;
    // A register may take over a name of the module, which must keep its meaning in the instructions before.
    if late.is_empty() || outer_names.iter().any(|name| body.names.find(name).is_some()) {
        return Ok(body);
    }
    Ok(read_with(function, opcodes, &late)?.body)
}

fn read_with<'a>(
    function: &'a ptx::Function,
    opcodes: &mut Opcodes,
    hoisted: &[Statement<'a>],
) -> Result<Reader<'a>, Fault> {
    let mut reader = Reader {
        function,
        body: Body { names: Names::new(function), ..Body::default() },
        operands: Operands::default(),
        scope: 0,
        loc: None,
        shared_arrays: 0,
        register_results: Vec::new(),
        late: Vec::new(),
        is_hoisting: !hoisted.is_empty(),
        outer_names: Vec::new(),
    };
    reader.declare_signature()?;
    for statement in hoisted {
        reader.body.names.declare_registers(statement.content)?;
    }

    let text = function.body();
    let most_instructions = memchr::memchr_iter(b';', text.text().as_bytes()).count();
    reader.body.instrs.reserve(most_instructions);
    reader.body.sites.reserve(most_instructions);

    let mut start = text.range().start;
    for statement in ptx::statements(text) {
        let end = end_with_comment(&function.text[..text.range().end], statement.range().end);
        if statement.kind == Kind::Instruction {
            reader.instruction(statement, opcodes)?;
            reader.body.sites.push(Site { range: start..end, loc: reader.loc });
        } else {
            let kind = reader.item(statement)?;
            reader.body.items.push(Item { range: start..end, before: reader.body.instrs.len(), kind });
        }
        start = end;
    }
    if reader.scope != 0 {
        return Err(Fault::new(text.range().end, "a scope is still open here; does a statement lack its `;`?"));
    }
    Ok(reader)
}

/// Returns where a statement ends, with the comment on the rest of its line if it has one.
fn end_with_comment(text: &str, end: usize) -> usize {
    let rest = &text.as_bytes()[end..];
    let blanks = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    match &rest[blanks..] {
        [b'/', b'/', ..] => end + memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
        _ => end,
    }
}

impl<'a> Reader<'a> {
    fn declare_signature(&mut self) -> Result<(), Fault> {
        let signature = self.function.signature();
        for entry in signature.results {
            let registers = self.declare_parameter(entry, Symbol::ReturnValue)?;
            self.register_results.extend(registers);
        }
        for (entry, number) in signature.parameters.into_iter().zip(0..) {
            let registers = self.declare_parameter(entry, Symbol::Parameter(number))?;
            self.body.register_parameters.extend(registers);
        }
        Ok(())
    }

    /// Declares one entry of the signature. Returns its registers, if it is not in the parameter space.
    fn declare_parameter(&mut self, entry: Span<'a>, symbol: Symbol) -> Result<Vec<VReg>, Fault> {
        if entry.text().trim_start().starts_with(".reg") {
            self.body.obstacle = Some("its parameters are registers".into());
            return self.body.names.declare_registers(entry);
        }
        for name in ptx::declared_names(entry.words()) {
            self.body.names.declare(name, symbol);
        }
        Ok(Vec::new())
    }

    fn item(&mut self, statement: Statement<'a>) -> Result<ItemKind<'a>, Fault> {
        let fault = |message: &str| Err(Fault::new(statement.range().start, message));
        let keyword = statement.keyword();
        match statement.kind {
            Kind::Label if !ptx::is_identifier(keyword) => return fault("this is not the name of a label"),
            Kind::Label => {
                if self.body.labels.insert((self.scope, keyword), self.body.items.len()).is_some() {
                    return fault("this scope already has a label of that name");
                }
                return Ok(ItemKind::Label(keyword));
            }
            Kind::LineDirective if keyword == ".loc" => {
                self.loc = self.body.locs.add(statement.content);
                return self
                    .loc
                    .map_or_else(|| fault("`.loc` needs a file, a line and a column"), |loc| Ok(ItemKind::Loc(loc)));
            }
            Kind::OpenBrace if self.body.names.depth() == DEEPEST_SCOPE => {
                return fault(&format!("this is beyond the limit of {DEEPEST_SCOPE} nested scopes"));
            }
            Kind::OpenBrace => {
                let scope = self.body.outer_scopes.len() + 1;
                self.body.outer_scopes.insert(scope, self.scope);
                self.scope = scope;
                self.body.names.open_scope();
            }
            Kind::CloseBrace => {
                let Some(&outer) = self.body.outer_scopes.get(&self.scope) else {
                    return fault("this `}` closes nothing");
                };
                self.scope = outer;
                self.body.names.close_scope();
                return Ok(ItemKind::CloseBrace);
            }
            Kind::FunctionHeader => return fault("a function cannot start inside another; is a `}` missing?"),
            Kind::Declaration if self.is_late(statement) && self.is_hoisting => return Ok(ItemKind::Hoisted),
            Kind::Declaration => {
                self.declaration(statement)?;
                if self.is_late(statement) {
                    self.late.push(statement);
                }
            }
            _ => {}
        }
        Ok(ItemKind::Other)
    }

    fn is_late(&self, declaration: Statement<'_>) -> bool {
        self.scope == 0 && self.body.names.has_started && ptx::qualifiers(declaration.keyword()).next() == Some("reg")
    }

    fn declaration(&mut self, statement: Statement<'a>) -> Result<(), Fault> {
        expect_semicolon(statement)?;
        let words = statement.content.words();
        let is_linkage = |qualifier: &&str| matches!(*qualifier, "extern" | "visible" | "weak");
        let directive = words.clone().flat_map(ptx::qualifiers).find(|qualifier| !is_linkage(qualifier));
        let symbol = match directive.unwrap_or_default() {
            "reg" => return self.body.names.declare_registers(statement.content).map(drop),
            "branchtargets" => {
                let names = statement.content.tokens().filter(|token| ptx::is_identifier(token.text)).collect();
                let label = self.body.items.len().wrapping_sub(1);
                self.body.tables.insert(label, Labels { scope: self.scope, names });
                return Ok(());
            }
            "pragma" | "callprototype" | "calltargets" | "func" => return Ok(()),
            "param" => Symbol::Passed(0),
            "local" => Symbol::Local,
            "shared" => Symbol::Shared(0),
            "global" | "const" => Symbol::Static,
            _ => {
                self.body.obstacle = Some(format!("it has the unknown directive `{}`", statement.keyword()));
                return Ok(());
            }
        };

        ptx::check_declaration(statement)?;
        for (position, name) in ptx::declared_names(words).into_iter().enumerate() {
            let symbol = match symbol {
                Symbol::Passed(_) => Symbol::Passed(statement.range().start + position),
                Symbol::Shared(_) => Symbol::Shared(self.shared_arrays + position),
                other => other,
            };
            self.body.names.declare(name, symbol);
        }
        self.shared_arrays += ptx::declared_by(statement).len();
        Ok(())
    }

    fn instruction(&mut self, statement: Statement<'a>, opcodes: &mut Opcodes) -> Result<(), Fault> {
        let range = statement.range();
        let starts_with_letter =
            |parts: &Parts<'_>| parts.opcode.text().starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let Some(parts) = Parts::of(statement).filter(starts_with_letter) else {
            return Err(Fault::new(range.start, "expected an instruction, a label or a directive"));
        };
        let body = &mut self.body;
        body.names.has_started = true;
        let guard = match parts.guard {
            Some(guard) => Some(predicate(guard.predicate, &body.names)?),
            None => None,
        };
        self.operands.read(parts.operands.tokens, &body.names)?;
        expect_semicolon(statement)?;
        self.outer_names.extend(self.operands.names.iter().filter(|name| name.symbol.is_none()).map(Name::stem));

        let opcode = &*opcodes.get(parts.opcode);
        let source = ParsedInstr {
            opcode,
            operands: &self.operands,
            guard,
            classes: &body.names.classes,
            arrays: &self.function.arrays,
        };
        // Its place is filled in once the blocks are known.
        let id = InstrId { block: BlockId::new(0), index: 0 };
        let mut instr = Instr::new(id, self.function.text.substr(range.clone()), SmallVec::new(), SmallVec::new());
        source.decode(&mut instr);
        add_accesses(&source, &mut instr);
        add_sharing(&source, &mut instr);
        if opcode.family == Family::Stop {
            instr.uses.extend_from_slice(&self.register_results);
        }

        body.sequences.note(&source, &mut body.instrs);
        body.note_names(opcode, &self.operands, &instr, self.function)?;
        body.note_jump(opcode, &self.operands, &instr, self.scope)
            .map_err(|message| Fault::new(range.start, message))?;
        if opcode.results == Results::Unknown && !body.unknown_opcodes.contains(&opcode.text) {
            body.unknown_opcodes.push(opcode.text.clone());
        }
        body.instrs.push(instr);
        Ok(())
    }
}

impl<'a> Body<'a> {
    fn note_names(
        &mut self,
        opcode: &Opcode,
        operands: &Operands<'a>,
        instr: &Instr,
        function: &ptx::Function,
    ) -> Result<(), Fault> {
        for name in &operands.names {
            if instr.purity.is_movable {
                self.movable_names.push((self.instrs.len(), *name));
            }
            if !name.is_special() || matches!(opcode.family, Family::Branch | Family::IndexedBranch | Family::Call) {
                continue;
            }
            if is_numbered_like_register(name.stem()) {
                let message = format!("`{}` is not declared in `{}`", name.stem(), function.name);
                return Err(Fault::new(name.token.offset, message));
            }
            if !self.special_registers.contains(&name.token.text) {
                self.special_registers.push(name.token.text);
            }
        }
        Ok(())
    }

    fn note_jump(
        &mut self,
        opcode: &Opcode,
        operands: &Operands<'a>,
        instr: &Instr,
        scope: usize,
    ) -> Result<(), &'static str> {
        let is_guess = opcode.results == Results::Unknown;
        match (opcode.family, operands.list.len(), operands.names.len()) {
            (Family::Stop, 0, _) | (Family::Branch, 1, 1) | (Family::IndexedBranch, 2, 1) => {}
            (Family::Stop, ..) => return Err("this takes no operand; is its `;` missing?"),
            (Family::Branch, ..) => return Err("a branch takes one label"),
            (Family::IndexedBranch, ..) => return Err("an indexed branch takes an index and the label of a list"),
            (_, _, 1..) if is_guess => {}
            _ => return Ok(()),
        }
        self.jumps.push(Jump {
            instr: self.instrs.len(),
            labels: Labels { scope, names: operands.names.iter().map(|name| name.token).collect() },
            falls_through: is_guess || instr.guard.is_some(),
            is_guess,
        });
        Ok(())
    }
}

fn predicate(token: Token<'_>, names: &Names<'_>) -> Result<VReg, Fault> {
    match names.find(token.text) {
        Some(Symbol::Register { first, lanes: 1 }) if names.classes[VReg::new(first)] == Some(RegClass::Pred) => {
            Ok(VReg::new(first))
        }
        _ => Err(Fault::new(token.offset, format!("`{}` is not a declared predicate", token.text))),
    }
}

fn expect_semicolon(statement: Statement<'_>) -> Result<(), Fault> {
    if statement.content.range().end == statement.range().end {
        return Err(Fault::new(statement.range().start, "this statement has no `;`"));
    }
    Ok(())
}

/// Tells a register that lacks its declaration, such as `%rd7`, from a special register, which may be one of tomorrow's.
fn is_numbered_like_register(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem.len() < name.len() && stem.len() <= "%rd".len() && stem != "%pm"
}
