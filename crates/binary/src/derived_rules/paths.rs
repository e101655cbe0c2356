//! Following the paths through a function during a symbolic execution.

use super::MachineCode;
use super::machine::{Base, Machine, Terms, Value};
use crate::arch::{Arch, Flow, Instruction};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// Even an unrolled cipher has fewer instructions than this.
const MAX_INSTRUCTIONS: usize = 100_000;
/// This many instructions fit in the bytes that `MachineCode::bytes_from` has to give.
const INSTRUCTIONS_PER_FETCH: usize = 32;
/// How many loops that move the stack pointer a function may have.
const MAX_RESTARTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The instruction that leaves the function, after any tail calls.
    Return,
    /// The same, on the assumption that an indirect jump belongs to a `switch`. The code after it is then one of the cases,
    /// which all have the same frame.
    ReturnAfterSwitch,
    /// The instruction that contains this address, in the same function.
    Instruction(u64),
}

/// Executes from `start`, and returns the state just before the instruction that `goal` names.
pub fn execute_until<'a>(
    goal: Goal,
    start: u64,
    arch: &dyn Arch,
    code: &dyn MachineCode,
    terms: &'a Terms,
) -> Option<Machine<'a>> {
    let mut varying = FxHashSet::default();
    for _ in 0..MAX_RESTARTS {
        let waiting = BTreeMap::from([(Path { calls: 0, address: start }, Machine::new(terms))]);
        let search =
            Search { goal, start, arch, code, varying: &varying, waiting, visited: FxHashMap::default() };
        match search.run() {
            Ok(found) => return found,
            Err(StackPointerVaries(address)) => varying.insert(address),
        };
    }
    None
}

/// Two paths reach this address with different stack pointers, as in a loop that probes the pages of a large frame.
struct StackPointerVaries(u64);

/// Paths are followed in this order. A call might not return, so the path with the fewest calls is the most reliable. Low
/// addresses come first so that a loop is closed before its exit is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Path {
    calls: u32,
    address: u64,
}

struct Search<'a, 'b> {
    goal: Goal,
    start: u64,
    arch: &'b dyn Arch,
    code: &'b dyn MachineCode,
    /// The instructions at which the stack pointer is known to vary.
    varying: &'b FxHashSet<u64>,
    waiting: BTreeMap<Path, Machine<'a>>,
    /// The number of calls and the stack pointer with which each instruction was first reached.
    visited: FxHashMap<u64, (u32, Value)>,
}

impl<'a> Search<'a, '_> {
    fn run(mut self) -> Result<Option<Machine<'a>>, StackPointerVaries> {
        let mut found = None;
        'paths: while let Some((Path { calls, mut address }, mut machine)) = self.waiting.pop_first()
            && self.visited.len() < MAX_INSTRUCTIONS
        {
            let bytes = self.code.bytes_from(address);
            for instruction in self.arch.instructions(&bytes, address).take(INSTRUCTIONS_PER_FETCH) {
                if !self.visit(Path { calls, address }, &mut machine)? {
                    continue 'paths;
                }
                match self.goal {
                    Goal::Return | Goal::ReturnAfterSwitch
                        if instruction.is_return() || is_jump_through_got(&instruction) =>
                    {
                        return Ok(Some(machine));
                    }
                    // The search goes on, since a loop around the instruction may yet move the stack pointer.
                    Goal::Instruction(goal) if (address..instruction.end()).contains(&goal) => {
                        found.get_or_insert_with(|| machine.clone());
                    }
                    _ => {}
                }
                if self.arch.execute(&instruction, &mut machine).is_break() {
                    continue 'paths;
                }
                if instruction.flow() != Flow::Next {
                    for path in self.successors(&instruction, calls) {
                        self.waiting.entry(path).or_insert_with(|| machine.clone());
                    }
                    continue 'paths;
                }
                address = instruction.end();
            }
            if !bytes.is_empty() {
                self.waiting.entry(Path { calls, address }).or_insert(machine);
            }
        }
        Ok(found)
    }

    /// Notes that a path has reached an instruction. Returns whether it is the first to do so.
    fn visit(&mut self, path: Path, machine: &mut Machine) -> Result<bool, StackPointerVaries> {
        let register = self.arch.roles().stack_pointer;
        if self.varying.contains(&path.address) {
            machine.forget(register);
        }
        let now = (path.calls, machine.get(register));
        let Some(&(calls, first)) = self.visited.get(&path.address) else {
            self.visited.insert(path.address, now);
            return Ok(true);
        };
        // A path with more calls may have passed one that never returns, so it is no evidence against the first.
        if calls == path.calls && first != now.1 && !matches!(first.base, Base::Unknown(_)) {
            return Err(StackPointerVaries(path.address));
        }
        Ok(false)
    }

    fn successors(&self, instruction: &Instruction, calls: u32) -> Vec<Path> {
        let follows_tail_calls = !matches!(self.goal, Goal::Instruction(_));
        let mut addresses = match instruction.flow() {
            Flow::Call if self.code.call_returns(instruction) => {
                return vec![Path { calls: calls + 1, address: instruction.end() }];
            }
            Flow::IndirectJump if self.goal == Goal::ReturnAfterSwitch => {
                return vec![Path { calls: calls + 1, address: instruction.end() }];
            }
            Flow::Jump(to) => vec![to],
            Flow::Branch(to) => vec![to, instruction.end()],
            Flow::IndirectJump if !follows_tail_calls => self.code.jump_destinations(instruction.address),
            _ => Vec::new(),
        };
        addresses
            .retain(|&to| follows_tail_calls || to == self.start || self.code.entry_point(to) != Some(to));
        addresses.into_iter().map(|address| Path { calls, address }).collect()
    }
}

/// Such a jump is a tail call, so the stack is as it would be at a return.
fn is_jump_through_got(instruction: &Instruction) -> bool {
    instruction.flow() == Flow::Exit && instruction.slot().is_some()
}
