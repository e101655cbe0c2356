//! Reading remarks that are lines of text: gcc's `-fopt-info`, and the notes that rustc prints for `-C remark`.

use super::RawRemark;
use callsite_profile::RemarkKind;
use regex::Regex;
use std::{io, sync::LazyLock};

/// Matches `FILE:LINE:COLUMN: KIND: TEXT`.
static GCC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(.+?):([0-9]+):[0-9]+: (optimized|missed|note): +(.*)").expect("a valid pattern")
});
/// Matches `FILE:LINE:COLUMN PASS (KIND): TEXT`.
static RUSTC: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^(?:note: )?(.+?):([0-9]+):[0-9]+:? ([a-z0-9-]+) \((success|missed|analysis|failure)\): (.*)",
    )
    .expect("a valid pattern")
});

/// Matches `remark: FILE:LINE:COLUMN: TEXT`. `callsite cargo` makes LLVM print these for its loop vectoriser only.
static LLVM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^remark: ([^:]+):([0-9]+):[0-9]+: ([^/]*)$").expect("a valid pattern"));

const GCC_VECTORIZATION_FAILED: &str = "couldn't vectorize loop";

/// Whether a diagnostic from rustc is an optimisation remark.
pub fn is_rustc_remark(message: &str) -> bool {
    RUSTC.is_match(message)
}

/// Returns `None` if the line is not a remark in any of the three forms.
pub fn parse(line: &str) -> Option<RawRemark> {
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
    Some(RawRemark {
        file: file.to_owned(),
        line: number.parse().ok()?,
        function: None,
        pass: pass.to_owned(),
        kind,
        text: text.to_owned(),
    })
}

/// gcc's remarks do not name their pass, so it is inferred from the text and given LLVM's name.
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

/// Calls `on_remark` for each remark in `lines`.
pub fn read(
    lines: impl Iterator<Item = io::Result<String>>,
    mut on_remark: impl FnMut(RawRemark),
) -> io::Result<()> {
    let mut failed_loop = None;
    for line in lines {
        let Some(mut remark) = parse(&line?) else { continue };
        // gcc's vectoriser also logs its own progress, with stars and arrows and a count for each function.
        if remark.text.starts_with(['*', '-']) || remark.text.ends_with("loops in function.") {
            continue;
        }
        // gcc gives the reason right after the failure, at the statement that caused it. It is moved to the loop.
        let is_reason = remark.kind == RemarkKind::Missed && remark.text != GCC_VECTORIZATION_FAILED;
        if let Some((file, line)) = failed_loop.take()
            && is_reason
        {
            (remark.file, remark.line, remark.pass) = (file, line, "loop-vectorize".to_owned());
        }
        if remark.text == GCC_VECTORIZATION_FAILED {
            failed_loop = Some((remark.file.clone(), remark.line));
        }
        on_remark(remark);
    }
    Ok(())
}

#[test]
fn a_reason_goes_to_its_loop_and_each_line_gets_a_pass() {
    let text = "BB 3 is always executed\na.c:5:3: missed: couldn't vectorize loop\nb.h:9:1: missed: statement clobbers memory: f ();\n\
                a.c:7:1: optimized:  Inlining f/1 into g/2.\na.c:1:1: note: ***** Re-trying\n/x/m.rs:8:25 inline (missed): too costly";
    let mut all = Vec::new();
    read(text.lines().map(|line| Ok(line.to_owned())), |remark| {
        all.push(format!("{}:{} {} {:?}", remark.file, remark.line, remark.pass, remark.kind))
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
