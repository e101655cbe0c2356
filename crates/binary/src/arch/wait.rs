//! What a thread waits in.

use syscalls::Sysno;

/// What a thread waits in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Call(u32),
    PageFault,
    /// For `SIGCONT`.
    Stopped,
}

impl Wait {
    pub fn call(self) -> Option<Sysno> {
        if let Self::Call(number) = self { Sysno::new(number as usize) } else { None }
    }

    /// The name of its frame.
    pub fn name(self) -> String {
        match self {
            Self::Call(number) => Sysno::new(number as usize)
                .map_or_else(|| format!("[system call {number}]"), |call| format!("[{}]", call.name())),
            Self::PageFault => "[page fault]".to_owned(),
            Self::Stopped => "[stopped]".to_owned(),
        }
    }

    /// Each has an address of its own, as if it were code.
    pub fn address(self) -> u64 {
        match self {
            Self::PageFault => 0,
            Self::Stopped => 1,
            Self::Call(number) => u64::from(number) + 2,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        [Self::PageFault, Self::Stopped].into_iter().chain((0..1024).map(Self::Call))
    }
}
