//! A term as a reader of the source would write it.

use inkwell::targets::TargetData;
use rustc_hash::FxHashMap;

use super::term::{Object, Shape, Term, signed};
use crate::ir::value::{Kind, Opcode, Predicate, Type, TypeKind, Value};
use crate::symbols::terse_name;

pub(super) const UNKNOWN: &str = "unknown";
const MOST_FIELDS: u64 = 32;

/// C's levels of precedence, as far as they are needed.
const ATOM: u8 = 12;
const PREFIX: u8 = 11;
const PRODUCT: u8 = 10;
const SUM: u8 = 9;
const CHOICE: u8 = 1;

pub(super) struct Renderer<'a, 'c> {
    pub layout: &'a TargetData,
    names: FxHashMap<Value<'c>, String>,
}

impl<'a, 'c> Renderer<'a, 'c> {
    /// Values go by their names in the debug information, or else in the IR, or else by their position.
    pub fn new(function: Value<'c>, layout: &'a TargetData) -> Self {
        let (parameters, instructions) = (function.parameters(), function.instructions());
        let mut names = FxHashMap::default();
        for (value, name) in instructions.iter().flat_map(|instruction| instruction.variables_before()) {
            names.entry(value).or_insert(name);
        }
        // Without optimisation, it is the slot that a parameter is copied to that has the name.
        for store in instructions.iter().filter(|instruction| instruction.opcode() == Some(Opcode::LLVMStore)) {
            let &[value, slot] = &store.operands()[..] else { continue };
            if let Some(name) = names.get(&slot).cloned().filter(|_| value.kind() == Kind::LLVMArgumentValueKind) {
                names.entry(value).or_insert(name);
            }
        }
        let in_ir =
            |value: &Value<'c>| Some(value.name().trim_end_matches(".addr").to_owned()).filter(|name| !name.is_empty());
        for (index, parameter) in parameters.iter().enumerate() {
            names.entry(*parameter).or_insert_with(|| in_ir(parameter).unwrap_or_else(|| format!("arg{index}")));
        }
        let slots = instructions.iter().filter(|instruction| instruction.opcode() == Some(Opcode::LLVMAlloca));
        for (index, slot) in slots.enumerate() {
            names.entry(*slot).or_insert_with(|| in_ir(slot).unwrap_or_else(|| format!("local{index}")));
        }
        for instruction in &instructions {
            in_ir(instruction).into_iter().for_each(|name| _ = names.entry(*instruction).or_insert(name));
        }
        Self { layout, names }
    }

    pub fn text(&self, term: &Term<'c>, kind: Option<Type<'c>>) -> String {
        let fields = kind.filter(|kind| (1..=MOST_FIELDS).contains(&kind.field_count()));
        match (fields, &*term.shape) {
            (Some(kind), Shape::Joined(_) | Shape::Constant(_)) => {
                let field = |index| {
                    let (inner, offset) = kind.field(index as i64, self.layout)?;
                    Some(self.text(&term.slice(offset as u64 * 8, inner.bits(self.layout)), Some(inner)))
                };
                let fields: Vec<String> =
                    (0..kind.field_count()).map(|index| field(index).unwrap_or(UNKNOWN.into())).collect();
                format!("{{{}}}", fields.join(", "))
            }
            _ => {
                let is_float = kind.is_some_and(is_floating);
                self.expression(term, is_float).map_or(UNKNOWN.into(), |(text, _)| text)
            }
        }
    }

    fn at(&self, term: &Term<'c>, level: u8, is_float: bool) -> Option<String> {
        let (text, own) = self.expression(term, is_float)?;
        Some(if own < level { format!("({text})") } else { text })
    }

    fn object(&self, object: Object<'c>) -> Option<String> {
        let symbol = || Some(object.value.name()).filter(|name| object.value.is_symbol() && !name.is_empty());
        self.names.get(&object.value).cloned().or_else(|| symbol().map(|name| terse_name(&name).unwrap_or(name)))
    }

    /// With its level. `None` if any part of it is unknown.
    fn expression(&self, term: &Term<'c>, is_float: bool) -> Option<(String, u8)> {
        let named = || Some((self.names.get(&term.origin?)?.clone(), ATOM));
        let list = |parts: &[Term<'c>]| {
            parts
                .iter()
                .map(|part| self.at(part, CHOICE, part.origin.is_some_and(|origin| is_floating(origin.type_of()))))
                .collect::<Option<Vec<_>>>()
        };
        let spelled = || {
            Some(match &*term.shape {
                Shape::Constant(bits) => (number(*bits, term.bits, is_float), ATOM),
                Shape::Slice(whole, 0) if let Some(narrow) = narrow_type(term.bits) => {
                    (format!("({narrow}){}", self.at(whole, PREFIX, false)?), PREFIX)
                }
                Shape::Undefined | Shape::Unknown => return None,
                Shape::Named(value) => (self.names.get(value)?.clone(), ATOM),
                Shape::Address(object, 0) => (format!("&{}", self.object(*object)?), PREFIX),
                Shape::Address(object, offset) => (format!("(char *)&{} + {offset}", self.object(*object)?), SUM),
                Shape::Contents(at) => self.contents(at, term.bits)?,
                Shape::Offset(base, count, 1) => {
                    (format!("(char *){} + {}", self.at(base, PREFIX, false)?, self.at(count, PRODUCT, false)?), SUM)
                }
                Shape::Offset(base, index, _) => (format!("&{}", self.element(base, index)?), PREFIX),
                Shape::Operation(opcode, parts) => self.operation(*opcode, parts, term.bits, is_float)?,
                Shape::Comparison(predicate, left, right) => (
                    format!(
                        "{} {} {}",
                        self.at(left, SUM, false)?,
                        comparison(*predicate),
                        self.at(right, SUM, false)?
                    ),
                    7,
                ),
                Shape::Call(name, parts) => {
                    (format!("{}({})", terse_name(name).unwrap_or(name.clone()), list(parts)?.join(", ")), ATOM)
                }
                Shape::Slice(whole, 0) => self.expression(whole, false).filter(|_| !is_float)?,
                Shape::Slice(whole, from) if !is_float => (format!("{} >> {from}", self.at(whole, SUM, false)?), 8),
                Shape::Joined(parts) if parts[1..].iter().all(|part| part.constant() == Some(0)) => {
                    self.expression(parts.first()?, is_float)?
                }
                Shape::Slice(..) | Shape::Joined(_) => return None,
            })
        };
        spelled().or_else(named)
    }

    fn element(&self, base: &Term<'c>, index: &Term<'c>) -> Option<String> {
        let array = base
            .address()
            .filter(|(_, offset)| *offset == 0)
            .map_or_else(|| self.at(base, ATOM, false), |(object, _)| self.object(object));
        Some(format!("{}[{}]", array?, self.at(index, CHOICE, false)?))
    }

    fn contents(&self, address: &Term<'c>, bits: u64) -> Option<(String, u8)> {
        let is_whole = |object: Object<'c>| {
            object.value.inner_type().is_none_or(|kind| kind.field_count() == 0 || kind.bytes(self.layout) * 8 == bits)
        };
        Some(match &*address.shape {
            Shape::Address(object, 0) if is_whole(*object) => (self.object(*object)?, ATOM),
            Shape::Address(object, offset @ (0 | 4 | 8))
                if object.value.inner_type()?.printed() == "%struct.dim3" && bits == 32 =>
            {
                (format!("{}.{}", self.object(*object)?, ["x", "y", "z"][*offset as usize / 4]), ATOM)
            }
            Shape::Offset(base, index, step) if *step > 1 && step * 8 == bits => (self.element(base, index)?, ATOM),
            _ => (format!("*{}", self.at(address, PREFIX, false)?), PREFIX),
        })
    }

    fn operation(&self, opcode: Opcode, parts: &[Term<'c>], bits: u64, is_float: bool) -> Option<(String, u8)> {
        use Opcode::*;
        let on_floats = matches!(
            opcode,
            LLVMFAdd | LLVMFSub | LLVMFMul | LLVMFDiv | LLVMFNeg | LLVMFPExt | LLVMFPTrunc | LLVMFPToSI | LLVMFPToUI
        );
        let infix = |left: &Term<'c>, sign: &str, right: &Term<'c>, level: u8| {
            // Readers do not know C's order below the sums, and compilers warn about it.
            let [own, next] = if level < SUM { [PREFIX; 2] } else { [level, level + 1] };
            Some((format!("{} {sign} {}", self.at(left, own, on_floats)?, self.at(right, next, on_floats)?), level))
        };
        let constant = parts.get(1).and_then(Term::constant);
        match (opcode, parts) {
            (LLVMSExt, [inner]) if inner.bits == 1 => Some((format!("-{}", self.at(inner, ATOM, false)?), PREFIX)),
            (LLVMZExt, [inner])
                if let (Shape::Slice(whole, 0), Some(narrow)) = (&*inner.shape, narrow_type(inner.bits)) =>
            {
                Some((format!("(unsigned {narrow}){}", self.at(whole, PREFIX, false)?), PREFIX))
            }
            (LLVMZExt | LLVMSExt | LLVMFPExt | LLVMFPTrunc, [inner]) => self.expression(inner, on_floats),
            (LLVMSIToFP | LLVMUIToFP, [inner]) => Some((
                format!("({}){}", if bits == 64 { "double" } else { "float" }, self.at(inner, PREFIX, false)?),
                PREFIX,
            )),
            (LLVMFPToSI | LLVMFPToUI, [inner]) => Some((format!("(int){}", self.at(inner, PREFIX, true)?), PREFIX)),
            (LLVMFNeg, [inner]) => Some((format!("-{}", self.at(inner, PREFIX, true)?), PREFIX)),
            (LLVMSelect, [condition, yes, no]) => {
                let [condition, yes, no] = [(condition, false), (yes, is_float), (no, is_float)]
                    .map(|(part, is_float)| self.at(part, CHOICE + 1, is_float));
                Some((format!("{} ? {} : {}", condition?, yes?, no?), CHOICE))
            }
            (LLVMAdd, [left, _]) if let Some(less) = constant.filter(|&bits_set| signed(bits_set, bits) < 0) => {
                infix(left, "-", &Term::number(less.wrapping_neg(), bits), SUM)
            }
            (LLVMShl, [left, _]) if let Some(by) = constant.filter(|&by| by + 1 < bits.min(64)) => {
                infix(&Term::number(1 << by, bits), "*", left, PRODUCT)
            }
            (LLVMMul, [left, right]) if constant.is_some() => infix(right, "*", left, PRODUCT),
            (_, [left, right]) => {
                let (sign, level) = match opcode {
                    LLVMAdd | LLVMFAdd => ("+", SUM),
                    LLVMSub | LLVMFSub => ("-", SUM),
                    LLVMMul | LLVMFMul => ("*", PRODUCT),
                    LLVMUDiv | LLVMSDiv | LLVMFDiv => ("/", PRODUCT),
                    LLVMURem | LLVMSRem => ("%", PRODUCT),
                    LLVMShl => ("<<", 8),
                    LLVMLShr | LLVMAShr => (">>", 8),
                    LLVMAnd => ("&", 5),
                    LLVMXor => ("^", 4),
                    LLVMOr => ("|", 3),
                    _ => return None,
                };
                infix(left, sign, right, level)
            }
            _ => None,
        }
    }
}

fn is_floating(kind: Type<'_>) -> bool {
    matches!(kind.kind(), TypeKind::LLVMFloatTypeKind | TypeKind::LLVMDoubleTypeKind)
}

fn narrow_type(bits: u64) -> Option<&'static str> {
    [(8, "char"), (16, "short")].into_iter().find(|&(width, _)| width == bits).map(|(_, name)| name)
}

fn number(value: u64, bits: u64, is_float: bool) -> String {
    match (is_float, bits) {
        (true, 32) => format!("{:?}", f32::from_bits(value as u32)),
        (true, 64) => format!("{:?}", f64::from_bits(value)),
        (_, 1) => value.to_string(),
        _ => signed(value, bits).to_string(),
    }
}

fn comparison(predicate: Predicate) -> &'static str {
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
