//! One YAML document of a MIR file to a [`Function`].
//!
//! Only `name`, `registers` and `body` are read. A YAML library would lose the layout of the rest.

use arcstr::ArcStr;

use super::parse_error::Fault;
use super::parse_instr::{self, register_number, split_number};
use super::quoting::yaml_scalar;
use super::{Block, Function, Instr, OperandKind, Text, VReg};

const MAX_CLASSES: usize = 1024;

/// Each line with its line end, and its offset.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = &text[start..];
        let length = memchr::memchr(b'\n', rest.as_bytes()).map_or(rest.len(), |newline| newline + 1);
        start += length;
        (length > 0).then(|| (start - length, &rest[..length]))
    })
}

pub(super) fn parse(document: &str) -> Result<Function, Fault> {
    if u32::try_from(document.len()).is_err() {
        return Err(Fault::at(0, "a function's MIR must be under 4 GiB"));
    }
    let source = ArcStr::from(document);
    let mut function = Function {
        name: String::new(),
        header: Text::new(),
        blocks: Default::default(),
        footer: Text::new(),
        block_by_number: Default::default(),
        class_names: Vec::new(),
        classes: Default::default(),
    };
    let body_start = read_header(&source, &mut function)?;
    function.header = source.substr(..body_start);
    let body_end = read_body(&source, body_start, &mut function)?;
    function.footer = source.substr(body_end..);
    if function.blocks.is_empty() {
        return Err(Fault::at(body_start, "the body has no block"));
    }
    function.blocks.iter_mut().for_each(|block| block.instrs.shrink_to_fit());
    check_references(&function)?;
    function.reset_origins();
    Ok(function)
}

/// Returns where the body's text starts.
fn read_header(source: &str, function: &mut Function) -> Result<usize, Fault> {
    let (mut named, mut in_registers) = (false, false);
    for (offset, line) in lines(source).skip(1) {
        if line.starts_with([' ', '-']) {
            if in_registers && line.trim_ascii_start().starts_with('-') {
                read_register(line, function).map_err(|message| Fault::at(offset, message))?;
            }
            continue;
        }
        let Some((key, value)) = line.split_once(':') else { continue };
        in_registers = key == "registers";
        if key == "name" {
            function.name =
                yaml_scalar(value.trim()).ok_or_else(|| Fault::at(offset, "the name's quoting is broken"))?;
            named = true;
        } else if key == "body" {
            return if named { Ok(offset + line.len()) } else { Err(Fault::at(offset, "the function has no `name:`")) };
        }
    }
    Err(Fault::at(source.trim_end().len(), "the function ends before its `body:`"))
}

fn read_register(line: &str, function: &mut Function) -> Result<(), String> {
    let fields = || {
        let fields = line.trim_ascii_start().strip_prefix('-')?.trim_ascii_start().strip_prefix('{')?;
        let (number, rest) = split_number(fields.trim_ascii_start().strip_prefix("id:")?.trim_ascii_start())?;
        let rest = rest.strip_prefix(',')?.trim_ascii_start().strip_prefix("class:")?;
        Some((number, rest[..rest.bytes().position(|byte| matches!(byte, b',' | b'}'))?].trim_ascii()))
    };
    let (number, class) = fields().ok_or("expected `- { id: NUMBER, class: NAME }`")?;
    set_class(function, register_number(number)?, class)
}

fn set_class(function: &mut Function, register: VReg, class: &str) -> Result<(), String> {
    match function.class_name(register) {
        Some(known) if known == class => return Ok(()),
        Some(known) => return Err(format!("{register} has class `{known}` elsewhere")),
        None if function.class_names.len() > MAX_CLASSES => return Err("too many register classes".into()),
        None => {}
    }
    if register.index() >= function.classes.len() {
        function.classes.resize(register.index() + 1, None);
    }
    function.classes[register] = Some(function.intern_class(class));
    Ok(())
}

/// Returns where the last block ends.
fn read_body(source: &ArcStr, start: usize, function: &mut Function) -> Result<usize, Fault> {
    // Text from here on belongs to nothing yet; blank lines and comments go to whatever comes next.
    let mut unclaimed = start;
    for (offset, line) in lines(&source[start..]) {
        let (offset, code) = (start + offset, line.trim_ascii());
        let (code_start, end) = (offset + line.len() - line.trim_ascii_start().len(), offset + line.len());
        if code.is_empty() || code.starts_with(';') || code == "}" {
            continue;
        }
        if !line.starts_with(' ') {
            break;
        }
        if let Some(label) = code.strip_prefix("bb.") {
            let number = split_number(label).filter(|(_, rest)| rest.contains(':')).map(|(number, _)| number);
            let number = number.ok_or_else(|| Fault::at(code_start, "expected a label such as `bb.0:`"))?;
            let block = Block { head: source.substr(unclaimed..end), number, successors: None, instrs: Vec::new() };
            if function.block_by_number.insert(number, function.blocks.push(block)).is_some() {
                return Err(Fault::at(code_start, format!("`bb.{number}` is defined twice")));
            }
        } else if code.starts_with("successors:") || code.starts_with("liveins:") {
            let block = function.blocks.last_mut().filter(|block| block.instrs.is_empty());
            let block =
                block.ok_or_else(|| Fault::at(code_start, "this line belongs directly under a block's label"))?;
            block.head = source.substr(block.head.range().start..end);
            if let Some(list) = code.strip_prefix("successors:") {
                let numbers = successors(list).ok_or_else(|| Fault::at(code_start, "expected a list of `%bb.N`"))?;
                block.successors.get_or_insert_default().extend(numbers);
            }
        } else {
            let instr = parse_instr::parse(source.substr(unclaimed..end), offset - unclaimed);
            let instr = instr.map_err(|fault| fault.shifted(unclaimed))?;
            read_inline_classes(&instr, function)?;
            let block = function.blocks.last_mut();
            block.ok_or_else(|| Fault::at(code_start, "expected a label such as `bb.0:`"))?.instrs.push(instr);
        }
        unclaimed = end;
    }
    Ok(unclaimed)
}

fn successors(list: &str) -> Option<Vec<u32>> {
    let entries = list.split(';').next()?.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(|entry| Some(split_number(entry.strip_prefix("%bb.")?)?.0)).collect()
}

fn operand_fault(instr: &Instr, index: usize, message: String) -> Fault {
    Fault::at(instr.source.range().start + instr.operands[index].span.start as usize, message)
}

/// `%7:b32` gives a class to a register that `registers:` does not list.
fn read_inline_classes(instr: &Instr, function: &mut Function) -> Result<(), Fault> {
    for (index, operand) in instr.operands().enumerate() {
        let Some(register) = operand.register() else { continue };
        let Some(colon) = operand.text().bytes().position(|byte| byte == b':') else { continue };
        let class = &operand.text()[colon + 1..];
        let class = &class[..class.bytes().position(|byte| byte == b'(').unwrap_or(class.len())];
        set_class(function, register, class).map_err(|message| operand_fault(instr, index, message))?;
    }
    Ok(())
}

fn check_references(function: &Function) -> Result<(), Fault> {
    let missing = |number: &u32| !function.block_by_number.contains_key(number);
    for block in &function.blocks {
        if let Some(number) = block.successors.iter().flatten().find(|number| missing(number)) {
            let offset = block.head.range().start + block.head.find(&format!("%bb.{number}")).unwrap_or(0);
            return Err(Fault::at(offset, format!("there is no `bb.{number}`")));
        }
        for instr in &block.instrs {
            for (index, operand) in instr.operands.iter().enumerate() {
                let message = match operand.kind {
                    OperandKind::Block(number) if missing(&number) => format!("there is no `bb.{number}`"),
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
