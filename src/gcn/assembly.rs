//! Divides llc's assembly into functions and instructions. Each keeps the index of its line, so the text can be edited.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::instruction::Instruction;
use super::scratch::marked_as_spills;

pub(crate) struct Assembly<'a> {
    pub lines: Vec<&'a str>,
    pub functions: Vec<Function<'a>>,
    by_name: BTreeMap<&'a str, usize>,
    /// The symbols that `.set` defines.
    aliases: BTreeSet<&'a str>,
}

#[derive(Default)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    /// Its lines reach up to the next function or the metadata, and so take in the comments on its figures.
    pub lines: Range<usize>,
    pub code: Vec<Instruction<'a>>,
    /// The linker may put another definition in its place.
    pub is_weak: bool,
    /// A kernel's `.amdhsa_` directives without that prefix, each with the index of its line and its value.
    pub descriptor: BTreeMap<&'a str, (usize, &'a str)>,
}

impl Function<'_> {
    /// Returns a field of the kernel's descriptor, unless it is missing or is left to the assembler to work out.
    pub fn field(&self, name: &str) -> Option<u32> {
        self.descriptor.get(name)?.1.parse().ok()
    }

    /// Returns the index of the first instruction that every wave runs, with the registers as the launch has set them.
    ///
    /// A kernel whose arguments are preloaded starts with code that loads them, which newer firmware jumps over.
    pub fn start(&self) -> Option<usize> {
        if self.field("user_sgpr_kernarg_preload_length").unwrap_or(0) == 0 {
            return Some(0);
        }
        let jump = self.code.iter().position(|instruction| instruction.mnemonic == "s_branch")?;
        self.code.get(jump + 1)?.labels.contains(&self.code[jump].arguments).then_some(jump + 1)
    }
}

impl<'a> Assembly<'a> {
    pub fn parse(text: &'a str) -> Self {
        let lines: Vec<&str> = text.lines().collect();
        let mut functions: Vec<Function<'a>> = Vec::new();
        let (mut weak, mut aliases) = (BTreeSet::new(), BTreeSet::new());
        let mut declared = None;
        let mut body: Option<Body<'a>> = None;
        for (index, line) in lines.iter().enumerate() {
            let (statement, comment) = line.split_once(';').unwrap_or((line, ""));
            let statement = statement.trim();
            let (word, rest) = statement.split_once(char::is_whitespace).unwrap_or((statement, ""));
            let rest = rest.trim();
            if word == ".amdgpu_metadata" {
                break;
            }

            if let Some((reader, function)) = body.as_mut().zip(functions.last_mut()) {
                if !reader.read(index, word, rest, comment.trim(), &mut function.code) {
                    body = None;
                }
            } else if word == ".type" {
                declared = rest.strip_suffix("@function").map(|name| name.trim_end().trim_end_matches(','));
            } else if let Some(name) = statement.strip_suffix(':').filter(|&name| declared == Some(name)) {
                let (name, is_weak) = (name.trim_matches('"'), weak.contains(name));
                functions.push(Function { name, lines: index..index, is_weak, ..Function::default() });
                body = Some(Body::default());
            } else if word == ".weak" {
                weak.insert(rest);
            } else if word == ".set" {
                aliases.extend(rest.split_once(',').map(|(name, _)| name));
            } else if rest.starts_with('=') {
                aliases.insert(word);
            } else if let Some((field, function)) = word.strip_prefix(".amdhsa_").zip(functions.last_mut()) {
                function.descriptor.insert(field, (index, rest));
            }
            if let Some(function) = functions.last_mut() {
                function.lines.end = index + 1;
            }
        }
        let by_name = functions.iter().enumerate().map(|(index, function)| (function.name, index)).collect();
        Self { lines, functions, by_name, aliases }
    }

    pub fn function(&self, name: &str) -> Option<&Function<'a>> {
        self.by_name.get(name).map(|&index| &self.functions[index])
    }

    /// Returns whether llc's comments call any instruction of the function or of its callees a spill.
    pub fn has_spills(&self, function: &Function<'a>) -> bool {
        self.callees(function).into_iter().chain([function]).any(|own| !marked_as_spills(&own.code).is_empty())
    }

    /// Returns the functions whose address `caller` takes, or one of those does. A call of an alias may be of any.
    pub fn callees(&self, caller: &Function<'a>) -> Vec<&Function<'a>> {
        let mut found = BTreeSet::new();
        let mut pending = vec![caller];
        while let Some(function) = pending.pop() {
            for operand in function.code.iter().flat_map(Instruction::operands) {
                let Some((symbol, _)) = operand.split_once('@') else { continue };
                if self.aliases.contains(symbol) {
                    return self.functions.iter().filter(|function| function.descriptor.is_empty()).collect();
                }
                if let Some(&index) = self.by_name.get(symbol.trim_matches('"'))
                    && found.insert(index)
                {
                    pending.push(&self.functions[index]);
                }
            }
        }
        found.into_iter().map(|index| &self.functions[index]).collect()
    }
}

/// What the lines before an instruction have said about it.
#[derive(Default)]
struct Body<'a> {
    labels: Vec<&'a str>,
    is_inline: bool,
    source: Option<[u32; 3]>,
}

impl<'a> Body<'a> {
    /// Takes the next line of a function. Returns whether the function goes on.
    fn read(
        &mut self,
        line: usize,
        word: &'a str,
        rest: &'a str,
        comment: &'a str,
        code: &mut Vec<Instruction<'a>>,
    ) -> bool {
        let is_end = matches!(word, ".section" | ".size") || word.starts_with(".Lfunc_end");
        if is_end && !self.is_inline {
            return false;
        }
        if word.is_empty() {
            self.is_inline = comment == ";#ASMSTART" || (self.is_inline && comment != ";#ASMEND");
        } else if let Some(label) = word.strip_suffix(':').filter(|_| rest.is_empty()) {
            self.labels.push(label);
        } else if word == ".loc" {
            let numbers: Vec<u32> = rest.split_whitespace().take(3).map_while(|field| field.parse().ok()).collect();
            self.source = numbers.try_into().ok();
        } else if !matches!(word, ".file" | ".p2align") && !word.starts_with(".cfi_") && !word.starts_with("//") {
            let (labels, is_inline, source) = (std::mem::take(&mut self.labels), self.is_inline, self.source);
            code.push(Instruction { line, labels, mnemonic: word, arguments: rest, comment, is_inline, source });
        }
        true
    }
}
