//! The state of a symbolic execution: what each register and stack slot holds, in terms of the state at the start.

use crate::arch::Register;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

/// The registers with lower DWARF numbers than this are tracked.
const TRACKED_REGISTERS: usize = 32;
/// A function saves only a few values that unwinding needs, and it saves them first.
const MAX_STORES: usize = 48;
/// No function has to follow a longer chain of pointers to find its return address.
const MAX_NESTED_LOADS: usize = 4;

/// The sum of a base and a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub base: Base,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Zero,
    /// What this register held at the start.
    Register(Register),
    /// What a word of memory held at the start. The number is the index of its address in `Terms`.
    Load(u32),
    /// The result of an operation that is not tracked. The number tells such results apart.
    Unknown(u32),
}

impl Value {
    pub fn constant(offset: i64) -> Self {
        Self { base: Base::Zero, offset }
    }

    /// What `register` held at the start.
    pub fn initial(register: Register) -> Self {
        Self { base: Base::Register(register), offset: 0 }
    }

    pub fn plus(self, addend: i64) -> Self {
        Self { offset: self.offset.wrapping_add(addend), ..self }
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.base == Base::Zero).then_some(self.offset)
    }
}

/// The loads and the unknown results that values refer to. All paths of one execution share them.
#[derive(Default)]
pub struct Terms {
    load_addresses: RefCell<Vec<Value>>,
    load_indexes: RefCell<FxHashMap<Value, u32>>,
    unknown_count: Cell<u32>,
}

#[derive(Clone)]
pub struct Machine<'a> {
    terms: &'a Terms,
    registers: [Value; TRACKED_REGISTERS],
    /// The address and the value of each word that has been stored.
    stores: Vec<(Value, Value)>,
}

impl<'a> Machine<'a> {
    pub fn new(terms: &'a Terms) -> Self {
        let registers = std::array::from_fn(|register| Value::initial(register as Register));
        Self { terms, registers, stores: Vec::new() }
    }

    /// A value that equals no other.
    pub fn unknown(&self) -> Value {
        let count = &self.terms.unknown_count;
        Value { base: Base::Unknown(count.replace(count.get().wrapping_add(1))), offset: 0 }
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers.get(usize::from(register)).copied().unwrap_or_else(|| self.unknown())
    }

    pub fn set(&mut self, register: Register, value: Value) {
        if let Some(tracked) = self.registers.get_mut(usize::from(register)) {
            *tracked = value;
        }
    }

    pub fn forget(&mut self, register: Register) {
        self.set(register, self.unknown());
    }

    pub fn load(&self, address: Value) -> Value {
        if let Some((_, value)) = self.stores.iter().find(|(stored_at, _)| *stored_at == address) {
            return *value;
        }
        if matches!(address.base, Base::Zero | Base::Unknown(_)) {
            return self.unknown();
        }
        let index = *self.terms.load_indexes.borrow_mut().entry(address).or_insert_with(|| {
            let mut addresses = self.terms.load_addresses.borrow_mut();
            addresses.push(address);
            addresses.len() as u32 - 1
        });
        Value { base: Base::Load(index), offset: 0 }
    }

    /// Different addresses are assumed not to overlap.
    pub fn store(&mut self, address: Value, value: Value) {
        if let Some((_, stored)) = self.stores.iter_mut().find(|(stored_at, _)| *stored_at == address) {
            *stored = value;
        } else if self.stores.len() < MAX_STORES && matches!(value.base, Base::Register(_) | Base::Load(_)) {
            self.stores.push((address, value));
        }
    }

    /// The address that held `value` at the start, if the value was loaded from there and has not been changed.
    pub fn slot_of(&self, value: Value) -> Option<Value> {
        let Value { base: Base::Load(index), offset: 0 } = value else { return None };
        self.terms.load_addresses.borrow().get(index as usize).copied()
    }

    /// The addresses at which `value` has been stored, in the order of the stores.
    pub fn slots_holding(&self, value: Value) -> impl Iterator<Item = Value> {
        self.stores.iter().filter(move |(_, stored)| *stored == value).map(|(address, _)| *address)
    }

    /// A DWARF expression that computes `value` from the state at the start.
    pub fn expression(&self, value: Value) -> Option<Box<[u8]>> {
        let slot_of_base = |value: &Value| self.slot_of(Value { offset: 0, ..*value });
        let mut steps =
            Vec::from_iter(std::iter::successors(Some(value), slot_of_base).take(MAX_NESTED_LOADS));
        let Value { base: Base::Register(register), offset } = steps.pop()? else { return None };
        let add = |addend: i64| {
            [&[gimli::DW_OP_const8s.0][..], &addend.to_le_bytes(), &[gimli::DW_OP_plus.0]].concat()
        };
        let mut code = [vec![gimli::DW_OP_breg0.0 + register as u8, 0], add(offset)].concat();
        for step in steps.iter().rev() {
            code.push(gimli::DW_OP_deref.0);
            code.extend(add(step.offset));
        }
        Some(code.into())
    }
}
