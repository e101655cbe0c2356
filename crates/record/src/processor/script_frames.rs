//! Putting the frames of an interpreter into the native stack of a stopped thread.
//!
//! Each call of the interpreter's eval function has a variable on the stack that the interpreter's own records point to.
//! Its address tells which thread those records belong to, and between which native frames their frames go.

use super::locations::ProcessCode;
use super::modules::{ImageId, Modules};
use crate::events::{Mapping, StoppedThread};
use crate::process::process_tree;
use crate::unwind::Frame;
use callsite_binary::{Elf, stamp};
use callsite_profile::{
    Address, FileStamp, LocationId, ModuleId, Recording, ScriptFrames, ScriptFunction, ScriptFunctionId,
    StackEnd,
};
use callsite_runtimes::{Interpreter, Memory, Runtime, ScriptFrame, ThreadState};
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::Arc;

/// Beyond the end of a broken stack, an address up to this many bytes further is still taken to be on that stack.
const MAX_DISTANCE_BEYOND_STACK: u64 = 1 << 20;

/// The result of looking for an interpreter in a binary. The error says why its frames cannot be read.
type Found = Option<(&'static dyn Runtime, Result<Arc<dyn Interpreter>, String>)>;

/// The versions of script files, by a hash of their paths.
type Stamps = FxHashMap<u64, Option<FileStamp>>;

/// The interpreters and the script functions that a recording has come across.
#[derive(Default)]
pub struct Scripts {
    /// What is done about an interpreter that callsite knows. This is `None` if interpreters are ignored.
    policy: Option<ScriptFrames>,
    interpreters: FxHashMap<ImageId, Found>,
    /// The functions by a hash of their name, version of a file and first line. That saves copying those at every sample.
    functions: FxHashMap<u64, ScriptFunctionId>,
    hasher: RandomState,
}

/// An interpreter in one process.
pub struct LoadedInterpreter {
    runtime: &'static dyn Runtime,
    reader: Arc<dyn Interpreter>,
    image: ImageId,
    load_bias: u64,
    /// The state that each thread had at its latest stop, by thread ID.
    threads: FxHashMap<u32, ThreadState>,
    stamps: Stamps,
}

impl Scripts {
    pub fn new(policy: Option<ScriptFrames>) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Returns the interpreter in a new mapping of `elf`, if there is one whose frames are to be read. `status` is updated
    /// for any interpreter.
    pub fn interpreter_in(
        &mut self,
        mapping: &Mapping,
        (image, elf): (ImageId, &Elf),
        is_executable: bool,
        status: &mut Option<ScriptFrames>,
    ) -> Option<LoadedInterpreter> {
        let policy = self.policy.as_ref()?;
        let (runtime, reader) =
            self.interpreters.entry(image).or_insert_with(|| find(elf, is_executable)).as_ref()?;
        let outcome = reader.clone().map_or_else(ScriptFrames::Unavailable, |_| policy.clone());
        let is_read = outcome == ScriptFrames::Read;
        *status = status.take().max(Some(outcome));
        let mapped_size = mapping.range.end.0 - mapping.range.start.0;
        let segment = elf.code_segments().find(|segment| {
            segment.offset < mapping.offset.0 + mapped_size
                && mapping.offset.0 < segment.offset + segment.size
        })?;
        let file_start = mapping.range.start.0.wrapping_sub(mapping.offset.0);
        Some(LoadedInterpreter {
            runtime: *runtime,
            reader: reader.clone().ok().filter(|_| is_read)?,
            image,
            load_bias: file_start.wrapping_add(segment.offset).wrapping_sub(segment.address),
            threads: FxHashMap::default(),
            stamps: Stamps::default(),
        })
    }

    /// Forgets the functions of the interval that has ended, and the interpreters whose images are gone.
    pub fn start_interval(&mut self, modules: &Modules) {
        self.functions.clear();
        self.interpreters.retain(|image, _| modules.contains(*image));
    }

    /// Interns a function of the process `pid`. `stamps` has the files that this process has been seen to run.
    fn function(
        &mut self,
        frame: &ScriptFrame,
        pid: u32,
        stamps: &mut Stamps,
        recording: &mut Recording,
    ) -> ScriptFunctionId {
        let file = self.hasher.hash_one(&frame.file);
        let stamp = *stamps.entry(file).or_insert_with(|| {
            let within = if frame.file.starts_with('/') { "root" } else { "cwd" };
            std::fs::metadata(format!("/proc/{pid}/{within}/{}", frame.file)).ok().as_ref().map(stamp)
        });
        let key = self.hasher.hash_one((&frame.name, file, stamp, frame.first_line));
        *self.functions.entry(key).or_insert_with(|| {
            recording.script_functions.push_and_get_key(ScriptFunction {
                name: frame.name.to_string(),
                is_qualified: frame.is_qualified,
                path: absolute_path(&frame.file, pid),
                first_line: frame.first_line,
                process_started: process_tree::start_time(pid),
                stamp,
            })
        })
    }
}

/// Only executables and the runtimes' own libraries are searched, since a process may map hundreds of others.
fn find(elf: &Elf, is_executable: bool) -> Found {
    let file_name = elf.path().file_name()?.to_string_lossy();
    if !is_executable && callsite_runtimes::of_binary(&file_name).is_none() {
        return None;
    }
    callsite_runtimes::all().find_map(|runtime| Some((runtime, runtime.interpreter(elf)?.map(Arc::from))))
}

/// A script's path may be relative to the directory of its process. One that names no file there stays as it is.
fn absolute_path(path: &str, pid: u32) -> String {
    let directory =
        Path::new(path).is_relative().then(|| std::fs::read_link(format!("/proc/{pid}/cwd")).ok());
    let found = directory.flatten().map(|directory| directory.join(path)).filter(|found| found.is_file());
    found.map_or_else(|| path.to_owned(), |found| found.display().to_string())
}

/// The native frames of a stack, innermost first.
struct NativeStack<'a> {
    frames: &'a [Frame],
    is_complete: bool,
    /// Whether each frame is in the interpreter's binary.
    is_in_interpreter: Vec<bool>,
}

impl NativeStack<'_> {
    /// The index of the interpreter's frame that holds this address. The search starts at the index `first`.
    fn frame_holding(&self, address: u64, first: usize) -> Option<usize> {
        (first..self.frames.len().saturating_sub(1)).find(|&index| {
            let bounds = self.frames[index].stack_pointer.zip(self.frames[index + 1].stack_pointer);
            self.is_in_interpreter[index]
                && bounds.is_some_and(|(bottom, top)| (bottom..top).contains(&address))
        })
    }

    /// Whether this address may be in a frame that unwinding did not reach.
    fn is_beyond_end(&self, address: u64) -> bool {
        let last = self.frames.last().and_then(|frame| frame.stack_pointer).filter(|_| !self.is_complete);
        last.is_some_and(|last| address.wrapping_sub(last) < MAX_DISTANCE_BEYOND_STACK)
    }
}

impl LoadedInterpreter {
    pub fn forked(&self) -> Self {
        Self {
            reader: self.reader.clone(),
            threads: FxHashMap::default(),
            stamps: self.stamps.clone(),
            ..*self
        }
    }

    pub fn forget_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
    }

    fn memory<'a>(&self, stopped: &StoppedThread<'a>) -> Memory<'a> {
        Memory { read: stopped.bytes, load_bias: self.load_bias }
    }

    pub fn is_waiting_for_gil(&self, stopped: &StoppedThread) -> bool {
        stopped.futex.is_some_and(|futex| self.reader.is_gil(&self.memory(stopped), futex))
    }

    /// Finds the interpreter's state of the thread with this stack, if it is running a script.
    fn thread_state(&mut self, stopped: &StoppedThread, stack: &NativeStack) -> Option<ThreadState> {
        let (memory, tid) = (self.memory(stopped), stopped.task.tid);
        let address_of = |thread| self.reader.stack_address(&memory, thread);
        let is_on_stack = |address| stack.frame_holding(address, 0).is_some();
        if let Some(&known) = self.threads.get(&tid)
            && address_of(known).is_some_and(|address| is_on_stack(address) || stack.is_beyond_end(address))
        {
            return Some(known);
        }
        let candidates =
            if stack.is_in_interpreter.contains(&true) { self.reader.threads(&memory) } else { Vec::new() };
        let found = candidates.into_iter().find(|thread| address_of(*thread).is_some_and(is_on_stack))?;
        self.threads.insert(tid, found);
        Some(found)
    }

    /// Inserts the thread's script frames into `frames`, each as the caller of the native frame that runs it.
    pub fn insert_frames(
        &mut self,
        stopped: &StoppedThread,
        (frames, end): (&mut Vec<Frame>, StackEnd),
        scripts: &mut Scripts,
        code: &mut ProcessCode,
    ) {
        let binary = code.modules.existing_module(self.image);
        let module_of = |frame: &Frame| -> ModuleId { code.recording.locations[frame.location].module };
        let is_in_interpreter = frames.iter().map(|frame| Some(module_of(frame)) == binary).collect();
        let stack = NativeStack { frames, is_complete: end.is_complete(), is_in_interpreter };
        let Some(thread) = self.thread_state(stopped, &stack) else { return };
        let image = code.modules.scripts(self.image, self.runtime);
        let memory = self.memory(stopped);

        // Each location goes after the native frame with that index.
        let mut inserted = Vec::<(usize, LocationId)>::new();
        if let Some(invocations) = self.reader.invocations(&memory, thread) {
            let mut index = 0;
            for invocation in invocations {
                index = stack.frame_holding(invocation.stack_address, index).unwrap_or(frames.len() - 1);
                // A recursion repeats one frame many times.
                for same in invocation.frames.chunk_by(|inner, outer| inner == outer) {
                    let function =
                        scripts.function(&same[0], stopped.task.pid, &mut self.stamps, code.recording);
                    let location =
                        code.in_image(image, Address::Interpreted { function, line: same[0].line });
                    inserted.extend(std::iter::repeat_n((index, location), same.len()));
                }
            }
        } else {
            let index = self.reader.stack_address(&memory, thread).and_then(|at| stack.frame_holding(at, 0));
            inserted.push((index.unwrap_or(frames.len() - 1), code.in_image(image, Address::None)));
        }
        let mut inserted = inserted.into_iter().peekable();
        for (index, native) in std::mem::take(frames).into_iter().enumerate() {
            frames.push(native);
            while let Some((_, location)) = inserted.next_if(|(after, _)| *after == index) {
                frames.push(Frame::at(location));
            }
        }
    }
}
