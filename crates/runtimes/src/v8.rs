//! V8, the JavaScript engine of Node.js. It names code as in `JS:*parse file:///app/main.js:12:15`.

use crate::{JitFunction, LineTable, Runtime, source_path};

/// The tags of code that was compiled from a script. The others, such as `Builtin` and `RegExp`, are V8's own.
const SCRIPT_TAGS: [&str; 6] = ["JS", "LazyCompile", "Function", "InterpretedFunction", "Script", "Eval"];
const RUNTIME_TAGS: [&str; 5] = ["Builtin", "BytecodeHandler", "Stub", "Handler", "RegExp"];
/// The marks of the interpreter and of the baseline compiler. Their line tables count in bytes of bytecode.
const UNOPTIMISED_MARKS: [char; 2] = ['~', '^'];
/// The marks of the optimising compilers, Maglev and TurboFan, and of code that they specialised.
const OPTIMISED_MARKS: [char; 3] = ['+', '*', '\''];
const WEBASSEMBLY_TIERS: [&str; 2] = ["-liftoff", "-turbofan"];
/// V8 adds the size of an ELF header to the addresses of a line table, to suit `perf inject`.
const ELF_HEADER_SIZE: u64 = 0x40;
/// Both a name and a path may have spaces, so the place is found by how it starts.
const PLACE_STARTS: [&str; 3] = [" file://", " /", " node:"];

pub struct V8;

impl Runtime for V8 {
    fn name(&self) -> &'static str {
        "V8"
    }

    fn binaries(&self) -> &'static [&'static str] {
        &["node", "nodejs"]
    }

    fn jit_function(&self, whole: &str) -> Option<JitFunction> {
        let (tag, marked) = whole.split_once(':').filter(|(_, rest)| !rest.starts_with(':'))?;
        if !SCRIPT_TAGS.contains(&tag) {
            return RUNTIME_TAGS.contains(&tag).then(|| JitFunction::of_runtime(whole));
        }
        let text = marked.trim_start_matches(UNOPTIMISED_MARKS).trim_start_matches(OPTIMISED_MARKS);
        let line_table = match marked.starts_with(UNOPTIMISED_MARKS) {
            true => LineTable::OfBytecode,
            false => LineTable::Shifted(ELF_HEADER_SIZE),
        };
        let place_start = PLACE_STARTS.iter().filter_map(|start| text.find(start)).min().or(text.rfind(' '));
        let Some((name, place)) = place_start.map(|start| text.split_at(start)) else {
            let name = WEBASSEMBLY_TIERS.iter().find_map(|tier| text.strip_suffix(tier)).unwrap_or(text);
            return Some(JitFunction { line_table, ..JitFunction::own(name) });
        };
        let (file, line, column) = split_place(&place[1..]);
        Some(JitFunction {
            name: if name.is_empty() { "(anonymous)" } else { name }.to_owned(),
            signature: column.map(|column| column.to_string()).unwrap_or_default(),
            file: (!file.is_empty()).then(|| source_path(file)),
            line: line.and_then(|line| line.try_into().ok()),
            is_runtime: file.starts_with("node:"),
            line_table,
        })
    }

    fn are_other_names_stubs(&self) -> bool {
        true
    }

    fn naming_advice(&self) -> Option<&'static str> {
        Some("Run node with `--perf-prof --perf-basic-prof --interpreted-frames-native-stack`.")
    }
}

/// Splits `FILE:LINE:COLUMN`. Older versions give no column.
fn split_place(place: &str) -> (&str, Option<u32>, Option<u32>) {
    fn split_number(text: &str) -> Option<(&str, u32)> {
        let (rest, number) = text.rsplit_once(':')?;
        Some((rest, number.parse().ok()?))
    }
    let Some((rest, last)) = split_number(place) else { return (place, None, None) };
    match split_number(rest) {
        Some((file, line)) => (file, Some(line), Some(last)),
        None => (rest, Some(last), None),
    }
}

#[test]
fn a_name_loses_its_tier_and_gives_its_place() {
    let parse = |name| {
        let JitFunction { name, file, line, is_runtime, .. } = V8.jit_function(name).unwrap();
        format!("{name}|{}|{}|{is_runtime}", file.unwrap_or_default(), line.map_or(0, u32::from))
    };
    assert_eq!(parse("JS:*get size file:///my%20app/a.mjs:3:15"), "get size|/my app/a.mjs|3|false");
    assert_eq!(parse("LazyCompile:~run /my app/a.js:7"), "run|/my app/a.js|7|false");
    assert_eq!(parse("JS:^ [eval]:1:1"), "(anonymous)|[eval]|1|false");
    assert_eq!(parse("JS:+'emit node:events:467:44"), "emit|node:events|467|true");
    assert_eq!(parse("JS:fib-0-turbofan"), "fib-0||0|false");
    assert_eq!(parse("RegExp:a b"), "RegExp:a b||0|true");
    assert_eq!(V8.jit_function("Script::run"), None);
}
