//! Edits of a parsed module's top level, and the slice of it that one kernel needs.

use std::collections::BTreeSet;

use super::function::Function;
use super::module::{Content, Module};
use super::reader::{Kind, Statement, statements};
use super::shared_arrays::{SharedArray, declared_by};
use super::token::{Span, tokens};

/// Returns the declaration of a shared array of bytes.
pub(crate) fn array_declaration(name: &str, bytes: u64, align: u64) -> String {
    format!(".shared .align {align} .b8 {name}[{bytes}];")
}

/// Returns the declaration of one more name for the dynamic shared memory.
pub(crate) fn dynamic_array_declaration(name: &str, align: u64) -> String {
    format!(".extern .shared .align {align} .b8 {name}[];")
}

/// How the part of a module that one kernel needs differs from the module.
pub(crate) struct Slice<'a> {
    pub kernel: &'a Function,
    /// Gives the text to use for another function, by its index.
    pub replaced: &'a dyn Fn(usize) -> Option<&'a Function>,
    /// The functions whose address is to be taken.
    pub pointed_to: Vec<&'a str>,
    /// This goes before the first function.
    pub declaration: String,
    /// A top-level array, and its new size.
    pub resized: Option<(&'a str, u64)>,
}

impl Module {
    /// Declares a variable just before the first function, which is after the module's own as front ends write it.
    pub fn declare(&mut self, declaration: String) {
        let piece = self.before_functions();
        self.pieces[piece].additions.insert(0, Content::Statement(Kind::Declaration, declaration));
    }

    fn before_functions(&self) -> usize {
        let first = self.functions.first().and_then(|function| self.by_name.get(&function.name));
        let is_definition = |&&piece: &&usize| matches!(self.pieces[piece].content, Content::Function(_));
        first.into_iter().flatten().find(is_definition).map_or(self.pieces.len(), |&piece| piece) - 1
    }

    /// Adds the `copy` of the function called `original`. It is declared wherever the original is.
    pub fn add_copy(&mut self, original: &str, copy: Function) {
        let Some(pieces) = self.by_name.get(original) else { return };
        let prototype = format!("{}\n;", copy.header().text().trim_end());
        for &piece in pieces {
            let piece = &mut self.pieces[piece];
            // A copy's own callees are declared before the original's definition, and so are their copies.
            piece.additions.push(match piece.content {
                Content::Function(_) => Content::Function(self.functions.len()),
                Content::Statement(..) => Content::Statement(Kind::Declaration, prototype.clone()),
            });
        }
        self.functions.push(copy);
    }

    /// Gives a shared array a new size. With 0 bytes, it is removed. Returns whether the module declares it.
    pub fn resize_array(&mut self, name: &str, bytes: u64) -> bool {
        let mut is_declared = false;
        for function in &mut self.functions {
            if let Some(position) = function.arrays.iter().position(|array| array.name == name) {
                function.resize_array(position, bytes);
                is_declared = true;
            }
        }
        self.resize_top_level_array(name, bytes) || is_declared
    }

    /// Does the same for an array that is declared outside the functions.
    pub fn resize_top_level_array(&mut self, name: &str, bytes: u64) -> bool {
        let mut is_declared = false;
        for &piece in self.by_name.get(name).into_iter().flatten() {
            let Content::Statement(_, text) = &mut self.pieces[piece].content else { continue };
            if let Some(resized) = with_size(text, name, bytes) {
                *text = resized;
                is_declared = true;
            }
        }
        is_declared
    }

    pub fn realign_top_level_array(&mut self, name: &str, alignment: u64) {
        for &piece in self.by_name.get(name).into_iter().flatten() {
            let Content::Statement(_, text) = &mut self.pieces[piece].content else { continue };
            let declares_it =
                |statement: &Statement<'_>| declared_by(*statement).iter().any(|array| array.name == name);
            let range = statements(Span::whole(text)).find(declares_it).map(|statement| statement.range());
            if let Some(range) = range {
                text.replace_range(range.clone(), &realigned(&text[range], alignment));
            }
        }
    }

    /// Returns the words of initialisers and of debug sections, which may name variables without an instruction.
    pub fn words_of_data(&self) -> impl Iterator<Item = &str> {
        self.statements().flat_map(|(kind, text)| {
            let words = tokens(text).map(|token| token.text);
            words.skip_while(move |&word| kind != Kind::Section && word != "=")
        })
    }

    /// Returns a module with the slice's kernel and all that it names, and without debug information.
    pub fn slice(&self, slice: &Slice<'_>) -> String {
        let mut needed: BTreeSet<usize> = self.common.iter().copied().collect();
        let mut pending: Vec<&str> = [&[slice.kernel.name.as_str()], &slice.pointed_to[..]].concat();
        while let Some(name) = pending.pop() {
            for &piece in self.by_name.get(name).into_iter().flatten() {
                if needed.insert(piece) {
                    // A word may select a part of what it names, as in `vector.x`.
                    let words = tokens(self.text_of(&self.pieces[piece].content));
                    let names = words.filter_map(|token| token.text.split('.').next());
                    pending.extend(names.filter(|name| self.by_name.contains_key(*name)));
                }
            }
        }

        let mut declaration = Some(&slice.declaration);
        let mut text = String::new();
        for piece in needed {
            match &self.pieces[piece].content {
                Content::Statement(_, statement) => {
                    let resized = slice.resized.and_then(|(name, bytes)| with_size(statement, name, bytes));
                    text += resized.as_ref().unwrap_or(statement);
                }
                &Content::Function(index) => {
                    if let Some(declaration) = declaration.take() {
                        text += declaration;
                        text.push('\n');
                    }
                    let own = &self.functions[index];
                    let function = if own.name == slice.kernel.name {
                        slice.kernel
                    } else {
                        (slice.replaced)(index).unwrap_or(own)
                    };
                    text += &function.without(|statement| statement.kind == Kind::LineDirective).text;
                }
            }
            text.push('\n');
        }
        if !slice.pointed_to.is_empty() {
            text += &format!(".global .u64 __regroom$taken[] = {{{}}};\n", slice.pointed_to.join(", "));
        }
        text
    }
}

/// Returns `text` with a new size for the shared array `name`, if it declares that.
fn with_size(text: &str, name: &str, bytes: u64) -> Option<String> {
    // An earlier change of size may have split the declaration into several.
    statements(Span::whole(text)).find_map(|statement| {
        let position = declared_by(statement).iter().position(|array| array.name == name)?;
        let range = statement.range();
        Some([&text[..range.start], &redeclared(statement, position, bytes), &text[range.end..]].concat())
    })
}

impl Function {
    /// Removes some of the function's own arrays and gives others a new alignment, by their names, in one pass over its text.
    pub fn redeclare_arrays(&mut self, is_gone: impl Fn(&str) -> bool, alignment: impl Fn(&str) -> Option<u64>) {
        let mut arrays = self.arrays.iter();
        let body = self.body();
        let mut text = String::new();
        let mut copied = body.range().start;
        for statement in statements(body) {
            let declared: Vec<&SharedArray> = arrays.by_ref().take(declared_by(statement).len()).collect();
            // A declaration of several arrays stays unless all go. One that nothing names takes no room.
            if !declared.is_empty() && declared.iter().all(|array| is_gone(&array.name)) {
                text += &self.text[copied..statement.range().start];
                copied = statement.range().end;
            } else if let Some(alignment) = declared.iter().filter_map(|array| alignment(&array.name)).max() {
                text += &self.text[copied..statement.range().start];
                text += &realigned(&self.text[statement.range()], alignment);
                copied = statement.range().end;
            }
        }
        text += &self.text[copied..body.range().end];
        *self = self.with_body(&text);
    }

    /// Gives the array at `position` among the function's own a new size. With 0 bytes, it is removed.
    fn resize_array(&mut self, position: usize, bytes: u64) {
        let mut earlier = 0;
        let mut edit = None;
        for statement in statements(self.body()) {
            let count = declared_by(statement).len();
            if (earlier..earlier + count).contains(&position) {
                edit = Some((statement.range(), redeclared(statement, position - earlier, bytes)));
            }
            earlier += count;
        }
        let Some((range, text)) = edit else { return };
        self.replace(range, &text);

        let mut arrays = self.arrays.to_vec();
        arrays[position].bytes = bytes;
        if bytes == 0 {
            arrays.remove(position);
        }
        self.arrays = arrays.into();
    }
}

/// Returns a declaration of shared arrays with another alignment.
fn realigned(declaration: &str, alignment: u64) -> String {
    let mut text = declaration.to_owned();
    if let Some(old) = tokens(declaration).skip_while(|token| !token.text.ends_with(".align")).nth(1) {
        text.replace_range(old.range(), &alignment.to_string());
    } else if let Some(space) = tokens(declaration).find(|token| token.text == ".shared") {
        text.insert_str(space.end(), &format!(" .align {alignment}"));
    }
    text
}

/// Returns a declaration in which the array at `position` has a new size. Its other arrays keep their types.
fn redeclared(statement: Statement<'_>, position: usize, bytes: u64) -> String {
    let arrays = declared_by(statement);
    let text = statement.content.text();
    let start_of = |array: &SharedArray| tokens(text).find(|token| token.text == array.name).map(|token| token.offset);
    let mut starts: Vec<usize> = arrays.iter().filter_map(start_of).collect();
    starts.push(text.len());

    let mut declarations = Vec::new();
    for (index, (array, bounds)) in arrays.iter().zip(starts.windows(2)).enumerate() {
        if index != position {
            let declarator = Span::whole(&text[bounds[0]..bounds[1]]).compact();
            declarations.push(format!("{}{};", &text[..starts[0]], declarator.trim_end_matches(',')));
        } else if bytes > 0 {
            // An external array that gets a size is defined here from now on.
            let linkage = [".visible ", ".weak "].into_iter().find(|linkage| text.starts_with(linkage.trim_end()));
            declarations
                .push(linkage.unwrap_or_default().to_owned() + &array_declaration(&array.name, bytes, array.align));
        }
    }
    declarations.join("\n")
}
