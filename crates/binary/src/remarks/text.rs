//! Remarks as lines of text: gcc's `-fopt-info`, and the notes that rustc prints for `-C remark`.

use super::Said;
use callsite_profile::RemarkKind;
use regex::Regex;
use std::{io, sync::LazyLock};

static GCC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(.+?):([0-9]+):[0-9]+: (optimized|missed|note): +(.*)").expect("a valid pattern")
});
static RUSTC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^(?:note: )?(.+?):([0-9]+):[0-9]+:? ([a-z0-9-]+) \((success|missed|analysis|failure)\): (.*)",
    )
    .expect("a valid pattern")
});

/// `callsite cargo` has LLVM print these for its vectoriser alone.
static LLVM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^remark: ([^:]+):([0-9]+):[0-9]+: ([^/]*)$").expect("a valid pattern"));

const LOOP_FAILED: &str = "couldn't vectorize loop";

pub fn is_rustc_remark(message: &str) -> bool {
    RUSTC.is_match(message)
}

pub fn parse(line: &str) -> Option<Said> {
    let line = line.trim_end();
    let (file, number, pass, kind, text) = if let Some(rustc) = RUSTC.captures(line) {
        rustc.extract().1.into()
    } else if let Some(llvm) = LLVM.captures(line) {
        let [file, number, text] = llvm.extract().1;
        let kind = match text {
            _ if text.starts_with("vectorized") || text.starts_with("interleaved") => "success",
            _ if text.starts_with("loop not vectorized: ") => "analysis",
            _ => "missed",
        };
        (file, number, "loop-vectorize", kind, text)
    } else {
        let [file, number, kind, text] = GCC.captures(line)?.extract().1;
        (file, number, gcc_pass(text), kind, text)
    };
    let kind = match kind {
        "optimized" | "success" => RemarkKind::Passed,
        "missed" | "failure" => RemarkKind::Missed,
        _ => RemarkKind::Analysis,
    };
    Some(Said {
        file: file.to_owned(),
        line: number.parse().ok()?,
        function: None,
        pass: pass.to_owned(),
        kind,
        text: text.to_owned(),
    })
}

/// gcc does not name its passes. These are LLVM's names for them.
fn gcc_pass(text: &str) -> &'static str {
    let start = text.split([':', '(']).next().unwrap_or(text).to_lowercase();
    let passes = [
        ("inlin", "inline"),
        ("basic block", "slp-vectorizer"),
        ("vectoriz", "loop-vectorize"),
        ("unroll", "loop-unroll"),
        ("loop", "loop"),
    ];
    passes.into_iter().find(|(word, _)| start.contains(word)).map_or("other", |(_, pass)| pass)
}

pub fn read(lines: impl Iterator<Item = io::Result<String>>, mut take: impl FnMut(Said)) -> io::Result<()> {
    let mut failed_loop = None;
    for line in lines {
        // gcc marks the vectoriser's own progress with stars and arrows.
        let Some(mut said) = parse(&line?)
            .filter(|said| !said.text.starts_with(['*', '-']) && !said.text.ends_with("loops in function."))
        else {
            continue;
        };
        // gcc gives the reason right after the failure, at the statement that caused it.
        if let Some((file, line)) =
            failed_loop.take().filter(|_| said.kind == RemarkKind::Missed && said.text != LOOP_FAILED)
        {
            (said.file, said.line, said.pass) = (file, line, "loop-vectorize".to_owned());
        }
        if said.text == LOOP_FAILED {
            failed_loop = Some((said.file.clone(), said.line));
        }
        take(said);
    }
    Ok(())
}

#[test]
fn a_reason_goes_to_its_loop_and_each_line_gets_a_pass() {
    let text = "BB 3 is always executed\na.c:5:3: missed: couldn't vectorize loop\nb.h:9:1: missed: statement clobbers memory: f ();\n\
                a.c:7:1: optimized:  Inlining f/1 into g/2.\na.c:1:1: note: ***** Re-trying\n/x/m.rs:8:25 inline (missed): too costly";
    let mut all = Vec::new();
    read(text.lines().map(|line| Ok(line.to_owned())), |said| {
        all.push(format!("{}:{} {} {:?}", said.file, said.line, said.pass, said.kind))
    })
    .unwrap();
    assert_eq!(
        all,
        [
            "a.c:5 loop-vectorize Missed",
            "a.c:5 loop-vectorize Missed",
            "a.c:7 inline Passed",
            "/x/m.rs:8 inline Missed"
        ]
    );
}
