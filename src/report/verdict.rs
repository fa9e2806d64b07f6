//! Words a kernel's verdict: what is wrong, where, and what to change.

use super::amd_verdict;
use super::cure::cure_sentence;
use super::figures::{limiter_unit, occupancy_unit};
use super::names::{full_name, own_place};
use super::short_names::ShortNames;
use super::text::{FAINT, PLACE, STRONG, WORSE, counted, paint, printable, shortened};
use crate::explain::{Role, own_frame};
use crate::inspect::{self, Analyzed, Fault, FunctionFigures, Problem, Restraint, Severity, Stage};
use crate::ir::Frame;
use crate::sass::FrameCause;
use crate::target::nvptx::occupancy::{MOST_REGISTERS, REGISTER_FILE, REGISTER_STEP, WARP, threads_for};
use crate::target::{BlockSize, Target};

const WIDEST_QUOTE: usize = 100;

/// One point of a verdict, in words.
pub(super) struct Point<'a> {
    pub severity: Severity,
    /// The rest of a sentence whose subject is the kernel, without its full stop.
    pub predicate: String,
    /// The line, with the calls that it was inlined at. It is empty if there is none.
    pub frames: &'a [Frame],
    pub cures: Vec<String>,
}

impl Point<'_> {
    pub fn sentence(&self) -> String {
        format!("It {}.", self.predicate)
    }

    /// Returns the point and its cures on one line.
    pub fn line(&self, subject: &str) -> String {
        let cures: String = self.cures.iter().map(|cure| format!(" {cure}")).collect();
        format!("{subject} {}.{cures}", self.predicate)
    }
}

/// Returns the function's verdict, the worst point first. A device function has none.
pub(super) fn of<'a>(analyzed: &Analyzed, function: &'a FunctionFigures) -> Vec<Point<'a>> {
    function.verdict().iter().map(|point| worded(analyzed, function, point)).collect()
}

pub(super) fn worded<'a>(analyzed: &Analyzed, function: &FunctionFigures, point: &'a inspect::Point) -> Point<'a> {
    let mut cures: Vec<String> = point.cures.iter().map(|cure| cure_sentence(function, cure)).collect();
    for later in cures.iter_mut().skip(1) {
        *later = format!("Or {}{}", later[..1].to_lowercase(), &later[1..]);
    }
    Point {
        severity: point.severity(),
        predicate: predicate(analyzed, function, &point.problem),
        frames: point.place.as_ref().map_or(&[], |place| &place.frames),
        cures,
    }
}

/// Returns the verdict as `--explain` prints it.
pub(super) fn verdict_text(analyzed: &Analyzed, function: &FunctionFigures, names: &ShortNames<'_>) -> String {
    let mut title = format!("Verdict on {}", names.labelled(function));
    if let Some(gpu) = analyzed.gpu_of(function).filter(|_| analyzed.gpu.is_none()) {
        title += &format!(" for {gpu}");
    }
    let mut text = format!("{}\n", paint(STRONG, title + ":"));
    for point in of(analyzed, function) {
        let sentence =
            if point.severity == Severity::Fault { paint(WORSE, point.sentence()) } else { point.sentence() };
        text += &format!("  {sentence}\n");
        if let Some(frame) = own_frame(point.frames) {
            text += &format!("    {}", paint(PLACE, own_place(point.frames)));
            if let Some(line) = analyzed.sources.quote(frame).filter(|line| !line.is_empty()) {
                text += &format!(" {} {}", paint(FAINT, "|"), shortened(line, WIDEST_QUOTE));
            }
            text.push('\n');
        }
        for cure in point.cures {
            text += &format!("    - {cure}\n");
        }
    }
    text
}

fn predicate(analyzed: &Analyzed, function: &FunctionFigures, problem: &Problem) -> String {
    let unit = occupancy_unit(analyzed.target);
    let resident = function.residency().map_or(0, |residency| residency.resident);
    let limiter = function.residency().map_or("", |residency| residency.limiter);
    match *problem {
        Problem::Fault(ref fault) => fault_predicate(function, fault, analyzed.gpu_of(function).unwrap_or("its GPU")),
        Problem::Spills { ref restraint, .. } if analyzed.target == Target::Amdgpu => {
            amd_verdict::spills_predicate(function, restraint)
        }
        Problem::CalleeSpills { ref restraint, .. } => amd_verdict::spills_predicate(function, restraint),
        Problem::SgprSpills(count) => format!("spills {} to the lanes of VGPRs", counted(count, "SGPR")),
        Problem::Frame { bytes, cause: None } if analyzed.target == Target::Amdgpu => {
            format!("spills no VGPRs itself, and has {} of scratch for local arrays or calls", counted(bytes, "byte"))
        }
        Problem::Spills { bytes, ref restraint } => {
            format!("has {bytes} bytes of spills{}", restraint_clause(function, bytes, restraint))
        }
        Problem::Frame { bytes, cause } => frame_predicate(function, bytes, cause),
        Problem::LooseBounds { most, launched, cap } => format!(
            "is launched with {launched} threads, and its bounds are for {most}, which holds it to {cap} registers"
        ),
        Problem::Floor(floor) => format!(
            "stays at {resident} {unit}: one `{}` instruction sets a floor of {floor} registers, and ptxas refuses a \
             lower cap",
            function.claims().floor_instruction()
        ),
        Problem::Step { used, most, resident: more } => {
            let about = if function.estimated_registers().is_some() { "about " } else { "" };
            let resource = limiter_unit(limiter);
            format!("has {about}{used} {resource}, which limit its {unit} to {resident}; {most} would allow {more}")
        }
        Problem::UnknownBlock => "has no launch bounds, so its block and its occupancy are not known".to_owned(),
        Problem::Nothing => {
            let spills = match function.spill_bytes() {
                Some(_) => "has no spills",
                None => "shows no fault, but its spills are not known",
            };
            match function.residency() {
                None => spills.to_owned(),
                Some(_) if function.has_blocks_to_spare() == Some(false) => {
                    format!("{spills}, and the GPU holds its whole grid at once")
                }
                Some(_) => format!("{spills}, and fewer registers would not raise its {unit} from {resident}"),
            }
        }
    }
}

fn fault_predicate(function: &FunctionFigures, fault: &Fault, gpu: &str) -> String {
    let verb = match fault.stage() {
        Stage::Build => "built",
        Stage::Link => "linked",
        Stage::Launch => "launched",
    };
    let reason = match *fault {
        Fault::StaticShared { bytes, most } => {
            format!("it has {bytes} bytes of static shared memory, and {gpu} allows {most}")
        }
        Fault::RefusedPragma(ref reason) => match function.dynamic_shared() {
            Some(bytes @ 1..) => format!("it has {bytes} bytes of dynamic shared memory, and ptxas says \"{reason}\""),
            _ => format!("ptxas says \"{reason}\""),
        },
        Fault::BelowFloor { cap, floor } => {
            format!("one of its instructions needs {floor} registers, and its cap is {cap}")
        }
        Fault::Callee { ref callee, registers, cap } => {
            format!("its cap is {cap} registers, and it calls {}, which has {registers}", full_name(callee))
        }
        Fault::Registers { threads, registers } => {
            let needed = threads.next_multiple_of(WARP) * registers.next_multiple_of(REGISTER_STEP);
            let start = format!("a block of {threads} threads with {registers} registers each");
            if needed > REGISTER_FILE {
                format!("{start} takes {needed} registers, and an SM has {REGISTER_FILE}")
            } else {
                // Each scheduler has a quarter of the registers, and holds whole warps.
                format!("{start} does not fit an SM, whose registers hold {} such threads", threads_for(registers))
            }
        }
        Fault::SharedMemory { bytes, most } => {
            format!("a block takes {bytes} bytes of static and dynamic shared memory, and {gpu} allows {most}")
        }
        Fault::ForbiddenBlock(why) => match function.kernel.as_ref().and_then(|kernel| kernel.block_entry.as_ref()) {
            Some(place) => format!("it {why}, as {place} has it"),
            None => format!("it {why}"),
        },
    };
    printable(&format!("cannot be {verb}: {reason}"))
}

fn restraint_clause(function: &FunctionFigures, bytes: u32, restraint: &Restraint) -> String {
    let bounds = function.bounds();
    match *restraint {
        Restraint::Bounds { threads, blocks, cap } => {
            let bounds = match blocks {
                Some(blocks) => format!("its launch bounds of ({threads}, {blocks})"),
                None => format!("its launch bounds for {threads} threads"),
            };
            let launch = function.kernel.as_ref().and_then(|kernel| kernel.largest_launch).map(BlockSize::threads);
            let launch = launch.filter(|&launched| launched < threads);
            let launch = launch.map(|launched| format!(", though it is launched with {launched} threads"));
            format!(", which {bounds} force by holding it to {cap} registers{}", launch.unwrap_or_default())
        }
        Restraint::Cap(cap)
            if function.virtual_figures.is_some() && bounds.registers.is_none() && bounds.block().is_none() =>
        {
            format!(", which `-maxrregcount={cap}` forces, since it has no launch bounds")
        }
        Restraint::Cap(cap) => format!(", which its cap of {cap} registers forces"),
        Restraint::Hardware(MOST_REGISTERS) => {
            format!(", and all the {MOST_REGISTERS} registers that a thread can have")
        }
        Restraint::Hardware(cap) => format!(", and all the {cap} registers that its block leaves for a thread"),
        Restraint::Role { ref role, ref roomiest } => {
            let share =
                if role.spill_bytes >= bytes { "all".to_owned() } else { format!("{} of them", role.spill_bytes) };
            let mut clause = format!(", {share} in the branch under {}", role_name(role));
            match roomiest.as_ref().map(|other| (other, other.most_live)) {
                Some((other, Some(live))) if live + REGISTER_STEP <= other.registers => {
                    clause += &format!("; the branch under {} has room, with at most {live} live", role_name(other));
                }
                Some((other, _)) => clause += &format!("; the branch under {} has none", role_name(other)),
                None => {}
            }
            clause
        }
        Restraint::Unused(cap) => {
            let registers = function.physical_registers().unwrap_or(0);
            format!(", though ptxas has taken only {registers} of the {cap} registers that it may")
        }
        Restraint::Amd(_) | Restraint::Unknown => String::new(),
    }
}

fn role_name(role: &Role) -> String {
    format!("`setmaxnreg.{} {}`", if role.is_increase { "inc" } else { "dec" }, role.registers)
}

fn frame_predicate(function: &FunctionFigures, bytes: u32, cause: Option<FrameCause>) -> String {
    let frame = format!("a stack frame of {}", counted(bytes, "byte"));
    let Some(cause) = cause else { return format!("has no spills, and {frame} for local arrays or calls") };
    let contents = match cause {
        FrameCause::IndexedArray => "an array whose index is not known until it runs".to_owned(),
        FrameCause::CopiedParameter { number, bytes } => format!(
            "a copy of its parameter {number}, a structure of {bytes} bytes that is written or has its address taken"
        ),
        FrameCause::Call => "what its calls need: their own frames, and the variables that they get by address".into(),
        FrameCause::AddressTaken => "a variable that is volatile or has its address taken".to_owned(),
        FrameCause::Printf => "the arguments of printf".to_owned(),
        FrameCause::SlowPath => "the slow path of sin, cos or tan, which runs only for large arguments".to_owned(),
    };
    let is_alone =
        function.verdict().iter().filter(|point| matches!(point.problem, Problem::Frame { .. })).count() == 1;
    if is_alone && function.spill_bytes() == Some(0) {
        format!("has no spills, and {frame} for {contents}")
    } else {
        format!("has {frame}, partly for {contents}")
    }
}
