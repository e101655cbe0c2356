//! Tests that an export keeps its costs, and reads back as it was written.

use crate::{firefox, folded, pprof, svg};

use callsite_analysis::reports::exports::stacks;
use callsite_analysis::reports::exports::timeline::timeline;
use callsite_analysis::reports::{top, tree};
use callsite_analysis::{Query, Selection};
use callsite_profile::merge;
use callsite_profile::testing::{any_drawing, draw, seeded};
use callsite_profile::{Profile, Unit};
use proptest::prelude::*;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::Read;

fn export(profile: &Profile, write: impl FnOnce(&Selection, &mut Vec<u8>) -> std::io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&Selection::new(profile, &Query::default()).unwrap(), &mut bytes).unwrap();
    bytes
}

fn as_folded(profile: &Profile) -> String {
    String::from_utf8(export(profile, |selection, out| {
        folded::write(&stacks::named(selection).body, Unit::Occurrences, out)
    }))
    .unwrap()
}

fn as_pprof(profile: &Profile) -> Vec<u8> {
    let (gzipped, mut bytes) =
        (export(profile, |selection, out| pprof::write(&stacks::summed(selection).body, out)), Vec::new());
    flate2::read::GzDecoder::new(&*gzipped).read_to_end(&mut bytes).unwrap();
    bytes
}

/// Returns each stack's cost in the default event. A stack is described by the name, line and inlining of its frames.
fn costs_by_stack(profile: &Profile) -> BTreeMap<String, u64> {
    let (tables, ends) = (&profile.tables, profile.recording.stack_ends());
    let event = profile.recording.metadata.default_event.unwrap_or_default();
    let mut costs = BTreeMap::new();
    for sample in profile.recording.samples.iter().filter(|sample| sample.event == event) {
        let frames = profile.frames(sample.stack).map(|frame| {
            format!(
                "{} {:?} {:?} {};",
                tables.functions[frame.function].name,
                tables.path(frame.at.file),
                frame.at.line,
                frame.is_inlined()
            )
        });
        *costs.entry(format!("{} {:?}", String::from_iter(frames), ends[sample.stack])).or_default() +=
            sample.weight;
    }
    costs
}

/// Reads a pprof file that has a sample for each of `rows`, all on line 13 of one function that has no file.
fn read_pprof(types: &[(&str, &str)], period: i64, rows: &[&[i64]]) -> Profile {
    use pprof::messages as pb;
    let strings = ["", "f"].into_iter().chain(types.iter().flat_map(|(name, unit)| [*name, *unit]));
    let sample_types =
        Vec::from_iter((1..=types.len() as i64).map(|n| pb::ValueType { name: 2 * n, unit: 2 * n + 1 }));
    let line = pb::Line { function: 1, line: 13 };
    let file = pb::Profile {
        strings: strings.map(Into::into).collect(),
        period,
        period_type: sample_types.last().copied(),
        sample_types,
        functions: vec![pb::Function { id: 1, name: 1, ..Default::default() }],
        locations: vec![pb::Location { id: 1, lines: vec![line], ..Default::default() }],
        samples: rows
            .iter()
            .map(|row| pb::Sample { locations: vec![1], values: row.to_vec(), ..Default::default() })
            .collect(),
        ..Default::default()
    };
    pprof::read(&prost::Message::encode_to_vec(&file)).unwrap()
}

#[test]
fn the_number_of_samples_in_a_pprof_file_does_not_depend_on_its_period() {
    let counts =
        |profile: Profile| Vec::from_iter(profile.recording.samples.iter().map(|sample| sample.count));
    let cpu = ("cpu", "nanoseconds");
    assert_eq!(counts(read_pprof(&[cpu], 1_000_000_000, &[&[30_000_000], &[2_000_000_000]])), [3, 200]);
    assert_eq!(counts(read_pprof(&[cpu], 10_000_000, &[&[30_000_001], &[20_000_000]])), [1, 1]);
    assert_eq!(counts(read_pprof(&[("events", "count"), cpu], 0, &[&[500, 7]])), [500, 500]);
    assert_eq!(counts(read_pprof(&[("alloc_objects", "count")], 0, &[&[500]])), [1]);
}

#[test]
fn a_pprof_line_needs_no_file() {
    let profile = read_pprof(&[pprof::SAMPLES], 0, &[&[1]]);
    let again = pprof::read(&as_pprof(&profile)).unwrap();
    assert_eq!(Vec::from_iter(costs_by_stack(&again).into_keys()), ["f None Some(13) false; Complete"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn folded_stacks_read_back_as_they_were_written(drawing in any_drawing()) {
        let text = as_folded(&draw(&drawing));
        prop_assert_eq!(as_folded(&folded::read(&text).unwrap()), text);
    }

    #[test]
    fn pprof_keeps_every_frame_line_and_cost(drawing in any_drawing()) {
        let profile = draw(&drawing);
        let again = pprof::read(&as_pprof(&profile)).unwrap();
        prop_assert_eq!(costs_by_stack(&again), costs_by_stack(&profile));
        prop_assert_eq!(costs_by_stack(&pprof::read(&as_pprof(&again)).unwrap()), costs_by_stack(&profile));
    }

    #[test]
    fn a_merge_is_the_sum_of_its_parts(first in any_drawing(), second in any_drawing()) {
        let merged = merge([&first, &second].map(|drawing| Ok(draw(drawing)))).unwrap();
        prop_assert_eq!(costs_by_stack(&merged), costs_by_stack(&draw(&format!("{first}\n{second}"))));
    }

    #[test]
    fn an_altered_pprof_file_is_refused_or_can_be_reported(drawing in any_drawing(), changes: Vec<(prop::sample::Index, u8)>) {
        let mut bytes = as_pprof(&draw(&drawing));
        for (index, byte) in changes.iter().take(3) {
            *index.get_mut(&mut bytes) = *byte;
        }
        if let Some(profile) = pprof::read(&bytes).ok().filter(|profile| profile.recording.validate().is_ok()) {
            let report = top::top(&Selection::new(&profile, &Query::default()).unwrap(), top::Options::default());
            prop_assert_eq!(report.body.functions.iter().map(|row| row.self_cost).sum::<u64>(), report.event.total);
        }
    }

    #[test]
    fn the_firefox_tables_hold_the_same_stacks(drawing in any_drawing()) {
        let profile = draw(&drawing);
        let file: Value = serde_json::from_slice(&export(&profile, |selection, out| firefox::write(&timeline(selection).body, out))).unwrap();
        let (thread, index) = (&file["threads"][0], |value: &Value| value.as_u64().map(|index| index as usize));
        let mut text = String::new();
        for (sample, stack) in thread["samples"]["stack"].as_array().unwrap().iter().enumerate() {
            let nodes = std::iter::successors(index(stack), |node| index(&thread["stackTable"]["prefix"][*node]));
            let mut frames = Vec::from_iter(nodes.map(|node| {
                let frame = index(&thread["stackTable"]["frame"][node]).unwrap();
                let column = |name: &str| index(&thread["frameTable"][name][frame]);
                let string = |name: &str| index(&thread["funcTable"][name][column("func").unwrap()]).and_then(|at| thread["stringArray"][at].as_str());
                let inlined = if column("inlineDepth") > Some(0) { "[inlined]" } else { "" };
                string("fileName").map_or("...".to_owned(), |file| format!("{inlined}{}@{file}:{}", string("name").unwrap(), column("line").unwrap_or(0)))
            }));
            frames.reverse();
            text += &format!("{} {}\n", frames.join(";"), thread["samples"]["weight"][sample]);
        }
        prop_assert_eq!(costs_by_stack(&draw(&text)), costs_by_stack(&profile));
    }

    #[test]
    fn any_name_stays_text_in_a_flame_graph(name in "[<>&\"'\\]\u{0}\u{1b}\u{ffff}a ]{1,12}") {
        let profile = folded::read(&format!("main;x{name}x 1\n")).unwrap();
        let bytes = export(&profile, |selection, out| svg::write(&tree::tree(selection, tree::Options::default()), None, &name, &name, out));
        let text = String::from_utf8(bytes).unwrap();
        prop_assert!(!text.contains(|c: char| c == '\u{ffff}' || c.is_control() && c != '\n'), "{}", text);
        let mut reader = quick_xml::Reader::from_str(&text);
        let events = std::iter::from_fn(|| Some(reader.read_event().unwrap()).filter(|event| *event != quick_xml::events::Event::Eof));
        let is_frame = |event: &quick_xml::events::Event| matches!(event, quick_xml::events::Event::Start(tag) if tag.try_get_attribute("data-start").unwrap().is_some());
        prop_assert_eq!(events.filter(is_frame).count(), 2);
    }
}

#[test]
fn the_parts_of_a_pprof_file_fit_their_limits_and_keep_the_costs_and_the_innermost_frames() {
    let stacks = Vec::from_iter((1..=40).map(|number| format!("main:1;outer:2;inner{number}:3 {number}")));
    let profile = draw(&stacks.join("\n"));
    let selection = Selection::new(&profile, &Query::default()).unwrap();
    let parts = pprof::parts::split(
        &stacks::summed(&selection).body,
        pprof::parts::Limits { bytes: 500, rows: 30, depth: 2 },
    );
    let mut costs = BTreeMap::new();
    for pprof::parts::Part { message, .. } in &parts {
        assert!(prost::Message::encoded_len(message) <= 500);
        for sample in &message.samples {
            assert_eq!(sample.locations.len(), 2);
            let function = message.locations[sample.locations[0] as usize - 1].lines[0].function;
            costs.insert(
                message.text(message.functions[function as usize - 1].name).unwrap().into_owned(),
                sample.values[1],
            );
        }
    }
    assert_eq!(costs, BTreeMap::from_iter((1..=40).map(|number| (format!("inner{number}"), number))));
    assert_eq!(parts.iter().map(|part| part.samples).sum::<u64>(), 40);
}
