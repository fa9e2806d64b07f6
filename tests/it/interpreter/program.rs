//! A parsed module, in which every name has been resolved.

use super::value::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Global,
    Const,
    Shared,
    Local,
    Param,
}

impl Space {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "global" => Some(Self::Global),
            "const" => Some(Self::Const),
            "shared" | "shared::cta" => Some(Self::Shared),
            "local" => Some(Self::Local),
            "param" => Some(Self::Param),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Module {
    /// These are the global, constant and shared variables, wherever they were declared.
    pub variables: Vec<Variable>,
    pub functions: Vec<Function>,
}

pub struct Variable {
    pub name: String,
    pub space: Space,
    pub element: Type,
    pub alignment: u64,
    /// The dynamic shared array has no size of its own.
    pub bytes: Option<usize>,
    pub initial: Vec<Operand>,
}

#[derive(Default)]
pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub has_body: bool,
    pub parameters: Vec<Operand>,
    pub results: Vec<Operand>,
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    /// Each register has its width here. A vector register is one register for each element.
    pub registers: Vec<u32>,
    /// These are the local variables and parameters, which each call has for itself.
    pub variables: Vec<Variable>,
    /// Each label has the index of the instruction after it here.
    pub labels: Vec<usize>,
    /// Each label of a `.branchtargets` has its targets here.
    pub tables: Vec<(usize, Vec<Operand>)>,
    pub code: Vec<Instruction>,
}

pub struct Instruction {
    pub line: usize,
    pub guard: Option<Operand>,
    /// This is the whole opcode, such as `ld.global.u32`. The fields below hold its parts.
    pub spelling: String,
    pub name: String,
    pub types: Vec<Type>,
    pub space: Option<Space>,
    pub modifiers: Vec<String>,
    pub is_known: bool,
    pub operands: Vec<Operand>,
}

impl Instruction {
    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|own| own == modifier)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    Register(usize),
    Not(Box<Operand>),
    Integer(i128),
    Single(u32),
    Double(u64),
    /// This is a register such as `%tid.y`, with its axis.
    Special(&'static str, usize),
    ModuleVariable(usize),
    FrameVariable(usize),
    Function(usize),
    Label(usize),
    /// This is `a+4`, with or without brackets.
    Sum(Box<Operand>, i128),
    /// This is `generic(a)` in an initialiser.
    Generic(Box<Operand>),
    /// This is `{a, b}`, `(a, b)` or a whole vector register.
    List(Vec<Operand>),
    /// This is `a|b`.
    Pair(Box<Operand>, Box<Operand>),
    Sink,
}
