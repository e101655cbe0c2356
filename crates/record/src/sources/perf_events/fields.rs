//! Reading the fields of a record one after another. Each gives `None` past its end.

use crate::events::Task;

#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N as u64)?.try_into().ok()
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn words(&mut self, count: u64) -> Option<impl Iterator<Item = u64> + use<'a>> {
        Some(self.bytes(count.checked_mul(8)?)?.as_chunks().0.iter().copied().map(u64::from_le_bytes))
    }

    pub fn task(&mut self) -> Option<Task> {
        Some(Task { pid: self.u32()?, tid: self.u32()? })
    }

    /// Up to the first zero.
    pub fn name(&self) -> &'a [u8] {
        self.0.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.name()).into_owned()
    }
}
