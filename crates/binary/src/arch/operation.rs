//! An instruction as a step of data flow: what it does, and apart from that, where it reads and writes its values.

use super::{Flow, Instruction};
use rustc_hash::FxHashMap;

pub struct Operation {
    pub instruction: Instruction,
    pub kind: OperationKind,
    /// A hash of the instruction without its registers, its stack slots, its addresses and `wide_constants`.
    pub opcode: u64,
    /// The constants that are wide enough for a linker to have written an address or an offset into them.
    pub wide_constants: Vec<i64>,
    pub reads: Vec<Location>,
    pub writes: Vec<Location>,
    /// The locations that it sets to zero besides, such as the upper half of a register.
    pub clears: Vec<Location>,
    /// For a call, a jump or a return, the lowest byte of each register in which the ABI can pass a value on.
    pub passes: Vec<Location>,
    /// Its access to memory outside the stack slots, if it has one.
    pub memory: Option<MemoryAccess>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OperationKind {
    Ordinary,
    /// It copies each of `reads` to the same element of `writes`. A register allocator adds and removes such moves,
    /// spills, reloads and loads of constants.
    Copy,
    /// No instruction may move across it, as for a fence, an atomic instruction or a system call.
    Barrier,
    /// A conditional branch that is taken exactly when the ordinary one with the same opcode is not.
    NegatedBranch,
}

/// A place that holds one byte or one flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    Register {
        number: u8,
        byte: u8,
        is_callee_saved: bool,
    },
    Flag(u8),
    /// A byte of the stack, by its offset from the stack pointer at the function's entry.
    Stack(i64),
    /// It always holds this value.
    Constant(u8),
    /// It always holds a byte of the address of some stack slot.
    SlotAddress,
}

pub struct MemoryAccess {
    /// The registers that the address is computed from.
    pub registers: Vec<Location>,
    /// The rest of the address: its displacement, or all of it if it is fixed.
    pub offset: i64,
    pub size: usize,
    pub is_store: bool,
}

impl MemoryAccess {
    /// Whether two accesses share a byte, given that their registers hold equal values.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |access: &Self| access.offset.saturating_add(access.size as i64);
        self.offset < end(other) && other.offset < end(self)
    }
}

/// Makes an operation of each instruction of a function. `describe` gets its index, fills it in, and turns the state of the
/// stack frame before it into the state after it.
pub(super) fn describe_with_frames<Frame: Copy + Default>(
    instructions: Vec<Instruction>,
    mut describe: impl FnMut(usize, &mut Operation, Frame) -> Frame,
) -> Vec<Operation> {
    let mut at_jump_targets = FxHashMap::<u64, Frame>::default();
    // Code that no earlier jump leads to, such as a case of a `switch`, gets the frame of the last call or branch.
    let (mut frame, mut in_body) = (Frame::default(), Frame::default());
    let mut operations = Vec::with_capacity(instructions.len());
    for (index, &instruction) in instructions.iter().enumerate() {
        frame = at_jump_targets.get(&instruction.address).copied().unwrap_or(frame);
        let mut operation = Operation {
            instruction,
            kind: OperationKind::Ordinary,
            opcode: 0,
            wide_constants: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
            clears: Vec::new(),
            passes: Vec::new(),
            memory: None,
        };
        frame = describe(index, &mut operation, frame);
        // A jump may lead to an instruction that has been left out, such as padding.
        if let Flow::Jump(to) | Flow::Branch(to) = instruction.flow()
            && let Some(target) = instructions.get(instructions.partition_point(|each| each.address < to))
            && target.address > instruction.address
        {
            at_jump_targets.entry(target.address).or_insert(frame);
        }
        match instruction.flow() {
            Flow::Next | Flow::Unknown => {}
            Flow::Call | Flow::Branch(_) => in_body = frame,
            _ => frame = in_body,
        }
        operations.push(operation);
    }
    operations
}
