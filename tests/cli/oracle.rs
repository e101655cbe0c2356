//! Agreement with `llvm-symbolizer` on the chain of every sampled address.

use crate::support::{Lab, parse, rows, succeeded};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

const SYMBOLIZER: &str = "llvm-symbolizer-22";

#[derive(Debug, Default)]
pub struct Comparison {
    pub addresses: usize,
    pub frames: usize,
    pub longest_chain: usize,
    /// PLT stubs and functions that only the unwind table knows, for which the other tool has no name.
    pub named_by_callsite_alone: usize,
    pub differences: Vec<String>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// `llvm-symbolizer` gives the linkage name, or else the bare one, or for a symbol any of its names.
fn same_function(ours: &Value, symbols: &[Value], theirs: &str) -> bool {
    let (name, bare) = (text(&ours["function"]), theirs.split('<').next().unwrap().trim_end());
    ours["linkage_name"] == theirs
        || symbols.iter().any(|symbol| symbol == theirs.split('@').next().unwrap())
        || [theirs, bare].iter().any(|end| name == *end || name.ends_with(&format!("::{end}")))
        || theirs.starts_with("operator")
            && name.rsplit("::").next().is_some_and(|last| theirs.starts_with(last))
}

/// Line 0 is no line, and its file means nothing. A relative path may have been made absolute.
fn same_line(ours: &Value, theirs: &Value) -> bool {
    let clean = |path: &Value| path_clean::clean(text(path));
    ours["line"].as_u64().unwrap_or(0) == theirs["Line"]
        && (ours["line"].is_null() || clean(&ours["file"]).ends_with(clean(&theirs["FileName"])))
}

pub fn compare(lab: &Lab, profile: &Path) -> Comparison {
    let report = |command| parse(&succeeded(lab.callsite(command).arg(profile).output().unwrap()).stdout);
    let (chains, info) = (report("export --format chains -i"), report("info --json -i"));
    let mut modules = BTreeMap::<&str, Vec<&Value>>::new();
    for address in chains.as_array().unwrap() {
        modules.entry(text(&address["module"])).or_default().push(address);
    }
    let mut comparison = Comparison::default();
    for (module, addresses) in modules.into_iter().filter(|(module, _)| module.starts_with('/')) {
        lab.write(
            "addresses",
            String::from_iter(addresses.iter().map(|address| format!("{}\n", address["address"]))),
        );
        let mut symbolizer = lab.command(SYMBOLIZER);
        // Given a stripped binary, it would not look at the symbol table of the debug file.
        let debug_file = rows(&info, "modules")
            .iter()
            .find(|row| row["path"] == module)
            .and_then(|row| row["debug_file"].as_str());
        symbolizer.args(["--output-style=JSON", "--no-demangle", "--obj", debug_file.unwrap_or(module)]);
        let answers = succeeded(
            symbolizer.stdin(std::fs::File::open(lab.path("addresses")).unwrap()).output().unwrap(),
        )
        .stdout;
        assert_eq!(answers.lines().count(), addresses.len());
        for (address, answer) in addresses.into_iter().zip(answers.lines().map(parse)) {
            let (ours, theirs) = (rows(address, "chain"), rows(&answer, "Symbol"));
            comparison.addresses += 1;
            comparison.frames += ours.len();
            comparison.longest_chain = comparison.longest_chain.max(ours.len());
            let name = text(&ours[0]["function"]);
            let is_unlisted = ours.len() == 1 && (name.ends_with("@plt") || name.starts_with('['));
            let agrees = |(depth, (step, other)): (usize, (&Value, &Value))| {
                let symbols = if depth + 1 == ours.len() { rows(address, "symbols") } else { &[] };
                same_line(step, other)
                    && (is_unlisted || same_function(step, symbols, text(&other["FunctionName"])))
            };
            // It gives a stub to a label before it that has no size, such as `_init`.
            let is_nameless = |other: &Value| other["FunctionName"] == "" || name.contains("plt");
            if ours.len() != theirs.len()
                || !ours.iter().zip(theirs).enumerate().all(agrees)
                || is_unlisted && !is_nameless(&theirs[0])
            {
                comparison.differences.push(format!("ours:   {address}\ntheirs: {answer}"));
            } else if is_unlisted {
                comparison.named_by_callsite_alone += 1;
            }
        }
    }
    comparison
}

#[track_caller]
pub fn assert_agreement(lab: &Lab) -> Comparison {
    let comparison = compare(lab, &lab.path("profile.callsite"));
    assert!(comparison.differences.is_empty(), "{}", comparison.differences.join("\n\n"));
    assert!(comparison.addresses >= 4, "{comparison:?}");
    comparison
}

#[test]
fn chains_in_a_large_rust_program_agree() {
    let lab = Lab::new();
    lab.sh("g++ -O2 -g -DNDEBUG -I/usr/include/eigen3 eigen.cpp -o eigen");
    lab.run(&format!("record -F 5000 -- {} record -o inner.callsite -- ./eigen 5", crate::support::CALLSITE));
    let comparison = assert_agreement(&lab);
    assert!(comparison.addresses > 300 && comparison.longest_chain > 10, "{comparison:?}");
}

/// `scripts/check-real-programs` runs this.
#[test]
#[ignore = "needs a profile of your own: set PROFILE to its absolute path"]
fn chains_in_any_profile_agree() {
    let mut comparison = compare(&Lab::new(), Path::new(&std::env::var_os("PROFILE").expect("PROFILE")));
    let differences = std::mem::take(&mut comparison.differences);
    println!("{comparison:?}");
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.join("\n\n"));
}
