//! The offsets of the fields that callsite reads, in each version of CPython for a 64-bit machine.
//!
//! The fields have the names that they have in CPython's `Include/cpython` and `Include/internal`. From 3.13 on, the
//! interpreter publishes their offsets in `_Py_DebugOffsets`, at the start of `_PyRuntime`.

use crate::Exports;
use crate::interpreter::word_at;

const DEBUG_COOKIE: &[u8] = b"xdebugpy";
/// No structure that callsite reads has a field beyond this offset, apart from the runtime and the interpreter state.
const MAX_OFFSET: usize = 4096;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The address of `_PyRuntime` in the ELF file.
    pub runtime: u64,
    pub interpreters_head: usize,
    pub interpreter_next: usize,
    pub threads_head: usize,
    pub thread_next: usize,
    pub gil: Gil,
    pub linkage: Linkage,
    pub frame: Frame,
    pub code: Code,
    pub object: Object,
}

/// Where the `_gil_runtime_state` is.
#[derive(Clone, Copy)]
pub enum Gil {
    /// It is at this offset in `_PyRuntime`.
    InRuntime(usize),
    /// Each interpreter state points to it, at this offset.
    OfInterpreter(usize),
}

/// How a thread's frames are tied to the calls of the eval function.
#[derive(Clone, Copy)]
pub enum Linkage {
    /// In 3.10, each call has a `CFrame` on the C stack and runs one frame. The two lists start in the thread state.
    CFramePerFrame { thread_cframe: usize, cframe_previous: usize, thread_frame: usize },
    /// In 3.11 and 3.12, each call has a `_PyCFrame` on the C stack, which points to its innermost frame.
    CFrames { thread_cframe: usize, cframe_previous: usize, cframe_current_frame: usize },
    /// From 3.13 on, each call puts an entry frame, which lies on the C stack, into the list of frames.
    EntryFrames { thread_current_frame: usize },
}

/// `PyFrameObject` in 3.10, and `_PyInterpreterFrame` afterwards.
#[derive(Clone, Copy)]
pub struct Frame {
    pub previous: usize,
    pub code: usize,
    /// `f_lasti` in 3.10, which is an index, and `prev_instr` or `instr_ptr` afterwards.
    pub instruction: usize,
    /// This is `None` in the versions that have no entry frames.
    pub owner: Option<usize>,
    /// In a free-threaded build from 3.14 on, this tells which copy of the bytecode the thread runs.
    pub tlbc_index: Option<usize>,
}

/// `PyCodeObject`.
#[derive(Clone, Copy)]
pub struct Code {
    pub filename: usize,
    /// `co_name` in 3.10, and `co_qualname` afterwards.
    pub name: usize,
    pub linetable: usize,
    pub firstlineno: usize,
    /// This is `None` in 3.10.
    pub code_adaptive: Option<usize>,
    pub tlbc: Option<usize>,
}

/// `PyObject`, `PyTypeObject`, `PyBytesObject` and `PyASCIIObject`.
#[derive(Clone, Copy)]
pub struct Object {
    pub ob_type: usize,
    pub tp_name: usize,
    pub bytes_size: usize,
    pub bytes_data: usize,
    pub unicode_length: usize,
    pub unicode_state: usize,
    /// The position of the bit field `kind` in the state. The flags `compact` and `ascii` follow it.
    pub unicode_kind_shift: u32,
    /// The sizes of `PyASCIIObject` and of `PyCompactUnicodeObject`, which the characters follow.
    pub ascii_size: usize,
    pub compact_size: usize,
}

const V3_10: Layout = Layout {
    runtime: 0,
    interpreters_head: 32,
    interpreter_next: 0,
    threads_head: 8,
    thread_next: 8,
    gil: Gil::InRuntime(352),
    linkage: Linkage::CFramePerFrame { thread_cframe: 48, cframe_previous: 8, thread_frame: 24 },
    frame: Frame { previous: 24, code: 32, instruction: 96, owner: None, tlbc_index: None },
    code: Code { filename: 104, name: 112, linetable: 120, firstlineno: 40, code_adaptive: None, tlbc: None },
    object: Object {
        ob_type: 8,
        tp_name: 24,
        bytes_size: 16,
        bytes_data: 32,
        unicode_length: 16,
        unicode_state: 32,
        unicode_kind_shift: 2,
        ascii_size: 48,
        compact_size: 72,
    },
};

const V3_11: Layout = Layout {
    interpreters_head: 40,
    threads_head: 16,
    gil: Gil::InRuntime(360),
    linkage: Linkage::CFrames { thread_cframe: 56, cframe_previous: 16, cframe_current_frame: 8 },
    frame: Frame { previous: 48, code: 32, instruction: 56, owner: None, tlbc_index: None },
    code: Code {
        filename: 112,
        name: 128,
        linetable: 136,
        firstlineno: 72,
        code_adaptive: Some(184),
        tlbc: None,
    },
    ..V3_10
};

const V3_12: Layout = Layout {
    threads_head: 72,
    gil: Gil::OfInterpreter(384),
    linkage: Linkage::CFrames { thread_cframe: 56, cframe_previous: 8, cframe_current_frame: 0 },
    frame: Frame { previous: 8, code: 0, instruction: 56, owner: Some(70), tlbc_index: None },
    code: Code { firstlineno: 68, code_adaptive: Some(192), ..V3_11.code },
    object: Object { ascii_size: 40, compact_size: 56, ..V3_11.object },
    ..V3_11
};

impl Layout {
    /// The layout of the interpreter in `binary`. The error completes the sentence "The frames are missing, because ...".
    pub fn of(binary: &dyn Exports) -> Result<Self, String> {
        let unsupported =
            |version: &str| format!("callsite knows CPython 3.10 to 3.14, and this one is {version}");
        // `Py_Version` is new in 3.11, and `Py_NewRef` in 3.10.
        let minor = match binary.symbol("Py_Version").map(|(_, bytes)| bytes) {
            Some([_level, _micro, minor, 3, ..]) => *minor,
            None if binary.symbol("Py_NewRef").is_some() => 10,
            _ => return Err(unsupported("older")),
        };
        let (runtime, contents) = binary.symbol("_PyRuntime").ok_or("this CPython hides its state")?;
        let layout = match minor {
            // Such a build has two more words at the start of every object.
            ..=12 if binary.symbol("_Py_ForgetReference").is_some() => {
                return Err("this CPython was built with --with-trace-refs".to_owned());
            }
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13 | 14 => Self::published(contents, minor),
            _ => None,
        };
        Ok(Self { runtime, ..layout.ok_or_else(|| unsupported(&format!("3.{minor}")))? })
    }

    /// Reads `_Py_DebugOffsets`, which consists of words. Each version has more of them, so each field is given by its
    /// index in 3.13 and its index in 3.14.
    fn published(offsets: &[u8], minor: u8) -> Option<Self> {
        const FREE_THREADED: [usize; 2] = [2, 2];
        /// `PyCompactUnicodeObject` adds a length and a pointer to `PyASCIIObject`.
        const COMPACT_FIELDS_SIZE: usize = 16;
        let is_3_14 = minor == 14;
        let any_offset = |indexes: [usize; 2]| {
            usize::try_from(word_at(offsets, indexes[usize::from(is_3_14)] * size_of::<u64>())?).ok()
        };
        let offset = |indexes| any_offset(indexes).filter(|offset| *offset < MAX_OFFSET);
        let has_tlbc = is_3_14 && offset(FREE_THREADED)? != 0;
        let tlbc_offset = |index| offset([index; 2]).filter(|_| has_tlbc);
        offsets.starts_with(DEBUG_COOKIE).then_some(Self {
            runtime: 0,
            interpreters_head: any_offset([5, 5])?,
            interpreter_next: any_offset([8, 8])?,
            threads_head: any_offset([9, 9])?,
            thread_next: offset([21, 24])?,
            gil: Gil::OfInterpreter(any_offset([14, 15])?),
            linkage: Linkage::EntryFrames { thread_current_frame: offset([23, 26])? },
            frame: Frame {
                previous: offset([29, 32])?,
                code: offset([30, 33])?,
                instruction: offset([31, 34])?,
                owner: Some(offset([33, 36])?),
                tlbc_index: tlbc_offset(38),
            },
            code: Code {
                filename: offset([35, 40])?,
                name: offset([37, 42])?,
                linetable: offset([38, 43])?,
                firstlineno: offset([39, 44])?,
                code_adaptive: Some(offset([43, 48])?),
                tlbc: tlbc_offset(49),
            },
            object: Object {
                ob_type: offset([45, 51])?,
                tp_name: offset([47, 53])?,
                bytes_size: offset([65, 75])?,
                bytes_data: offset([66, 76])?,
                unicode_state: offset([68, 78])?,
                unicode_length: offset([69, 79])?,
                // The free-threaded build of 3.14 gives the field `interned` a whole byte.
                unicode_kind_shift: if has_tlbc { 8 } else { 2 },
                ascii_size: offset([70, 80])?,
                compact_size: offset([70, 80])? + COMPACT_FIELDS_SIZE,
            },
        })
    }
}

#[test]
fn an_unknown_version_is_refused_with_its_number() {
    struct Binary([u8; 4]);
    impl Exports for Binary {
        fn symbol(&self, name: &str) -> Option<(u64, &[u8])> {
            ["Py_Version", "_PyRuntime"].contains(&name).then_some((0x1000, &self.0))
        }
    }
    let error = |minor| Layout::of(&Binary([0xf0, 1, minor, 3])).err();
    assert_eq!(error(12), None);
    assert_eq!(error(15).unwrap(), "callsite knows CPython 3.10 to 3.14, and this one is 3.15");
    // This one lacks the offsets that it should publish.
    assert!(error(13).is_some());
}
