//! Tests of text that was pasted, cut or mixed with other output.

use super::{fits, read};
use callsite_profile::Profile;

/// Two samples with call chains, under the given headers.
fn with_headers(first: &str, second: &str) -> String {
    let frame = |address: u64, name: &str| format!("\t{address:16x} {name}\n");
    let chain = |leaf: &str| frame(0x1202, leaf) + &frame(0x108a, "main");
    format!("{first}\n{}\n{second}\n{}\n", chain("major"), chain("minor"))
}

fn without_indentation(text: &str) -> String {
    String::from_iter(text.lines().map(|line| format!("{}\n", line.trim())))
}

/// Describes each sample as `thread: leaf < caller weight`.
fn describe(profile: &Profile) -> Vec<String> {
    Vec::from_iter(profile.recording.samples.iter().map(|sample| {
        let names = profile.frames(sample.stack).map(|frame| &*profile.tables.functions[frame.function].name);
        let thread = &profile.recording.threads[sample.thread].name;
        format!("{thread}: {} {}", Vec::from_iter(names).join(" < "), sample.weight)
    }))
}

#[test]
fn call_chains_are_read_whatever_became_of_their_indentation() {
    for (header, thread, weight) in [
        ("app 12095   322.586507:       1000 cycles: ", "app", 1000),
        ("dd   322.586507: ", "dd", 1),
        ("dd ", "dd", 1),
        ("kworker/0:1 ", "kworker/0:1", 1),
        ("app 12095/12095 ", "app", 1),
        ("app       1000 cycles: ", "app", 1000),
        ("", "", 1),
    ] {
        let text = with_headers(header, header);
        let expected = ["major", "minor"].map(|leaf| format!("{thread}: {leaf} < main {weight}"));
        for text in [
            text.replace('\t', "    "),
            text.replace('\n', "\r\r\n"),
            without_indentation(&text),
            text.trim().to_owned(),
            text,
        ] {
            assert!(fits(&text), "{text}");
            let profile = read(&text).unwrap();
            assert_eq!(describe(&profile), expected, "{text}");
            assert_eq!(profile.recording.metadata.notes, [""; 0], "{text}");
        }
    }
}

#[test]
fn text_that_could_mean_two_things_is_refused_with_the_cause() {
    let periods = with_headers("    250000 cycles: ", "    125000 cycles: ");
    assert_eq!(describe(&read(&periods).unwrap()), [": major < main 250000", ": minor < main 125000"]);
    let error = read(&without_indentation(&periods)).unwrap_err().to_string();
    assert!(error.contains("125000 in line 5 could be a thread ID or a period"), "{error}");

    let bare = "     55c809cfa20d major\n     55c809cfa30d minor\n";
    assert_eq!(describe(&read(bare).unwrap()), [": major 1", ": minor 1"]);
    let error = read(&without_indentation(bare)).unwrap_err().to_string();
    assert!(error.contains("one call chain or one sample each"), "{error}");
}

#[test]
fn a_cut_at_any_byte_invents_no_function() {
    let header = "app 12095   322.586507:       1000 cycles: ";
    let with_modules = with_headers(header, header).replace("or\n", "or+0x7 (/app)\n");
    let with_modules = with_modules.replace("main\n", "main+0x2a (/app)\n");
    let flat =
        ["major", "minor"].map(|name| format!("{header}     55c809cfa20d {name}+0x7 (/app)\n")).concat();
    for text in [with_modules, with_headers("app ", "app "), flat] {
        for end in text.find("minor").unwrap() - 60..text.len() {
            let Ok(profile) = read(&text[..end]) else { continue };
            for function in &profile.tables.functions {
                assert!(["main", "major", "minor"].contains(&&*function.name), "{}", &text[..end]);
            }
        }
        let cut = read(&text[..text.find("minor").unwrap() + 3]).unwrap();
        assert_eq!(cut.recording.samples.len(), 1);
        assert!(cut.recording.metadata.notes[0].contains("cut short"));
    }
}

#[test]
fn a_function_with_lines_in_two_files_is_one_function() {
    let sample =
        |address: &str, line: &str| format!("app 7 1.000000: cycles:\n\t{address} work (/app)\n  {line}\n\n");
    let profile = read(&(sample("1f0", "vector.h:19") + &sample("100", "work.c:5"))).unwrap();
    let functions = Vec::from_iter(profile.tables.functions.iter());
    assert_eq!(functions.len(), 1);
    assert_eq!(profile.tables.path(functions[0].declared.file), Some("work.c"));
}

#[test]
fn other_text_is_not_taken_for_perf_script() {
    for text in [
        "add 30\nface 20\n",
        "main;parse                   30                   60\n",
        "main 1\n\tadd 2\n",
        "0000000000001190 T main\n",
        "d4be0ac Fix the parser\n5414e9d Add a test\n",
    ] {
        assert!(!fits(text), "{text}");
    }
}

#[test]
fn a_source_line_may_have_an_instruction_after_it() {
    let profile = read(&"     55c809cfa20d major\n  spin.h:19 insn: 48 3d e0\n".repeat(2)).unwrap();
    assert_eq!(describe(&profile), [": major 1", ": major 1"]);
    assert_eq!(profile.tables.path(profile.tables.functions.raw[0].declared.file), Some("spin.h"));
}
