//! The names that a function declares, scope by scope, and the numbers of its registers.

use fixedbitset::FixedBitSet;
use index_vec::IndexVec;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::code::declarations::{Declaration, Declarations};
use crate::mir::VReg;
use crate::ptx::{self, Additions, Fault, Span};
use crate::target::RegClass;

/// The largest real functions declare a few hundred thousand.
const MOST_REGISTERS: usize = 4_000_000;

/// What a name in a function stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symbol {
    /// It is one register, or a vector of several with consecutive numbers.
    Register {
        first: usize,
        lanes: usize,
    },
    /// It is the function's own parameter with this number.
    Parameter(u32),
    ReturnValue,
    /// It is a `.param` variable for a call that the function makes. The number tells it from its namesakes.
    Passed(usize),
    Local,
    /// It is the function's shared array with this index.
    Shared(usize),
    /// It is a global or constant variable that only this function can name.
    Static,
}

#[derive(Clone, Copy)]
struct Binding {
    depth: usize,
    /// For `%r<N>`, this is `%r0`.
    symbol: Symbol,
    count: usize,
}

/// Front ends declare one range for each type.
const MOST_USUAL: usize = 8;

/// A declaration such as `%rd<9>`. The letters of its name are packed into a number, which is quick to compare.
struct UsualRange {
    letters: u32,
    first: usize,
    count: usize,
}

/// A name, with its N if it was declared as `name<N>`.
type Declared<'a> = (&'a str, Option<usize>);

/// The bindings of each name, from the outermost scope inwards.
type Bindings<'a> = FxHashMap<&'a str, SmallVec<[Binding; 1]>>;

#[derive(Default)]
pub(super) struct Names<'a> {
    singles: Bindings<'a>,
    ranges: Bindings<'a>,
    /// The first few ranges of the function's own scope, which nearly every operand is in.
    usual: SmallVec<[UsualRange; MOST_USUAL]>,
    /// How many names that start with `%` the open nested scopes declare. Any of them may hide a usual one.
    hiding: usize,
    /// What each open nested scope has declared.
    scopes: Vec<Vec<Declared<'a>>>,
    /// The names that mean something else, or nothing, in a part of the function.
    uneven: FxHashSet<Declared<'a>>,
    /// Whether an instruction has been met. What is declared from then on cannot be named at the top.
    pub has_started: bool,
    percent_names: Option<&'a FxHashSet<String>>,
    pub classes: IndexVec<VReg, Option<RegClass>>,
    declarations: Vec<Declaration>,
    confined: FixedBitSet,
    additions: Option<&'a Additions>,
    originals: usize,
    added: usize,
}

/// What is known of the names once the whole function has been read.
pub(super) struct Registers {
    pub classes: IndexVec<VReg, Option<RegClass>>,
    pub declarations: Declarations,
    pub confined: FixedBitSet,
    /// An instruction that has one of these names means something else in another place.
    pub uneven_names: FxHashSet<String>,
}

/// The type in a `.reg` declaration.
struct RegisterType {
    class: RegClass,
    lanes: usize,
    is_byte: bool,
    is_small_float: bool,
}

impl<'a> Names<'a> {
    pub fn new(function: &'a ptx::Function) -> Self {
        Self { additions: function.additions.as_ref(), percent_names: Some(&function.percent_names), ..Self::default() }
    }

    /// Returns whether a name that the function does not declare is that of a special register.
    pub fn is_special(&self, name: &str) -> bool {
        name.starts_with('%') && !self.percent_names.is_some_and(|of_module| of_module.contains(name))
    }

    pub fn depth(&self) -> usize {
        self.scopes.len()
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(Vec::new());
    }

    pub fn close_scope(&mut self) {
        for (name, count) in self.scopes.pop().unwrap_or_default() {
            let bindings = if count.is_some() { &mut self.ranges } else { &mut self.singles };
            bindings.entry(name).or_default().pop();
            self.hiding -= usize::from(name.starts_with('%'));
        }
    }

    pub fn declare(&mut self, name: &'a str, symbol: Symbol) {
        self.bind((name, None), symbol);
    }

    fn bind(&mut self, declared: Declared<'a>, symbol: Symbol) {
        let (name, count) = declared;
        let binding = Binding { depth: self.depth(), symbol, count: count.unwrap_or(1) };
        let bindings = if count.is_some() { &mut self.ranges } else { &mut self.singles };
        bindings.entry(name).or_default().push(binding);

        if let Some(scope) = self.scopes.last_mut() {
            scope.push(declared);
            self.hiding += usize::from(name.starts_with('%'));
        } else if let (Some(count), Symbol::Register { first, lanes: 1 }) = (count, symbol)
            && let (letters, length) = packed_letters(name.as_bytes())
            && length == name.len()
            && self.usual.len() < MOST_USUAL
        {
            self.usual.push(UsualRange { letters, first, count });
        }
        if self.has_started || self.depth() > 0 {
            self.uneven.insert(declared);
        }
    }

    /// Reads a declaration such as `.reg .b32 %r<12>, x`, and returns the numbers of its registers.
    pub fn declare_registers(&mut self, declaration: Span<'a>) -> Result<Vec<VReg>, Fault> {
        let mut tokens = declaration.tokens();
        while tokens.next_if(|token| token.text.starts_with('.') || ptx::integer(token.text).is_some()).is_some() {}
        let start = declaration.range().start;
        let Some(kind) = register_type(tokens.span(start..tokens.offset())) else {
            return Err(Fault::new(start, "these registers have no type that regroom knows"));
        };

        let mut firsts = Vec::new();
        loop {
            let Some(name) = tokens.next_if(|token| ptx::is_identifier(token.text)) else {
                return Err(Fault::new(tokens.offset(), "expected the name of a register"));
            };
            let mut count = None;
            if tokens.next_if(|token| token.text == "<").is_some() {
                count = tokens.next().and_then(|token| usize::try_from(ptx::integer(token.text)?).ok());
                if count.is_none() || tokens.next_if(|token| token.text == ">").is_none() {
                    return Err(Fault::new(name.offset, "expected a count of registers, as in `%r<8>`"));
                }
            }
            let Some(numbers) = self.number((name.text, count), &kind) else {
                return Err(Fault::new(name.offset, format!("this is beyond the limit of {MOST_REGISTERS} registers")));
            };
            if count.is_none() {
                firsts.extend(numbers.map(VReg::new));
            }

            match tokens.next() {
                None => return Ok(firsts),
                Some(token) if token.text == "," => {}
                Some(token) => return Err(Fault::new(token.offset, "expected `,` or `;` before this")),
            }
        }
    }

    /// Gives the registers of one name their numbers, unless there are too many.
    fn number(&mut self, declared: Declared<'a>, kind: &RegisterType) -> Option<std::ops::Range<usize>> {
        let (name, count) = declared;
        let length = count.unwrap_or(1).checked_mul(kind.lanes)?;
        if (self.originals + self.added).checked_add(length)? > MOST_REGISTERS {
            return None;
        }

        // A writer's registers come last, so that the others keep the numbers that they have in the original.
        let first;
        if let Some(additions) = self.additions.filter(|additions| name.starts_with(&additions.register_prefix)) {
            first = additions.first_register + self.added;
            self.added += length;
        } else {
            first = self.originals;
            self.originals += length;
        }
        let numbers = first..first + length;

        // The pointers to the stack frame are ptxas's own, and are counted with its overhead.
        let class = if matches!(declared, ("%SP" | "%SPL", None)) { None } else { Some(kind.class) };
        let bound = self.classes.len().max(numbers.end);
        self.classes.resize(bound, None);
        self.classes.raw[numbers.clone()].fill(class);
        self.confined.grow(bound);
        let is_nested = self.depth() > 0;
        self.confined.set_range(numbers.clone(), is_nested || kind.lanes > 1 || kind.is_byte);

        if length > 0 {
            self.declarations.push(Declaration {
                name: name.into(),
                count,
                lanes: kind.lanes,
                first,
                class,
                is_nested,
                is_small_float: kind.is_small_float,
            });
        }
        self.bind(declared, Symbol::Register { first, lanes: kind.lanes });
        Some(numbers)
    }

    /// Recognises a register such as `%rd12` at the start of `text`, and returns it with the length of its name.
    ///
    /// This is only a short cut, several times as fast as [`Self::find`]. The caller checks that the word ends there.
    #[inline]
    pub fn usual_register(&self, text: &[u8]) -> Option<(VReg, usize)> {
        const MOST_DIGITS: usize = 8;

        let (letters, start) = packed_letters(text);
        let range = self.usual.iter().find(|range| range.letters == letters)?;
        let mut number = 0;
        let mut end = start;
        while let Some(digit @ b'0'..=b'9') = text.get(end)
            && end - start < MOST_DIGITS
        {
            number = 10 * number + usize::from(digit - b'0');
            end += 1;
        }
        if end == start || number >= range.count || self.hiding > 0 {
            return None;
        }
        Some((VReg::new(range.first + number), end))
    }

    /// Returns what `name` means here, if the function declares it.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        let in_range = self.find_in_range(name);
        if let Some(binding) = in_range
            && binding.depth == self.depth()
        {
            return Some(binding.symbol);
        }
        let single = self.singles.get(name).and_then(|bindings| bindings.last()).copied();
        Some([in_range, single].into_iter().flatten().max_by_key(|binding| binding.depth)?.symbol)
    }

    /// As in ptxas, all the digits at the end are the number, so `%r012` is `%r12`, and never belongs to `%r1<4>`.
    fn find_in_range(&self, name: &str) -> Option<Binding> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (stem, number) = name.split_at(name.len() - digits);
        let number: usize = number.parse().ok()?;
        let binding = self.ranges.get(stem)?.iter().rfind(|binding| number < binding.count)?;
        let Symbol::Register { first, lanes } = binding.symbol else { return None };
        Some(Binding { symbol: Symbol::Register { first: first + number * lanes, lanes }, ..*binding })
    }

    /// Ends the function, whose nested scopes have all been closed.
    pub fn finish(mut self) -> Registers {
        let mut uneven_names = FxHashSet::default();
        for &(name, count) in &self.uneven {
            match count {
                Some(count) => uneven_names.extend((0..count).map(|number| format!("{name}{number}"))),
                None => _ = uneven_names.insert(name.to_owned()),
            }
        }
        // This finds both the registers that are declared late and those that a nested scope hides.
        for name in &uneven_names {
            if let Some(Symbol::Register { first, lanes }) = self.find(name) {
                self.confined.insert_range(first..first + lanes);
            }
        }

        self.declarations.sort_by_key(|declaration| declaration.first);
        let Self { classes, declarations, confined, .. } = self;
        Registers { classes, declarations: Declarations(declarations), confined, uneven_names }
    }
}

/// Packs the `%` and up to three letters with which `text` starts into a number. Returns that, and their length.
#[inline]
fn packed_letters(text: &[u8]) -> (u32, usize) {
    if text.first() != Some(&b'%') {
        return (0, 0);
    }
    let mut letters = 1;
    let mut length = 1;
    while let Some(&letter @ b'a'..=b'z') = text.get(length)
        && length <= 3
    {
        letters = letters << 8 | u32::from(letter);
        length += 1;
    }
    (letters, length)
}

fn register_type(words: Span<'_>) -> Option<RegisterType> {
    let mut class = None;
    let mut lanes = 1;
    let mut is_byte = false;
    let mut is_small_float = false;
    for qualifier in words.words().flat_map(ptx::qualifiers) {
        match qualifier {
            "reg" | "align" => {}
            "v2" => lanes = 2,
            "v4" => lanes = 4,
            _ if class.is_some() => return None,
            "pred" => class = Some(RegClass::Pred),
            "b8" | "u8" | "s8" => (class, is_byte) = (Some(RegClass::B16), true),
            "b16" | "u16" | "s16" | "f16" | "bf16" => class = Some(RegClass::B16),
            "b32" | "u32" | "s32" => class = Some(RegClass::B32),
            "f16x2" | "bf16x2" | "tf32" => (class, is_small_float) = (Some(RegClass::B32), true),
            "b64" | "u64" | "s64" => class = Some(RegClass::B64),
            "b128" => class = Some(RegClass::B128),
            "f32" => class = Some(RegClass::F32),
            "f64" => class = Some(RegClass::F64),
            _ => return None,
        }
    }
    Some(RegisterType { class: class?, lanes, is_byte, is_small_float })
}
