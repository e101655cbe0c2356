//! Profiles that a release saved open in every later one. A fixture is never made anew.

use crate::support::*;

#[test]
fn a_profile_of_version_1_has_its_figures() {
    let lab = Lab::new();
    lab.sh(&format!("cp {ROOT}/tests/fixtures/version-1.callsite profile.callsite"));
    let columns = |report: &str, list: &str, fields: &[&str]| {
        let report = lab.json(report);
        let rows = rows(&report, list)
            .iter()
            .map(|row| Vec::from_iter(fields.iter().map(|field| row[field].to_string())).join(" "));
        Vec::from_iter(rows).join("; ")
    };
    assert_eq!(
        columns("info", "events", &["name", "samples", "total"]),
        r#""cpu-clock" 102 102102102; "page-faults" 14 1400"#
    );
    assert_eq!(
        columns("top", "functions", &["name", "line", "self", "total"]),
        r#""mix" 4 55055055 55055055; "work" 11 31031031 102102102; "fill" 6 16016016 16016016; "_start" 20 0 102102102"#
    );
    assert_eq!(
        columns("loops", "loops", &["line", "total", "vector_bits"]),
        "15 86086086 0; 7 16016016 128; 13 102102102 0"
    );
    assert_eq!(
        columns("lines --time ..0.02 --limit 1", "lines", &["cost", "text"]),
        r#"16016016 "        for (int i = 0; i < 60000; i++) value = mix(value) + i;""#
    );
    assert_eq!(rows(&lab.json("remarks"), "remarks").len(), 21);
    assert_eq!(rows(&lab.json("annotate work --asm"), "instructions").len(), 48);
    assert_eq!(lab.json("info")["runs"], 2);
}

#[test]
fn a_profile_of_a_later_version_is_named_as_one() {
    let lab = Lab::new();
    let mut bytes = std::fs::read(format!("{ROOT}/tests/fixtures/version-1.callsite")).unwrap();
    bytes[8] = 200;
    lab.write("profile.callsite", bytes);
    assert_refused(lab.attempt("top"), 1, "format version 200");
}
