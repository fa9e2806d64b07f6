//! Every public function with its signature. A release may add to this file; it must not have to change a line of it.

use std::borrow::Cow;
use std::path::PathBuf;
use std::time::Duration;

use regroom::analysis::{Analysis, Pressure};
use regroom::inkwell::module::Module as IrModule;
use regroom::inkwell::values::{AnyValueEnum, FunctionValue, InstructionValue};
use regroom::launches::{self, Launch, Traced};
use regroom::mir::{Block, BlockId, Function, Instr, InstrId, Module, Operand, OperandKind, ParseError, VReg};
use regroom::pass::{Access, Editor, GlobalBuffer, Instruction, Kind, SourceLine};
use regroom::pass::{
    Builder, Declarations, FunctionEditor, FunctionInfo, MachinePass, ModuleInfo, SharedId, SharedTable,
};
use regroom::{BlockSize, Compiler, Error, ErrorKind, Input, Output, RegClass, Target};
use regroom::{Goal, figures};

macro_rules! signatures {
    ($($item:expr => $signature:ty;)*) => { $(let _: $signature = $item;)* };
}

type Fallible<T> = Result<T, Error>;

#[expect(dead_code, reason = "it only has to compile")]
#[expect(clippy::type_complexity, reason = "they are the signatures")]
fn the_api<'a: 'e, 'e>(function: &'a Function, instr: &'a Instr, module: &'a ModuleInfo) {
    signatures! {
        Compiler::new => fn() -> Compiler;
        Compiler::llc => fn(Compiler, PathBuf) -> Compiler;
        Compiler::mcpu => fn(Compiler, &str) -> Fallible<Compiler>;
        Compiler::llc_flag => fn(Compiler, String) -> Compiler;
        Compiler::block => fn(Compiler, BlockSize) -> Compiler;
        Compiler::stop_after => fn(Compiler, String) -> Compiler;
        Compiler::timeout => fn(Compiler, Duration) -> Compiler;
        Compiler::machine_ir => fn(&Compiler, &Input) -> Fallible<Module>;
        Compiler::compile => fn(&Compiler, &Input, &mut [&mut dyn MachinePass]) -> Fallible<Output>;
        Output::ptx => fn(&Output) -> &str;
        Output::table_json => fn(&Output) -> String;
        Output::warnings => fn(&Output) -> &[String];
        Input::read => fn(PathBuf) -> Fallible<Input>;
        Input::from_bytes => fn(String, Vec<u8>) -> Input;
        Error::refused => fn(String) -> Error;
        Error::kind => fn(&Error) -> ErrorKind;
        BlockSize::new => fn(u32, u32, u32) -> Fallible<BlockSize>;
        BlockSize::threads => fn(BlockSize) -> u32;
        BlockSize::dimensions => fn(BlockSize) -> [u32; 3];
        str::parse => fn(&str) -> Fallible<BlockSize>;
        RegClass::units => fn(RegClass) -> u32;
        RegClass::name => fn(RegClass) -> &'static str;

        Module::parse => fn(&str) -> Result<Module, ParseError>;
        Module::functions => fn(&Module) -> &[Function];
        ParseError::line => fn(&ParseError) -> usize;
        ParseError::column => fn(&ParseError) -> usize;
        Function::name => fn(&Function) -> &str;
        Function::block => fn(&Function, BlockId) -> &Block;
        Function::class_name => fn(&Function, VReg) -> Option<&str>;
        function.blocks().next_back() => Option<(BlockId, &Block)>;
        function.instrs().next() => Option<(InstrId, &Instr)>;
        Block::number => fn(&Block) -> u32;
        Block::instrs => fn(&Block) -> &[Instr];
        BlockId::index => fn(BlockId) -> usize;
        VReg::index => fn(VReg) -> usize;
        |block, index| InstrId { block, index } => fn(BlockId, usize) -> InstrId;
        Instr::opcode => fn(&Instr) -> &str;
        Instr::memory_operands => fn(&Instr) -> &str;
        Instr::is_debug => fn(&Instr) -> bool;
        Instr::is_phi => fn(&Instr) -> bool;
        Instr::inline_asm => fn(&Instr) -> Option<Cow<'_, str>>;
        instr.operands().next_back() => Option<Operand<'a>>;
        [instr.defs().next(), instr.uses().next()] => [Option<VReg>; 2];
        Operand::kind => fn(Operand<'a>) -> OperandKind;
        Operand::text => fn(Operand<'a>) -> &'a str;
        Operand::register => fn(Operand<'a>) -> Option<VReg>;
        Operand::immediate => fn(Operand<'a>) -> Option<i64>;
        Operand::name => fn(Operand<'a>) -> Option<Cow<'a, str>>;
        [Operand::is_def, Operand::is_implicit, Operand::is_undef] => [fn(Operand<'a>) -> bool; 3];

        Analysis::new => fn(&Function, Target) -> Fallible<Analysis>;
        [Analysis::successors, Analysis::predecessors] => [fn(&Analysis, BlockId) -> &[BlockId]; 2];
        Analysis::loop_depth => fn(&Analysis, BlockId) -> u32;
        [Analysis::live_in, Analysis::live_out] => [fn(&Analysis, BlockId) -> &[VReg]; 2];
        Analysis::live_after => fn(&Analysis, &Function, InstrId) -> Vec<VReg>;
        Analysis::pressure => fn(&Analysis, InstrId) -> Pressure;
        Analysis::peak => fn(&Analysis) -> Option<InstrId>;
        Analysis::class => fn(&Analysis, VReg) -> Option<RegClass>;
        Pressure::count => fn(Pressure, RegClass) -> u32;
        Pressure::units => fn(Pressure) -> u32;

        module.kernels().next() => Option<&FunctionInfo>;
        ModuleInfo::function => fn(&'a ModuleInfo, &str) -> Option<&'a FunctionInfo>;
        FunctionInfo::name => fn(&FunctionInfo) -> &str;
        FunctionInfo::is_kernel => fn(&FunctionInfo) -> bool;
        FunctionInfo::block => fn(&FunctionInfo) -> Option<BlockSize>;
        Declarations::shared_array => fn(&mut Declarations<'a>, &str) -> SharedId;
        SharedTable::find => fn(&SharedTable, &str) -> Option<SharedId>;
        SharedTable::name => fn(&SharedTable, SharedId) -> &str;
        SharedTable::bytes => fn(&SharedTable, SharedId) -> u64;
        SharedTable::resize => fn(&mut SharedTable, SharedId, u64);
        SharedTable::reserve => fn(&mut SharedTable, SharedId, u64) -> u64;
        SharedTable::cancel => fn(&mut SharedTable, SharedId);
        SharedTable::limit_block => fn(&mut SharedTable, &str, BlockSize);
        FunctionEditor::function => fn(&FunctionEditor<'a>) -> &'a Function;
        <FunctionEditor<'a> as std::ops::DerefMut>::deref_mut => fn(&'e mut FunctionEditor<'a>) -> &'e mut Editor<'a>;
        Builder::constant => fn(&mut Builder<'e, 'a>, i32) -> VReg;
        Builder::add => fn(&mut Builder<'e, 'a>, VReg, VReg) -> Fallible<VReg>;
        Builder::thread_index => fn(&mut Builder<'e, 'a>) -> VReg;
        Builder::shared_address => fn(&mut Builder<'e, 'a>, &SharedTable, SharedId, VReg, u16) -> Fallible<VReg>;
        Builder::load_shared => fn(&mut Builder<'e, 'a>, RegClass, VReg, u32) -> Fallible<VReg>;
        [Builder::load_shared_into, Builder::store_shared] => [fn(&mut Builder<'e, 'a>, VReg, VReg, u32) -> Fallible<()>; 2];
        Builder::inline_ptx => fn(&mut Builder<'e, 'a>, &str, &[RegClass], &[VReg]) -> Fallible<Vec<VReg>>;

        Compiler::dynamic_shared => fn(Compiler, u32) -> Compiler;
        Compiler::opts_in => fn(Compiler) -> Compiler;
        Compiler::function => fn(Compiler, String) -> Compiler;
        Compiler::ptxas => fn(Compiler, PathBuf) -> Compiler;
        Compiler::goal => fn(Compiler, Goal) -> Compiler;
        Compiler::analyze => fn(&Compiler, &Input) -> Fallible<Vec<figures::Function>>;
        Output::demotions => fn(&Output) -> &[figures::Demotion];
        SharedTable::limit_registers => fn(&mut SharedTable, &str, u32);
        SharedTable::global_buffer => fn(&mut SharedTable, &str, u64) -> GlobalBuffer;
        Editor::name => fn(&Editor<'a>) -> &'a str;
        Editor::analysis => fn(&Editor<'a>) -> &'a Analysis;
        Editor::blocks => fn(&Editor<'a>) -> Vec<BlockId>;
        Editor::instructions => fn(&Editor<'a>) -> Vec<Instruction<'a>>;
        Editor::live_after => fn(&Editor<'a>, InstrId) -> Vec<VReg>;
        Editor::register_name => fn(&Editor<'a>, VReg) -> String;
        Editor::at_start => fn(&'e mut Editor<'a>, BlockId) -> Builder<'e, 'a>;
        Editor::at_end => fn(&'e mut Editor<'a>, BlockId) -> Builder<'e, 'a>;
        Editor::before => fn(&'e mut Editor<'a>, InstrId) -> Fallible<Builder<'e, 'a>>;
        Editor::after => fn(&'e mut Editor<'a>, InstrId) -> Fallible<Builder<'e, 'a>>;
        Editor::replace => fn(&'e mut Editor<'a>, InstrId) -> Fallible<Builder<'e, 'a>>;
        Editor::delete => fn(&mut Editor<'a>, InstrId) -> Fallible<()>;
        [Editor::move_before, Editor::move_after, Editor::repeat_before] => [fn(&mut Editor<'a>, InstrId, InstrId) -> Fallible<()>; 3];
        [Editor::replace_input, Editor::replace_result] => [fn(&mut Editor<'a>, InstrId, VReg, VReg) -> Fallible<()>; 2];
        Editor::demotable => fn(&Editor<'a>) -> Vec<VReg>;
        Editor::demote => fn(&mut Editor<'a>, &[VReg], SharedId) -> Fallible<()>;
        Instruction::id => fn(&Instruction<'a>) -> InstrId;
        Instruction::kind => fn(&Instruction<'a>) -> Kind;
        Instruction::results => fn(&'e Instruction<'a>) -> &'e [VReg];
        Instruction::inputs => fn(&'e Instruction<'a>) -> &'e [VReg];
        Instruction::guard => fn(&Instruction<'a>) -> Option<(VReg, bool)>;
        Instruction::access => fn(&Instruction<'a>) -> Option<Access>;
        Instruction::line => fn(&'e Instruction<'a>) -> Option<&'e SourceLine>;
        Builder::copy => fn(&mut Builder<'e, 'a>, VReg, VReg) -> Fallible<()>;
        Builder::global_address => fn(&mut Builder<'e, 'a>, &GlobalBuffer) -> Fallible<VReg>;
        Builder::atomic_add => fn(&mut Builder<'e, 'a>, &GlobalBuffer, u32, VReg) -> Fallible<()>;

        launches::find => fn(&IrModule<'a>) -> Vec<Launch<'a>>;
        Launch::caller => fn(&Launch<'a>) -> FunctionValue<'a>;
        Launch::call => fn(&Launch<'a>) -> InstructionValue<'a>;
        Launch::kernel => fn(&'e Launch<'a>) -> Option<&'e str>;
        Launch::grid => fn(&'e Launch<'a>) -> &'e [Traced<'a>; 3];
        Launch::block => fn(&'e Launch<'a>) -> &'e [Traced<'a>; 3];
        Launch::dynamic_shared => fn(&'e Launch<'a>) -> &'e Traced<'a>;
        Launch::arguments => fn(&'e Launch<'a>) -> Option<&'e [Traced<'a>]>;
        Traced::integer => fn(&Traced<'a>) -> Option<i64>;
        Traced::value => fn(&Traced<'a>) -> Option<AnyValueEnum<'a>>;
        Traced::inputs => fn(&'e Traced<'a>) -> &'e [AnyValueEnum<'a>];
    }
}

/// Private fields decide this, so it is easy to lose unnoticed.
const _: () = {
    const fn crosses_threads<T: Send + Sync + Clone + std::fmt::Debug>() {}
    crosses_threads::<(Compiler, Input, Output, Error, Module, ParseError, Analysis, SharedTable, ModuleInfo)>();
};
