//! The effect of a call into the CUDA or HIP runtime.

use super::calls::{Called, Calls, Configuration, Found, Path, Typed};
use super::runtime::Role;
use super::step::Frame;
use super::term::{Shape, Term};
use crate::ir::value::{TypeKind, Value};

const MOST_ARGUMENTS: u64 = 4096;
const DIM3_BITS: u64 = 96;

impl<'c> Calls<'_, 'c> {
    /// `None` if the call does not have the shape that its name promises.
    pub fn runtime_call(
        &self,
        role: Role,
        frame: &Frame<'_, 'c>,
        path: &mut Path<'c>,
        call: Value<'c>,
        inputs: &[Term<'c>],
    ) -> Option<Called<'c>> {
        let mut rest = call.arguments().into_iter().zip(inputs.iter().cloned());
        let mut next = || rest.next().map(|(_, input)| input);
        let field =
            |path: &Path<'c>, record: &Term<'c>, offset, bytes| frame.load(&record.plus(offset), bytes, &path.memory);
        let (handle, configuration, array) = match role {
            Role::Configure => {
                let [grid, block] = self.two_dim3(frame, path, &mut rest)?;
                path.configuration = Some(Configuration { grid, block, shared: rest.next()?.1 });
                return Some(Called::Returned);
            }
            Role::Pop => {
                let Configuration { grid, block, shared } =
                    path.configuration.clone().unwrap_or_else(Configuration::unknown);
                [grid, block, shared, Term::unknown(64)]
                    .into_iter()
                    .zip(inputs)
                    .for_each(|(value, to)| path.memory.write(to, value));
                return Some(Called::Returned);
            }
            Role::SetUpArgument => {
                let (address, bytes) = (next()?, next()?.constant());
                path.set_up.push(self.argument_at(frame, path, &address, bytes));
                return Some(Called::Returned);
            }
            Role::LaunchConfigured => {
                let configuration = path.configuration.take().unwrap_or_else(Configuration::unknown);
                let arguments = Some(std::mem::take(&mut path.set_up));
                return Some(Called::Launched(Box::new(Found { handle: next()?, configuration, arguments })));
            }
            Role::Launch => {
                let handle = rest.next()?.1;
                let [grid, block] = self.two_dim3(frame, path, &mut rest)?;
                let (array, shared) = (rest.next()?.1, rest.next()?.1);
                (handle, Configuration { grid, block, shared }, array)
            }
            Role::LaunchExtended => {
                let record = next()?;
                let [grid, block, shared] =
                    [(0, 12), (12, 12), (24, 8)].map(|(offset, bytes)| field(path, &record, offset, bytes));
                (next()?, Configuration { grid, block, shared }, next()?)
            }
            Role::LaunchFromModule => {
                let [grid, block] =
                    [inputs.get(1..4)?, inputs.get(4..7)?].map(|sizes| Term::joined(sizes.iter().cloned()));
                // With a null array, the arguments are packed into `extra`.
                let array = inputs
                    .get(9)
                    .filter(|array| array.constant().is_none())
                    .cloned()
                    .unwrap_or_else(|| Term::unknown(64));
                (Term::unknown(64), Configuration { grid, block, shared: inputs.get(7)?.clone() }, array)
            }
            Role::GraphNode => {
                let fields = [(0, 8), (8, 12), (20, 12), (32, 4), (40, 8)];
                let [handle, grid, block, shared, array] =
                    fields.map(|(offset, bytes)| inputs.last().map(|record| field(path, record, offset, bytes)));
                (
                    handle?,
                    Configuration { grid: grid?, block: block?, shared: shared? },
                    array.filter(|array| array.constant().is_none()).unwrap_or_else(|| Term::unknown(64)),
                )
            }
        };
        let arguments = self.arguments_in(frame, path, &array);
        // The kernel may write to host memory whose address it is given.
        arguments.iter().flatten().for_each(|(_, argument)| path.memory.escape(argument));
        Some(Called::Launched(Box::new(Found { handle, configuration, arguments })))
    }

    /// A `dim3` comes as `i64, i32` on x86-64, as `[2 x i64]` on AArch64 and POWER, and by pointer on Windows.
    fn two_dim3(
        &self,
        frame: &Frame<'_, 'c>,
        path: &Path<'c>,
        rest: &mut impl Iterator<Item = (Value<'c>, Term<'c>)>,
    ) -> Option<[Term<'c>; 2]> {
        let mut one = || match rest.next()? {
            (operand, address) if operand.type_of().kind() == TypeKind::LLVMPointerTypeKind => {
                Some(frame.load(&address, DIM3_BITS / 8, &path.memory))
            }
            (_, whole) if whole.bits >= DIM3_BITS => Some(whole.slice(0, DIM3_BITS)),
            (_, front) => Some(Term::joined([front, rest.next()?.1])).filter(|whole| whole.bits == DIM3_BITS),
        };
        Some([one()?, one()?])
    }

    /// The array of pointers says nothing of its length, so it must be a slot whose written part is all known.
    fn arguments_in(&self, frame: &Frame<'_, 'c>, path: &Path<'c>, array: &Term<'c>) -> Option<Vec<Typed<'c>>> {
        if array.constant() == Some(0) {
            return Some(Vec::new());
        }
        let (object, offset) = array.address()?;
        let count = if object.value.is_symbol() { 1 } else { object.value.operands().first()?.constant_bits()? };
        let bytes =
            object.value.inner_type()?.bytes(self.layout).checked_mul(count)?.checked_sub(offset.try_into().ok()?)?;
        let width = array.bits / 8;
        let slots = (0..bytes.checked_div(width)?.min(MOST_ARGUMENTS))
            .map(|index| frame.load(&array.plus((index * width) as i64), width, &path.memory));
        let pointers = slots.take_while(|pointer| *pointer.shape != Shape::Undefined && pointer.constant() != Some(0));
        let is_lost = |pointer: &Term<'c>| matches!(&*pointer.shape, Shape::Contents(at) if at.address().is_some_and(|(slot, _)| slot == object));
        pointers.map(|pointer| (!is_lost(&pointer)).then(|| self.argument_at(frame, path, &pointer, None))).collect()
    }

    fn argument_at(&self, frame: &Frame<'_, 'c>, path: &Path<'c>, address: &Term<'c>, bytes: Option<u64>) -> Typed<'c> {
        let whole = address.address().filter(|(_, offset)| *offset == 0).map(|(object, _)| object);
        let copied = |object| path.copies.iter().rev().find(|(copy, _)| *copy == object).map(|(_, kind)| *kind);
        let kind = whole.and_then(|object| object.value.inner_type().or_else(|| copied(object)));
        let kind = kind.filter(|kind| bytes.is_none_or(|bytes| bytes == kind.bytes(self.layout)));
        match bytes.or(kind.map(|kind| kind.bytes(self.layout))) {
            Some(bytes) => (kind, frame.load(address, bytes, &path.memory)),
            None => (None, Term::new(Shape::Contents(address.clone()), 0)),
        }
    }
}

impl Configuration<'_> {
    fn unknown() -> Self {
        Self { grid: Term::unknown(DIM3_BITS), block: Term::unknown(DIM3_BITS), shared: Term::unknown(64) }
    }
}
