//! Spells the instructions of spills and reloads in PTX.

use crate::code::edits::{Edits, Transfer, Width};
use crate::code::function::Code;
use crate::ptx::Function;
use crate::target::RegClass;

/// Makes the new instructions of one function, and names their registers.
pub(super) struct Emitter<'a> {
    code: &'a Code,
    /// The name of each new register starts with this, and nothing else in the function does.
    pub prefix: String,
    words: usize,
    double_words: usize,
    /// The registers that point at the thread's own element of the slab's first row, for each width of row.
    columns: [String; Width::ALL.len()],
}

impl<'a> Emitter<'a> {
    pub fn new(code: &'a Code, function: &Function) -> Self {
        Self { code, prefix: unused_prefix(function), words: 0, double_words: 0, columns: Default::default() }
    }

    /// Returns the declarations of the registers that a pass has `added`, and of those that have been used here.
    pub fn declarations(&self, added: &[RegClass]) -> String {
        let mut text = String::new();
        for (position, class) in added.iter().enumerate() {
            text += &format!("\n\t.reg .{} \t{};", class.name(), added_name(&self.prefix, position));
        }
        if self.words > 0 {
            text += &format!("\n\t.reg .b32 \t{}<{}>;", self.prefix, self.words);
        }
        if self.double_words > 0 {
            text += &format!("\n\t.reg .b64 \t{}_wide<{}>;", self.prefix, self.double_words);
        }
        text
    }

    /// Works out the addresses that the edits need, which is nothing if they spill nothing.
    pub fn prologue(&mut self, edits: &Edits) -> Vec<String> {
        let widths = edits.widths();
        let mut lines = Vec::new();
        if widths.is_empty() {
            return lines;
        }

        let mut define = |opcode: &str, inputs: &str| {
            let result = format!("{}{}", self.prefix, self.words);
            self.words += 1;
            lines.push(format!("{opcode} \t{result}, {inputs};"));
            result
        };
        let mut thread = define("mov.u32", if edits.one_dimensional { "%tid.x" } else { "%tid.z" });
        if !edits.one_dimensional {
            for axis in ["y", "x"] {
                let size = define("mov.u32", &format!("%ntid.{axis}"));
                let position = define("mov.u32", &format!("%tid.{axis}"));
                thread = define("mad.lo.s32", &format!("{thread}, {size}, {position}"));
            }
        }
        let start = define("mov.u32", &edits.slab);
        for width in widths {
            self.columns[width as usize] = define("mad.lo.s32", &format!("{thread}, {}, {start}", width.bytes()));
        }
        lines
    }

    /// The accesses are volatile, or ptxas would turn them back into registers.
    pub fn spill(&mut self, transfer: &Transfer) -> Vec<String> {
        let Parts { value, shape, bits, parts } = self.parts(transfer);
        let mut lines = Vec::new();
        match &parts[..] {
            [low, high] => lines.push(format!("mov.b{} \t{{{low}, {high}}}, {value};", 2 * bits)),
            [word] if *word != value => lines.push(format!("selp.b32 \t{word}, 1, 0, {value};")),
            _ => {}
        }
        for (part, offset) in parts.iter().zip(&transfer.offsets) {
            lines.push(format!(
                "st.volatile.shared{shape}.b{bits} \t[{}+{offset}], {part};",
                self.column(transfer.width)
            ));
        }
        lines
    }

    pub fn reload(&mut self, transfer: &Transfer) -> Vec<String> {
        let Parts { value, shape, bits, parts } = self.parts(transfer);
        let mut lines = Vec::new();
        for (part, offset) in parts.iter().zip(&transfer.offsets) {
            lines.push(format!(
                "ld.volatile.shared{shape}.b{bits} \t{part}, [{}+{offset}];",
                self.column(transfer.width)
            ));
        }
        match &parts[..] {
            [low, high] => lines.push(format!("mov.b{} \t{value}, {{{low}, {high}}};", 2 * bits)),
            [word] if *word != value => lines.push(format!("setp.ne.b32 \t{value}, {word}, 0;")),
            _ => {}
        }
        lines
    }

    fn parts(&mut self, transfer: &Transfer) -> Parts {
        let names: Vec<String> = transfer.values.iter().map(|&value| self.code.register_name(value)).collect();
        let (value, shape) = match &names[..] {
            [name] => (name.clone(), String::new()),
            _ => (format!("{{{}}}", names.join(", ")), format!(".v{}", names.len())),
        };
        let (bits, parts) = match self.code.classes[transfer.values[0]] {
            _ if transfer.offsets.len() == 2 => {
                (8 * transfer.width.bytes(), vec![self.register(transfer.width), self.register(transfer.width)])
            }
            Some(RegClass::Pred) => (32, vec![self.register(Width::Narrow)]),
            Some(RegClass::B16) => (16, vec![value.clone()]),
            class => (32 * class.map_or(1, RegClass::units), vec![value.clone()]),
        };
        Parts { value, shape, bits, parts }
    }

    fn register(&mut self, width: Width) -> String {
        let (kind, count) = match width {
            Width::Narrow => ("", &mut self.words),
            Width::Wide | Width::Quad => ("_wide", &mut self.double_words),
        };
        *count += 1;
        format!("{}{kind}{}", self.prefix, *count - 1)
    }

    fn column(&self, width: Width) -> &str {
        &self.columns[width as usize]
    }
}

pub(super) fn unused_prefix(function: &Function) -> String {
    function.unused_name("%spill")
}

/// Returns the name of the register that a pass has added at this position.
pub(super) fn added_name(prefix: &str, position: usize) -> String {
    format!("{prefix}_pass{position}")
}

/// How a transfer is spelled.
struct Parts {
    /// The register, or the vector of registers with its `shape`, such as `.v4`.
    value: String,
    shape: String,
    /// The bits of each register that is accessed, and the operand of each access.
    bits: u32,
    parts: Vec<String>,
}
