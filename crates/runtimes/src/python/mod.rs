//! CPython. `layout` says where each version keeps its state, `frames` follows a thread's frames, and `objects` reads the
//! code objects that they run.

mod frames;
mod layout;
mod line_table;
mod objects;
mod scopes;

use crate::{Exports, Interpreter, JitFunction, Runtime};

const EVAL_FUNCTION: &str = "_PyEval_EvalFrameDefault";

pub struct CPython;

impl Runtime for CPython {
    fn name(&self) -> &'static str {
        "Python"
    }

    fn binaries(&self) -> &'static [&'static str] {
        &["python"]
    }

    /// `python -X perf` calls each function through a trampoline with such a name.
    fn jit_function(&self, name: &str) -> Option<JitFunction> {
        name.starts_with("py::").then(|| JitFunction::of_runtime(name))
    }

    fn eval_function(&self) -> Option<&'static str> {
        Some(EVAL_FUNCTION)
    }

    fn interpreter(&self, binary: &dyn Exports) -> Option<Result<Box<dyn Interpreter>, String>> {
        binary.symbol(EVAL_FUNCTION)?;
        Some(layout::Layout::of(binary).map(|layout| Box::new(layout) as _))
    }

    fn qualified_name(&self, name: &str, first_line: u32, source: &str) -> String {
        scopes::qualified_name(name, first_line, source)
    }
}
