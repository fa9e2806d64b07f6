//! The interpreter's own parser. It resolves names as ptxas was seen to:
//!
//! - A register or a variable is visible from its declaration to the end of its scope.
//! - A label is visible in the whole of its scope, also before it is defined.
//! - `%r<3>` hides only the outer `%r0` to `%r2`, and `%r01` is another spelling of `%r1`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use super::opcodes;
use super::program::{Function, Module, Operand, Space, Variable};
use super::tokens::{Tokens, literal};
use super::value::Type;

const SPECIAL_REGISTERS: [&str; 7] = ["%tid", "%ntid", "%ctaid", "%nctaid", "%laneid", "%smid", "%dynamic_smem_size"];

pub fn module(text: &str) -> Result<Module> {
    let mut parser = Parser {
        tokens: Tokens::new(text),
        module: Module::default(),
        function: Function::default(),
        scopes: vec![Scope::default()],
    };
    while !parser.tokens.ahead(0).is_empty() {
        parser.top_level().with_context(|| format!("cannot parse line {}", parser.tokens.line()))?;
    }
    Ok(parser.module)
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Operand>,
    /// A declaration such as `%r<3>` has its registers here, under `%r`.
    numbered: HashMap<&'a str, Vec<Operand>>,
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    module: Module,
    function: Function,
    scopes: Vec<Scope<'a>>,
}

impl<'a> Parser<'a> {
    fn top_level(&mut self) -> Result<()> {
        match self.tokens.take()? {
            ".visible" | ".extern" | ".weak" | ".common" => {}
            ".version" | ".address_size" | ".target" | ".file" => {
                while !self.tokens.ahead(0).starts_with('.') && !self.tokens.ahead(0).is_empty() {
                    self.tokens.take()?;
                }
            }
            ".section" => self.tokens.skip_past("}")?,
            ".pragma" => self.tokens.skip_past(";")?,
            ".entry" => self.function(true)?,
            ".func" => self.function(false)?,
            space @ (".global" | ".const" | ".shared") => self.declarations(space)?,
            other => bail!("unknown directive `{other}`"),
        }
        Ok(())
    }

    fn function(&mut self, is_kernel: bool) -> Result<()> {
        self.scopes.push(Scope::default());
        self.function.is_kernel = is_kernel;
        self.function.results = self.formals()?;
        let name = self.tokens.take()?;
        self.function.name = name.to_owned();
        self.function.parameters = self.formals()?;

        // A definition takes the place of an earlier declaration.
        let functions = &mut self.module.functions;
        let earlier = functions.iter().position(|function| function.name == name);
        let index = earlier.unwrap_or(functions.len());
        if earlier.is_none() {
            functions.push(Function { name: name.to_owned(), ..Function::default() });
            ensure!(
                self.scopes[0].names.insert(name, Operand::Function(index)).is_none(),
                "`{name}` is declared twice"
            );
        }

        self.attributes()?;
        self.function.has_body = !self.tokens.accept(";");
        if self.function.has_body {
            ensure!(!self.module.functions[index].has_body, "`{name}` is defined twice");
            self.tokens.expect("{")?;
            self.scope()?;
        }
        self.scopes.pop();
        let function = std::mem::take(&mut self.function);
        if function.has_body {
            self.module.functions[index] = function;
        }
        Ok(())
    }

    fn formals(&mut self) -> Result<Vec<Operand>> {
        let mut formals = Vec::new();
        if self.tokens.accept("(") {
            while !self.tokens.accept(")") {
                let space = self.tokens.take()?;
                let shape = self.shape()?;
                formals.push(self.declare(space, shape)?);
                self.tokens.accept(",");
            }
        }
        Ok(formals)
    }

    fn attributes(&mut self) -> Result<()> {
        while self.tokens.ahead(0).starts_with('.') {
            match self.tokens.take()? {
                ".maxntid" => self.function.max_threads = Some(self.dimensions()?),
                ".reqntid" => self.function.required_threads = Some(self.dimensions()?),
                ".maxnreg" | ".minnctapersm" => _ = self.tokens.count()?,
                ".pragma" => self.tokens.skip_past(";")?,
                ".noreturn" => {}
                other => bail!("unknown directive `{other}`"),
            }
        }
        Ok(())
    }

    fn dimensions(&mut self) -> Result<[u32; 3]> {
        let mut dimensions = [1; 3];
        for dimension in &mut dimensions {
            *dimension = self.tokens.count()? as u32;
            if !self.tokens.accept(",") {
                break;
            }
        }
        Ok(dimensions)
    }

    /// Reads what follows a `{`, up to and including its `}`.
    fn scope(&mut self) -> Result<()> {
        self.scopes.push(Scope::default());
        self.declare_labels()?;
        while !self.tokens.accept("}") {
            self.statement()?;
        }
        self.scopes.pop();
        Ok(())
    }

    fn declare_labels(&mut self) -> Result<()> {
        let mut depth = 0;
        for distance in 0.. {
            match self.tokens.ahead(distance) {
                "" => bail!("a scope is not closed"),
                "{" => depth += 1,
                "}" if depth == 0 => break,
                "}" => depth -= 1,
                ":" if depth == 0 && distance > 0 => {
                    self.bind(self.tokens.ahead(distance - 1), Operand::Label(self.function.labels.len()))?;
                    self.function.labels.push(0);
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn statement(&mut self) -> Result<()> {
        let line = self.tokens.line();
        match self.tokens.take()? {
            "{" => self.scope()?,
            ".pragma" => self.tokens.skip_past(";")?,
            ".loc" => self.location()?,
            space @ (".reg" | ".local" | ".param" | ".shared") => self.declarations(space)?,
            name if self.tokens.accept(":") => self.label(name)?,
            "@" => {
                let guard = self.primary()?;
                let opcode = self.tokens.take()?;
                self.instruction(line, Some(guard), opcode)?;
            }
            other if other.starts_with('.') => bail!("unknown directive `{other}`"),
            opcode => self.instruction(line, None, opcode)?,
        }
        Ok(())
    }

    fn location(&mut self) -> Result<()> {
        if self.tokens.ahead(3) == "," {
            self.tokens.skip_past("inlined_at")?;
        }
        for _ in ["file", "line", "column"] {
            self.tokens.count()?;
        }
        Ok(())
    }

    fn label(&mut self, name: &str) -> Result<()> {
        let Operand::Label(label) = self.resolve(name)? else { bail!("`{name}` is not a label") };
        self.function.labels[label] = self.function.code.len();
        if self.tokens.accept(".branchtargets") {
            let targets = self.operands(";")?;
            self.function.tables.push((label, targets));
        } else if self.tokens.accept(".callprototype") {
            self.tokens.skip_past(";")?;
        }
        Ok(())
    }

    fn instruction(&mut self, line: usize, guard: Option<Operand>, opcode: &str) -> Result<()> {
        let operands = self.operands(";")?;
        self.function.code.push(opcodes::instruction(line, guard, opcode, operands));
        Ok(())
    }

    fn declarations(&mut self, space: &str) -> Result<()> {
        let shape = self.shape()?;
        self.declare(space, shape)?;
        while self.tokens.accept(",") {
            self.declare(space, shape)?;
        }
        self.tokens.expect(";")
    }

    /// Reads what stands between a state space and a name.
    fn shape(&mut self) -> Result<Shape> {
        let (mut element, mut lanes, mut alignment) = (None, 1, None);
        while let Some(word) = self.tokens.ahead(0).strip_prefix('.') {
            self.tokens.take()?;
            match word {
                "v2" => lanes = 2,
                "v4" => lanes = 4,
                // After the type, an alignment is that of what a pointer points to.
                "align" if element.is_some() => _ = self.tokens.count()?,
                "align" => alignment = Some(self.tokens.count()?),
                "ptr" | "global" | "const" | "shared" => {}
                _ => element = Some(Type::named(word).with_context(|| format!("unknown type `.{word}`"))?),
            }
        }
        let element = element.context("a declaration has no type")?;
        Ok(Shape { element, lanes, alignment: alignment.unwrap_or(lanes * element.bytes()) })
    }

    /// Reads one name of a declaration, with its count, its dimensions or its initialiser.
    fn declare(&mut self, space: &str, shape: Shape) -> Result<Operand> {
        let name = self.tokens.take()?;
        if space == ".reg" && self.tokens.accept("<") {
            let registers = (0..self.tokens.count()?).map(|_| self.new_register(shape)).collect();
            self.tokens.expect(">")?;
            let earlier = self.scopes.last_mut().unwrap().numbered.insert(name, registers);
            ensure!(earlier.is_none(), "`{name}` is declared twice");
            return Ok(Operand::Sink);
        }
        let declared = match Space::named(&space[1..]) {
            Some(space) => self.new_variable(name, space, shape)?,
            None => self.new_register(shape),
        };
        self.bind(name, declared.clone())?;
        Ok(declared)
    }

    fn new_register(&mut self, shape: Shape) -> Operand {
        let first = self.function.registers.len();
        self.function.registers.resize(first + shape.lanes, shape.element.width);
        match shape.lanes {
            1 => Operand::Register(first),
            lanes => Operand::List((first..first + lanes).map(Operand::Register).collect()),
        }
    }

    fn new_variable(&mut self, name: &str, space: Space, shape: Shape) -> Result<Operand> {
        let mut bytes = Some(shape.lanes * shape.element.bytes());
        while self.tokens.accept("[") {
            if self.tokens.accept("]") {
                bytes = None;
            } else {
                let count = self.tokens.count()?;
                bytes = bytes.map(|bytes| bytes * count);
                self.tokens.expect("]")?;
            }
        }
        let mut initial = Vec::new();
        if self.tokens.accept("=") {
            initial = match self.operand()? {
                Operand::List(values) => values,
                value => vec![value],
            };
        }

        let Shape { element, alignment, .. } = shape;
        let variable = Variable { name: name.to_owned(), space, element, alignment: alignment as u64, bytes, initial };
        if matches!(space, Space::Local | Space::Param) {
            self.function.variables.push(variable);
            Ok(Operand::FrameVariable(self.function.variables.len() - 1))
        } else {
            self.module.variables.push(variable);
            Ok(Operand::ModuleVariable(self.module.variables.len() - 1))
        }
    }

    fn bind(&mut self, name: &'a str, meaning: Operand) -> Result<()> {
        let earlier = self.scopes.last_mut().unwrap().names.insert(name, meaning);
        ensure!(earlier.is_none(), "`{name}` is declared twice");
        Ok(())
    }

    fn operands(&mut self, end: &str) -> Result<Vec<Operand>> {
        let mut operands = Vec::new();
        while !self.tokens.accept(end) {
            if !operands.is_empty() {
                self.tokens.expect(",")?;
            }
            operands.push(self.operand()?);
        }
        Ok(operands)
    }

    fn operand(&mut self) -> Result<Operand> {
        let first = self.primary()?;
        if self.tokens.accept("|") {
            Ok(Operand::Pair(first.into(), self.primary()?.into()))
        } else if self.tokens.accept("+") {
            Ok(Operand::Sum(first.into(), self.tokens.integer()?))
        } else {
            Ok(first)
        }
    }

    fn primary(&mut self) -> Result<Operand> {
        Ok(match self.tokens.take()? {
            "_" => Operand::Sink,
            "!" => Operand::Not(self.primary()?.into()),
            "-" => Operand::Integer(-self.tokens.integer()?),
            "{" => Operand::List(self.operands("}")?),
            "(" => Operand::List(self.operands(")")?),
            // Of a texture's coordinates only the first is kept, since no instruction with more is known.
            "[" => self.operands("]")?.into_iter().next().context("an address is empty")?,
            "generic" if self.tokens.accept("(") => {
                let variable = self.operand()?;
                self.tokens.expect(")")?;
                Operand::Generic(variable.into())
            }
            word => match literal(word) {
                Some(number) => number,
                None => self.resolve(word)?,
            },
        })
    }

    fn resolve(&self, word: &str) -> Result<Operand> {
        let (name, lane) = match word.split_once('.') {
            Some((name, lane)) => (name, Some("xyzwrgba".find(lane).context("unknown element of a vector")? % 4)),
            None => (word, None),
        };
        if let Some(special) = SPECIAL_REGISTERS.into_iter().find(|&special| special == name) {
            return Ok(Operand::Special(special, lane.unwrap_or(0)));
        }

        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let number: Option<usize> = name[stem.len()..].parse().ok();
        let numbered = |scope: &'_ Scope| scope.numbered.get(stem)?.get(number?).cloned();
        let found =
            self.scopes.iter().rev().find_map(|scope| scope.names.get(name).cloned().or_else(|| numbered(scope)));
        match (found, lane) {
            (Some(whole), None) => Ok(whole),
            (Some(Operand::List(lanes)), Some(lane)) if lane < lanes.len() => Ok(lanes[lane].clone()),
            _ => bail!("`{word}` is not declared"),
        }
    }
}

/// A shape is what the names of one declaration have in common.
#[derive(Clone, Copy)]
struct Shape {
    element: Type,
    lanes: usize,
    alignment: usize,
}
