//! Reading the code objects and the strings that a thread's frames refer to.
//!
//! They are read again at every sample. CPython reuses the address of a freed object at once, so an address that was seen
//! before says nothing about what is there now.

use super::layout::Layout;
use super::line_table;
use crate::interpreter::{int_at, word_at};
use crate::{Memory, ScriptFrame};
use std::collections::HashMap;
use std::rc::Rc;

/// An object is read with this many bytes at first, which usually include all of its text or its table.
const FIRST_READ_SIZE: usize = 512;
const MAX_STRING_LENGTH: usize = 4096;
const MAX_LINE_TABLE_SIZE: usize = 16 << 20;
/// From 3.14 on, a frame's reference to its code has flags in these bits.
const STACK_REF_TAG_BITS: u64 = 3;
/// An instruction or one of its cache entries takes this many bytes.
const CODE_UNIT_SIZE: i64 = 2;
/// The offset of `entries` in `_PyCodeArray`, which lists the threads' copies of the bytecode.
const CODE_ARRAY_ENTRIES: usize = 8;

/// The objects that have been read during one sample.
pub struct Objects<'a> {
    layout: &'a Layout,
    memory: &'a Memory<'a>,
    /// The address of `PyCode_Type`, once an object has led to it.
    code_type: Option<u64>,
    codes: HashMap<u64, Rc<Code>>,
    strings: HashMap<u64, Rc<str>>,
}

struct Code {
    /// A frame that runs this code, without its line.
    frame: ScriptFrame,
    line_table: Vec<u8>,
    tlbc: Option<u64>,
}

impl<'a> Objects<'a> {
    pub fn new(layout: &'a Layout, memory: &'a Memory<'a>) -> Self {
        Self { layout, memory, code_type: None, codes: HashMap::new(), strings: HashMap::new() }
    }

    /// Describes the frame with these bytes. The outer `None` means that it is inconsistent, and the inner one that it is a
    /// shim, which the interpreter inserts to clean up after `__init__`.
    pub fn frame(&mut self, bytes: &[u8]) -> Option<Option<ScriptFrame>> {
        let Layout { frame: fields, code: code_fields, .. } = self.layout;
        let address = word_at(bytes, fields.code)? & !STACK_REF_TAG_BITS;
        let code = self.code(address)?;
        let ScriptFrame { name, file, first_line, .. } = &code.frame;
        if *first_line == 0 && name == file {
            return Some(None);
        }
        let index = match code_fields.code_adaptive {
            None => int_at(bytes, fields.instruction)?.into(),
            Some(code_adaptive) => {
                let start = match code.tlbc.zip(fields.tlbc_index) {
                    Some((copies, index)) => {
                        let index = usize::try_from(int_at(bytes, index)?).ok()?;
                        self.memory.field(copies, CODE_ARRAY_ENTRIES + index * size_of::<u64>())?
                    }
                    None => address.checked_add(code_adaptive as u64)?,
                };
                word_at(bytes, fields.instruction)?.wrapping_sub(start) as i64 / CODE_UNIT_SIZE
            }
        };
        let line = match (index, code_fields.code_adaptive) {
            // The frame has not run its first instruction yet.
            (-1, _) => (*first_line).try_into().ok(),
            (_, None) => line_table::line_in_3_10(&code.line_table, *first_line, index.try_into().ok()?)?,
            (_, Some(_)) => line_table::line(&code.line_table, *first_line, index.try_into().ok()?)?,
        };
        Some(Some(ScriptFrame { line, ..code.frame.clone() }))
    }

    fn code(&mut self, address: u64) -> Option<Rc<Code>> {
        if let Some(known) = self.codes.get(&address) {
            return Some(known.clone());
        }
        let fields = self.layout.code;
        let bytes = self.memory.bytes(address, FIRST_READ_SIZE);
        self.check_code_type(word_at(&bytes, self.layout.object.ob_type)?)?;
        let frame = ScriptFrame {
            name: self.string(word_at(&bytes, fields.name)?)?,
            is_qualified: fields.code_adaptive.is_some(),
            file: self.string(word_at(&bytes, fields.filename)?)?,
            first_line: int_at(&bytes, fields.firstlineno)?.try_into().ok()?,
            line: None,
        };
        let line_table = self.line_table(word_at(&bytes, fields.linetable)?)?;
        let tlbc = fields.tlbc.and_then(|offset| word_at(&bytes, offset));
        Some(self.codes.entry(address).or_insert(Rc::new(Code { frame, line_table, tlbc })).clone())
    }

    fn check_code_type(&mut self, address: u64) -> Option<()> {
        const NAME: &[u8] = b"code\0";
        if self.code_type.is_none() {
            let name = self.memory.field(address, self.layout.object.tp_name)?;
            self.code_type = (self.memory.bytes(name, NAME.len()) == NAME).then_some(address);
        }
        (self.code_type == Some(address)).then_some(())
    }

    /// The `size` bytes from `offset` on in the object at `address`, of which `head` has been read already.
    fn contents(&self, address: u64, head: &[u8], offset: usize, size: usize) -> Option<Vec<u8>> {
        match head.get(offset..offset + size) {
            Some(contents) => Some(contents.to_vec()),
            None => Some(self.memory.bytes(address.checked_add(offset as u64)?, size))
                .filter(|all| all.len() == size),
        }
    }

    fn line_table(&self, address: u64) -> Option<Vec<u8>> {
        let (fields, head) = (self.layout.object, self.memory.bytes(address, FIRST_READ_SIZE));
        let size = usize::try_from(word_at(&head, fields.bytes_size)?).ok()?;
        self.contents(address, &head, fields.bytes_data, (size <= MAX_LINE_TABLE_SIZE).then_some(size)?)
    }

    /// Reads a compact string, whose characters have 1, 2 or 4 bytes each.
    fn string(&mut self, address: u64) -> Option<Rc<str>> {
        const KIND_MASK: i32 = 0b111;
        const COMPACT: i32 = 1 << 3;
        const ASCII: i32 = 1 << 4;
        if let Some(known) = self.strings.get(&address) {
            return Some(known.clone());
        }
        let (fields, head) = (self.layout.object, self.memory.bytes(address, FIRST_READ_SIZE));
        let state = int_at(&head, fields.unicode_state)? >> fields.unicode_kind_shift;
        let length = usize::try_from(word_at(&head, fields.unicode_length)?).ok()?;
        let width = (state & KIND_MASK) as usize;
        if state & COMPACT == 0 || ![1, 2, 4].contains(&width) || length > MAX_STRING_LENGTH {
            return None;
        }
        let offset = if state & ASCII != 0 { fields.ascii_size } else { fields.compact_size };
        let character = |bytes: &[u8]| {
            let number = bytes.iter().rev().fold(0, |number, byte| number << 8 | u32::from(*byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let text = String::from_iter(
            self.contents(address, &head, offset, length * width)?.chunks(width).map(character),
        );
        Some(self.strings.entry(address).or_insert(text.into()).clone())
    }
}
