//! Parses one YAML document of a MIR file into a [`Function`].
//!
//! Only `name`, `registers` and `body` are read. A YAML library would lose the layout of the rest.

use arcstr::{ArcStr, Substr};

use super::function::{Block, Function};
use super::ids::VReg;
use super::instr::Instr;
use super::lines::{Line, lines_from};
use super::operand::OperandKind;
use super::parse_error::SyntaxError;
use super::parse_instr::{self, register_number, split_number};
use super::quoting::yaml_scalar;

const MAX_CLASSES: usize = 1024;
const EXPECTED_LABEL: &str = "expected a label such as `bb.0:`";

pub(super) fn parse(document: &str) -> Result<Function, SyntaxError> {
    if u32::try_from(document.len()).is_err() {
        return Err(SyntaxError::at(0, "a function's MIR must be under 4 GiB"));
    }
    let source = ArcStr::from(document);
    let mut function = Function {
        name: String::new(),
        header: Substr::new(),
        blocks: Default::default(),
        footer: Substr::new(),
        block_by_number: Default::default(),
        class_names: Vec::new(),
        classes: Default::default(),
    };

    let body_start = read_header(&source, &mut function)?;
    function.header = source.substr(..body_start);
    let body_end = read_body(&source, body_start, &mut function)?;
    function.footer = source.substr(body_end..);

    if function.blocks.is_empty() {
        return Err(SyntaxError::at(body_start, "the body has no block"));
    }
    check_references(&function)?;

    for block in &mut function.blocks {
        block.instrs.shrink_to_fit();
    }
    function.reset_origins();
    Ok(function)
}

/// Reads the name and the registers, and returns where the body's text starts.
fn read_header(source: &str, function: &mut Function) -> Result<usize, SyntaxError> {
    let mut is_named = false;
    let mut in_registers = false;
    // The first line is the `---` that opens the document.
    for line in lines_from(source, 0).skip(1) {
        let is_nested = line.text.starts_with([' ', '-']);
        if is_nested {
            if in_registers && line.text.trim_ascii_start().starts_with('-') {
                read_register(line.text, function).map_err(|fault| fault.shifted(line.offset))?;
            }
            continue;
        }

        let Some((key, value)) = line.text.split_once(':') else { continue };
        in_registers = key == "registers";
        match key {
            "name" => {
                let name = yaml_scalar(value.trim());
                function.name = name.ok_or_else(|| SyntaxError::at(line.offset, "the name's quoting is broken"))?;
                is_named = true;
            }
            "body" if is_named => return Ok(line.end()),
            "body" => return Err(SyntaxError::at(line.offset, "the function has no `name:`")),
            _ => {}
        }
    }
    Err(SyntaxError::at(source.trim_end().len(), "the function ends before its `body:`"))
}

fn read_register(line: &str, function: &mut Function) -> Result<(), SyntaxError> {
    let (number, class) =
        number_and_class(line).ok_or_else(|| SyntaxError::here("expected `- { id: NUMBER, class: NAME }`"))?;
    set_class(function, register_number(number)?, class)
}

/// Reads an entry such as `- { id: 7, class: b32, preferred-register: '' }`.
fn number_and_class(line: &str) -> Option<(u32, &str)> {
    let entry = line.trim_ascii_start().strip_prefix('-')?;
    let fields = entry.trim_ascii_start().strip_prefix('{')?;
    let id = fields.trim_ascii_start().strip_prefix("id:")?;
    let (number, rest) = split_number(id.trim_ascii_start())?;

    let class = rest.strip_prefix(',')?.trim_ascii_start().strip_prefix("class:")?;
    let length = class.bytes().position(|byte| matches!(byte, b',' | b'}'))?;
    Some((number, class[..length].trim_ascii()))
}

fn set_class(function: &mut Function, register: VReg, class: &str) -> Result<(), SyntaxError> {
    match function.class_name(register) {
        Some(known) if known == class => return Ok(()),
        Some(known) => return Err(SyntaxError::here(format!("{register} has class `{known}` elsewhere"))),
        None if function.class_names.len() > MAX_CLASSES => return Err(SyntaxError::here("too many register classes")),
        None => {}
    }
    if register.index() >= function.classes.len() {
        function.classes.resize(register.index() + 1, None);
    }
    function.classes[register] = Some(function.intern_class(class));
    Ok(())
}

/// Reads the blocks, and returns where the last one ends.
fn read_body(source: &ArcStr, start: usize, function: &mut Function) -> Result<usize, SyntaxError> {
    // Text from here on belongs to nothing yet; blank lines and comments go to whatever comes next.
    let mut unclaimed = start;
    for line in lines_from(source, start) {
        let code = line.text.trim_ascii();
        if code.is_empty() || code.starts_with(';') || code == "}" {
            continue;
        }
        if !line.text.starts_with(' ') {
            break;
        }

        let at_line = |fault: SyntaxError| fault.shifted(line.code_start());
        if let Some(label) = code.strip_prefix("bb.") {
            read_label(label, source.substr(unclaimed..line.end()), function).map_err(at_line)?;
        } else if code.starts_with("successors:") || code.starts_with("liveins:") {
            read_block_field(source, line, function).map_err(at_line)?;
        } else {
            read_instr(source.substr(unclaimed..line.end()), line, function)?;
        }
        unclaimed = line.end();
    }
    Ok(unclaimed)
}

/// Starts a new block. `label` is the text after `bb.`.
fn read_label(label: &str, head: Substr, function: &mut Function) -> Result<(), SyntaxError> {
    let (number, rest) = split_number(label).ok_or_else(|| SyntaxError::here(EXPECTED_LABEL))?;
    if !rest.contains(':') {
        return Err(SyntaxError::here(EXPECTED_LABEL));
    }

    let id = function.blocks.push(Block { head, number, successors: None, instrs: Vec::new() });
    if function.block_by_number.insert(number, id).is_some() {
        return Err(SyntaxError::here(format!("`bb.{number}` is defined twice")));
    }
    Ok(())
}

/// Adds a `successors:` or `liveins:` line to the head of the last block.
fn read_block_field(source: &ArcStr, line: Line<'_>, function: &mut Function) -> Result<(), SyntaxError> {
    let block = match function.blocks.last_mut() {
        Some(block) if block.instrs.is_empty() => block,
        _ => return Err(SyntaxError::here("this line belongs directly under a block's label")),
    };
    block.head = source.substr(block.head.range().start..line.end());

    if let Some(list) = line.text.trim_ascii().strip_prefix("successors:") {
        let numbers = successors(list).ok_or_else(|| SyntaxError::here("expected a list of `%bb.N`"))?;
        block.successors.get_or_insert_default().extend(numbers);
    }
    Ok(())
}

/// Reads a list such as `%bb.1(0x40000000), %bb.2(0x40000000)`, which a comment may follow.
fn successors(list: &str) -> Option<Vec<u32>> {
    let before_comment = list.split(';').next()?;
    let mut numbers = Vec::new();
    for entry in before_comment.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (number, _probability) = split_number(entry.strip_prefix("%bb.")?)?;
        numbers.push(number);
    }
    Some(numbers)
}

/// Adds the instruction on `line` to the last block. `text` is that line with the comments above it.
fn read_instr(text: Substr, line: Line<'_>, function: &mut Function) -> Result<(), SyntaxError> {
    let text_start = text.range().start;
    let instr = parse_instr::parse(text, line.offset - text_start).map_err(|fault| fault.shifted(text_start))?;
    read_inline_classes(&instr, function)?;

    let Some(block) = function.blocks.last_mut() else {
        return Err(SyntaxError::at(line.code_start(), EXPECTED_LABEL));
    };
    block.instrs.push(instr);
    Ok(())
}

/// Returns a fault at one of the instruction's operands, with its offset in the document.
fn operand_fault(instr: &Instr, index: usize, message: String) -> SyntaxError {
    SyntaxError::at(instr.source.range().start + instr.operands[index].span.start as usize, message)
}

/// Reads the classes in operands such as `%7:b32`, which `registers:` need not list.
fn read_inline_classes(instr: &Instr, function: &mut Function) -> Result<(), SyntaxError> {
    for (index, operand) in instr.operands().enumerate() {
        let Some(register) = operand.register() else { continue };
        let Some(colon) = operand.text().bytes().position(|byte| byte == b':') else { continue };
        let rest = &operand.text()[colon + 1..];
        let length = rest.bytes().position(|byte| byte == b'(').unwrap_or(rest.len());
        set_class(function, register, &rest[..length]).map_err(|fault| operand_fault(instr, index, fault.message))?;
    }
    Ok(())
}

/// Checks that every block that is named exists, and that every register has a class.
fn check_references(function: &Function) -> Result<(), SyntaxError> {
    let is_missing = |number: u32| !function.block_by_number.contains_key(&number);
    for block in &function.blocks {
        if let Some(number) = block.successors.iter().flatten().find(|&&number| is_missing(number)) {
            let offset = block.head.range().start + block.head.find(&format!("%bb.{number}")).unwrap_or(0);
            return Err(SyntaxError::at(offset, format!("there is no `bb.{number}`")));
        }

        for instr in &block.instrs {
            for (index, operand) in instr.operands.iter().enumerate() {
                let message = match operand.kind {
                    OperandKind::Block(number) if is_missing(number) => format!("there is no `bb.{number}`"),
                    OperandKind::Virtual(register) if function.class_name(register).is_none() => {
                        format!("{register} has no register class")
                    }
                    _ => continue,
                };
                return Err(operand_fault(instr, index, message));
            }
        }
    }
    Ok(())
}
