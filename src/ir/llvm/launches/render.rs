//! Writes a term as an expression in C, as a reader of the source would.
//!
//! Wherever a part cannot be written out, the name of the caller's value that holds it is tried instead. If there is
//! none, the whole expression is unknown, which the methods here return as `None`.

use inkwell::targets::TargetData;
use rustc_hash::FxHashMap;

use super::term::{Object, Shape, Term, signed};
use crate::ir::llvm::value::{Opcode, Predicate, Type, Value};
use crate::ir::plain::Described;
use crate::symbols::terse_name;

/// A larger aggregate is not written field by field.
const MOST_FIELDS: u64 = 32;

/// C's levels of precedence, as far as they are needed, from the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Conditional,
    Or,
    Xor,
    And,
    Comparison,
    Shift,
    Sum,
    Product,
    Prefix,
    Atom,
}

/// A term has no type, so its context says how its bits are to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReadAs {
    Integer,
    Float,
}

impl ReadAs {
    fn of(ty: Option<Type<'_>>) -> Self {
        if ty.is_some_and(Type::is_float_or_double) { Self::Float } else { Self::Integer }
    }

    fn of_operands(opcode: Opcode) -> Self {
        use Opcode::*;
        match opcode {
            LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFNeg | LLVMFPExt | LLVMFPTrunc | LLVMFPToSI
            | LLVMFPToUI => Self::Float,
            _ => Self::Integer,
        }
    }
}

/// The text of an expression, with the precedence of its outermost operator.
struct Expression {
    text: String,
    precedence: Precedence,
}

impl Expression {
    fn new(text: String, precedence: Precedence) -> Self {
        Self { text, precedence }
    }

    fn atom(text: String) -> Self {
        Self::new(text, Precedence::Atom)
    }

    /// Puts a prefix operator or a cast in front.
    fn prefixed(self, operator: &str) -> Self {
        Self::new(format!("{operator}{}", self.at_least(Precedence::Prefix)), Precedence::Prefix)
    }

    /// Returns the text for a place that needs this precedence, in parentheses if it binds more loosely.
    fn at_least(self, needed: Precedence) -> String {
        if self.precedence < needed { format!("({})", self.text) } else { self.text }
    }
}

/// Writes terms over the values of one function.
pub(super) struct Renderer<'a, 'c> {
    layout: &'a TargetData,
    names: ValueNames<'c>,
}

impl<'a, 'c> Renderer<'a, 'c> {
    pub fn new(function: Value<'c>, layout: &'a TargetData) -> Self {
        Self { layout, names: names_of_values(function) }
    }

    /// Returns the text of a term of type `ty`.
    pub fn text(&self, term: &Term<'c>, ty: Option<Type<'c>>) -> String {
        if let Some(ty) = ty
            && (1..=MOST_FIELDS).contains(&ty.field_count())
            && matches!(term.shape(), Shape::Joined(_) | Shape::Constant(_))
        {
            return self.aggregate(term, ty);
        }
        match self.expression(term, ReadAs::of(ty)) {
            Some(expression) => expression.text,
            None => Described::UNKNOWN.to_owned(),
        }
    }

    /// Writes an aggregate as `{a, b}`, in which each field may be unknown by itself.
    fn aggregate(&self, term: &Term<'c>, ty: Type<'c>) -> String {
        let mut fields = Vec::new();
        for index in 0..ty.field_count() {
            fields.push(match ty.field(index as i64, self.layout) {
                Some(field) => {
                    let part = term.slice(field.offset as u64 * 8, field.ty.bits(self.layout));
                    self.text(&part, Some(field.ty))
                }
                None => Described::UNKNOWN.to_owned(),
            });
        }
        format!("{{{}}}", fields.join(", "))
    }

    fn expression(&self, term: &Term<'c>, read_as: ReadAs) -> Option<Expression> {
        self.written_out(term, read_as).or_else(|| self.named(term.origin?))
    }

    fn integer(&self, term: &Term<'c>) -> Option<Expression> {
        self.expression(term, ReadAs::Integer)
    }

    fn named(&self, value: Value<'c>) -> Option<Expression> {
        Some(Expression::atom(self.names.get(&value)?.clone()))
    }

    fn written_out(&self, term: &Term<'c>, read_as: ReadAs) -> Option<Expression> {
        match term.shape() {
            Shape::Constant(value) => Some(Expression::atom(number(*value, term.bits, read_as))),
            Shape::Undefined | Shape::Unknown => None,
            Shape::Named(value) => self.named(*value),
            Shape::Address(object, offset) => self.address(*object, *offset),
            Shape::Contents(address) => self.contents(address, term.bits),
            Shape::Offset { base, index, stride: 1 } => self.byte_offset(base, index),
            Shape::Offset { base, index, .. } => Some(self.element(base, index)?.prefixed("&")),
            Shape::Operation(opcode, operands) => match &operands[..] {
                [operand] => self.unary(*opcode, operand, term.bits),
                [left, right] => self.binary(*opcode, left, right, term.bits),
                [condition, if_true, if_false] => self.select(condition, if_true, if_false, read_as),
                _ => None,
            },
            Shape::Comparison(predicate, left, right) => self.comparison(*predicate, left, right),
            Shape::Call(callee, arguments) => self.call(callee, arguments),
            Shape::Slice(whole, from) => self.slice(whole, *from, term.bits, read_as),
            Shape::Joined(parts) => {
                // Only a value that is padded with zeros has a spelling.
                let (low, padding) = parts.split_first()?;
                if padding.iter().all(Term::is_zero) { self.expression(low, read_as) } else { None }
            }
        }
    }
}

/// These methods write addresses and what is at them.
impl<'c> Renderer<'_, 'c> {
    fn object_name(&self, object: Object<'c>) -> Option<String> {
        if let Some(name) = self.names.get(&object.value) {
            return Some(name.clone());
        }
        let name = object.value.name();
        if !object.value.is_symbol() || name.is_empty() {
            return None;
        }
        Some(terse_name(&name).unwrap_or(name))
    }

    fn address(&self, object: Object<'c>, offset: i64) -> Option<Expression> {
        let name = self.object_name(object)?;
        Some(match offset {
            0 => Expression::new(format!("&{name}"), Precedence::Prefix),
            _ => Expression::new(format!("(char *)&{name} + {offset}"), Precedence::Sum),
        })
    }

    fn byte_offset(&self, base: &Term<'c>, bytes: &Term<'c>) -> Option<Expression> {
        let base = self.integer(base)?.at_least(Precedence::Prefix);
        let bytes = self.integer(bytes)?.at_least(Precedence::Product);
        Some(Expression::new(format!("(char *){base} + {bytes}"), Precedence::Sum))
    }

    fn element(&self, base: &Term<'c>, index: &Term<'c>) -> Option<Expression> {
        let array = match base.start_of_object() {
            Some(object) => self.object_name(object)?,
            None => self.integer(base)?.at_least(Precedence::Atom),
        };
        Some(Expression::atom(format!("{array}[{}]", self.integer(index)?.text)))
    }

    /// Writes the `bits` bits at `address` as a variable, a member or an element if possible, and else with a `*`.
    fn contents(&self, address: &Term<'c>, bits: u64) -> Option<Expression> {
        match address.shape() {
            Shape::Address(object, 0) if self.is_whole_object(*object, bits) => {
                Some(Expression::atom(self.object_name(*object)?))
            }
            Shape::Address(object, offset)
                if let Some(member) = dim3_member(*offset)
                    && object.value.inner_type()?.printed() == "%struct.dim3"
                    && bits == 32 =>
            {
                Some(Expression::atom(format!("{}.{member}", self.object_name(*object)?)))
            }
            Shape::Offset { base, index, stride } if *stride > 1 && stride * 8 == bits => self.element(base, index),
            _ => Some(self.integer(address)?.prefixed("*")),
        }
    }

    /// Returns whether the first `bits` bits of `object` are all of it, and not just its first fields.
    fn is_whole_object(&self, object: Object<'c>, bits: u64) -> bool {
        object.value.inner_type().is_none_or(|ty| ty.field_count() == 0 || ty.bytes(self.layout) * 8 == bits)
    }
}

/// These methods write computations.
impl<'c> Renderer<'_, 'c> {
    fn unary(&self, opcode: Opcode, operand: &Term<'c>, bits: u64) -> Option<Expression> {
        use Opcode::*;
        if opcode == LLVMZExt
            && let Shape::Slice(whole, 0) = operand.shape()
            && let Some(narrow) = narrow_type(operand.bits)
        {
            return Some(self.integer(whole)?.prefixed(&format!("(unsigned {narrow})")));
        }

        let inner = self.expression(operand, ReadAs::of_operands(opcode))?;
        Some(match opcode {
            // Extending the sign of a truth value gives 0 or -1.
            LLVMSExt if operand.bits == 1 => {
                Expression::new(format!("-{}", inner.at_least(Precedence::Atom)), Precedence::Prefix)
            }
            // C makes these conversions without a cast.
            LLVMZExt | LLVMSExt | LLVMFPExt | LLVMFPTrunc => inner,
            LLVMSIToFP | LLVMUIToFP if bits == 64 => inner.prefixed("(double)"),
            LLVMSIToFP | LLVMUIToFP => inner.prefixed("(float)"),
            LLVMFPToSI | LLVMFPToUI => inner.prefixed("(int)"),
            LLVMFNeg => inner.prefixed("-"),
            _ => return None,
        })
    }

    /// Undoes the optimiser's canonical forms, so that `n + -1` reads `n - 1`, and `n << 2` and `n * 4` read `4 * n`.
    fn binary(&self, opcode: Opcode, left: &Term<'c>, right: &Term<'c>, bits: u64) -> Option<Expression> {
        use Opcode::*;
        match (opcode, right.constant()) {
            (LLVMAdd, Some(addend)) if signed(addend, bits) < 0 => {
                self.infix(LLVMSub, left, &Term::number(addend.wrapping_neg(), bits))
            }
            // The factor must stay clear of the sign bit.
            (LLVMShl, Some(distance)) if distance < bits.min(64).saturating_sub(1) => {
                self.infix(LLVMMul, &Term::number(1 << distance, bits), left)
            }
            (LLVMMul, Some(_)) => self.infix(LLVMMul, right, left),
            _ => self.infix(opcode, left, right),
        }
    }

    fn infix(&self, opcode: Opcode, left: &Term<'c>, right: &Term<'c>) -> Option<Expression> {
        let (operator, precedence) = infix_operator(opcode)?;
        let (left_needs, right_needs) = match precedence {
            Precedence::Product => (Precedence::Product, Precedence::Prefix),
            Precedence::Sum => (Precedence::Sum, Precedence::Product),
            // Few readers know C's order below the sums, and compilers warn about relying on it.
            _ => (Precedence::Prefix, Precedence::Prefix),
        };

        let read_as = ReadAs::of_operands(opcode);
        let left = self.expression(left, read_as)?.at_least(left_needs);
        let right = self.expression(right, read_as)?.at_least(right_needs);
        Some(Expression::new(format!("{left} {operator} {right}"), precedence))
    }

    fn select(
        &self,
        condition: &Term<'c>,
        if_true: &Term<'c>,
        if_false: &Term<'c>,
        read_as: ReadAs,
    ) -> Option<Expression> {
        let condition = self.integer(condition)?.at_least(Precedence::Or);
        let if_true = self.expression(if_true, read_as)?.at_least(Precedence::Or);
        let if_false = self.expression(if_false, read_as)?.at_least(Precedence::Or);
        Some(Expression::new(format!("{condition} ? {if_true} : {if_false}"), Precedence::Conditional))
    }

    fn comparison(&self, predicate: Predicate, left: &Term<'c>, right: &Term<'c>) -> Option<Expression> {
        let left = self.integer(left)?.at_least(Precedence::Sum);
        let right = self.integer(right)?.at_least(Precedence::Sum);
        Some(Expression::new(format!("{left} {} {right}", comparison_operator(predicate)), Precedence::Comparison))
    }

    fn call(&self, callee: &str, arguments: &[Term<'c>]) -> Option<Expression> {
        let mut texts = Vec::new();
        for argument in arguments {
            let read_as = ReadAs::of(argument.origin.map(Value::type_of));
            texts.push(self.expression(argument, read_as)?.text);
        }
        let name = terse_name(callee).unwrap_or_else(|| callee.to_owned());
        Some(Expression::atom(format!("{name}({})", texts.join(", "))))
    }

    fn slice(&self, whole: &Term<'c>, from: u64, bits: u64, read_as: ReadAs) -> Option<Expression> {
        let whole = self.integer(whole)?;
        match (from, narrow_type(bits)) {
            (0, Some(narrow)) => Some(whole.prefixed(&format!("({narrow})"))),
            // C has no operator that takes the bits of an integer for a float.
            _ if read_as == ReadAs::Float => None,
            (0, None) => Some(whole),
            _ => Some(Expression::new(format!("{} >> {from}", whole.at_least(Precedence::Sum)), Precedence::Shift)),
        }
    }
}

type ValueNames<'c> = FxHashMap<Value<'c>, String>;

/// Names each value as the debug information does, or else as the IR does. A parameter or a stack slot that has
/// neither name goes by its position.
fn names_of_values(function: Value<'_>) -> ValueNames<'_> {
    let instructions = function.instructions();
    let mut names = names_in_debug_info(&instructions);

    let parameters = function.parameters();
    for &value in parameters.iter().chain(&instructions) {
        // clang calls the slot of a parameter `n.addr`.
        let name = value.name().trim_end_matches(".addr").to_owned();
        if !name.is_empty() {
            names.entry(value).or_insert(name);
        }
    }

    for (index, parameter) in parameters.into_iter().enumerate() {
        names.entry(parameter).or_insert_with(|| format!("arg{index}"));
    }
    let slots = instructions.into_iter().filter(|instruction| instruction.has_opcode(Opcode::LLVMAlloca));
    for (index, slot) in slots.enumerate() {
        names.entry(slot).or_insert_with(|| format!("local{index}"));
    }
    names
}

fn names_in_debug_info<'c>(instructions: &[Value<'c>]) -> ValueNames<'c> {
    let mut names = ValueNames::default();
    for (value, name) in instructions.iter().flat_map(|instruction| instruction.variables_before()) {
        names.entry(value).or_insert(name);
    }

    // Without optimisation, it is the slot that a parameter is copied to that has the name.
    for store in instructions.iter().filter(|instruction| instruction.has_opcode(Opcode::LLVMStore)) {
        if let [value, slot] = store.operands()[..]
            && value.is_parameter()
            && let Some(name) = names.get(&slot).cloned()
        {
            names.entry(value).or_insert(name);
        }
    }
    names
}

/// Returns the name of an integer type that is narrower than `int`.
fn narrow_type(bits: u64) -> Option<&'static str> {
    match bits {
        8 => Some("char"),
        16 => Some("short"),
        _ => None,
    }
}

fn dim3_member(offset: i64) -> Option<&'static str> {
    match offset {
        0 => Some("x"),
        4 => Some("y"),
        8 => Some("z"),
        _ => None,
    }
}

fn number(value: u64, bits: u64, read_as: ReadAs) -> String {
    match (read_as, bits) {
        (ReadAs::Float, 32) => format!("{:?}", f32::from_bits(value as u32)),
        (ReadAs::Float, 64) => format!("{:?}", f64::from_bits(value)),
        (_, 1) => value.to_string(),
        _ => signed(value, bits).to_string(),
    }
}

fn infix_operator(opcode: Opcode) -> Option<(&'static str, Precedence)> {
    use Opcode::*;
    Some(match opcode {
        LLVMAdd | LLVMFAdd => ("+", Precedence::Sum),
        LLVMSub | LLVMFSub => ("-", Precedence::Sum),
        LLVMMul | LLVMFMul => ("*", Precedence::Product),
        LLVMUDiv | LLVMSDiv | LLVMFDiv => ("/", Precedence::Product),
        LLVMURem | LLVMSRem => ("%", Precedence::Product),
        LLVMShl => ("<<", Precedence::Shift),
        LLVMLShr | LLVMAShr => (">>", Precedence::Shift),
        LLVMAnd => ("&", Precedence::And),
        LLVMXor => ("^", Precedence::Xor),
        LLVMOr => ("|", Precedence::Or),
        _ => return None,
    })
}

fn comparison_operator(predicate: Predicate) -> &'static str {
    use Predicate::*;
    match predicate {
        LLVMIntEQ => "==",
        LLVMIntNE => "!=",
        LLVMIntUGT | LLVMIntSGT => ">",
        LLVMIntUGE | LLVMIntSGE => ">=",
        LLVMIntULT | LLVMIntSLT => "<",
        LLVMIntULE | LLVMIntSLE => "<=",
    }
}
