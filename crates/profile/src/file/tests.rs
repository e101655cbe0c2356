use super::read::{Contents, parse};
use super::write::{Draft, RowsWritten};
use super::{State, chunk, header, tag};
use crate::model::{Caller, InstanceId, Profile, Recording, Sample, Samples, Source, StackId, SymbolId};
use crate::testing::{any_drawing, draw};
use proptest::prelude::*;

const DRAWING: &str = "main:1;[inlined]step:2 5 at=1 \n main:1;work:7 3 at=0.5 thread=other";

fn finished(profile: &Profile) -> anyhow::Result<Vec<u8>> {
    Ok(Draft::default().finish(profile)?.concat())
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", parse(bytes).unwrap_err())
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn a_profile_reads_back_as_it_was_written(drawing in any_drawing()) {
        let profile = draw(&drawing);
        prop_assert_eq!(parse(&finished(&profile).unwrap()).unwrap(), Contents::Finished(Box::new(profile)));
    }
}

#[test]
fn tables_of_many_chunks_read_back_in_order() {
    let mut profile = draw(DRAWING);
    let (sample, symbol) =
        (profile.recording.samples.iter().next().unwrap(), profile.tables.symbols.raw[0].clone());
    profile.recording.samples.extend((0..200_000).map(|time| Sample { time, ..sample }));
    let mut draft = Draft::default();
    for number in 0..40 {
        let text = format!("{number} ").repeat(20_000);
        profile
            .tables
            .symbols
            .push(crate::model::Symbol { linkage_name: Some(text.clone()), ..symbol.clone() });
        let source = Source::Text { text, has_changed: false };
        profile.tables.files.push(crate::model::SourceFile {
            path: number.to_string(),
            source,
            compiled: Default::default(),
        });
        if number % 15 == 14 {
            draft.advance(&profile.tables).unwrap();
        }
    }
    let bytes = draft.finish(&profile).unwrap().concat();
    assert!(parse(&bytes).unwrap() == Contents::Finished(Box::new(profile)));
}

#[test]
fn samples_leave_the_memory_for_the_log_and_come_back_or_count_as_lost() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), draw(DRAWING).recording);
    for is_overwritten in [false, true] {
        let (path, mut recording) = (folder.path().join("log"), whole.clone());
        let (mut output, _) = super::Output::create(&path, &draw("").recording).unwrap();
        output.append(&mut recording);
        assert_eq!((recording.samples.len(), output.samples()), (0, 2));
        if is_overwritten {
            std::fs::write(&path, finished(&draw(DRAWING)).unwrap()).unwrap();
        }
        output.restore(&mut recording);
        let expected = if is_overwritten { (Samples::default(), 2) } else { (whole.samples.clone(), 0) };
        assert_eq!((recording.samples, recording.metadata.losses.unwritten), expected);
    }
}

#[test]
fn samples_that_are_put_back_go_before_those_that_came_meanwhile() {
    let (folder, whole) = (tempfile::tempdir().unwrap(), draw(DRAWING).recording);
    let (mut output, _) = super::Output::create(&folder.path().join("log"), &draw("").recording).unwrap();
    let mut recording = Recording { samples: Samples::default(), ..whole.clone() };
    recording.samples.extend(whole.samples.iter().take(1));
    let entry = output.take_entry(&mut recording);
    recording.samples.extend(whole.samples.iter().skip(1));
    entry.put_back(&mut recording);
    assert_eq!(recording.samples, whole.samples);
}

#[test]
fn a_log_cut_anywhere_opens_with_the_samples_before_the_cut() {
    let stages = [draw(""), draw(DRAWING.lines().next().unwrap()), draw(DRAWING)];
    let (mut log, mut written, mut ends) = (header(State::Log), RowsWritten::default(), Vec::new());
    let mut logged = 0;
    for stage in &stages {
        let mut recording = Recording { samples: Samples::default(), ..stage.recording.clone() };
        recording.samples.extend(stage.recording.samples.iter().skip(logged));
        logged = stage.recording.samples.len();
        log.extend(written.advance(&recording).unwrap());
        ends.push(log.len());
    }
    for length in ends[0]..=log.len() {
        let Contents::Log(recording) = parse(&log[..length]).unwrap() else { panic!("not a log") };
        let whole = ends.iter().rposition(|end| *end <= length).unwrap();
        assert_eq!(recording.samples, stages[whole].recording.samples);
    }
}

#[test]
fn a_finished_profile_that_is_cut_or_altered_is_refused() {
    let bytes = finished(&draw(DRAWING)).unwrap();
    for position in header(State::Finished).len()..bytes.len() {
        assert!(refusal(&bytes[..position]).contains("cut short"));
        let mut altered = bytes.clone();
        altered[position] ^= 0x10;
        assert!(refusal(&altered).contains("damaged"));
    }
}

#[test]
fn a_chunk_from_a_later_version_is_passed_over_and_a_later_format_is_named() {
    let mut bytes = finished(&draw(DRAWING)).unwrap();
    let end = bytes.len() - chunk::compress((tag::END, Vec::new())).unwrap().len();
    bytes.splice(end..end, chunk::compress((*b"NEW!", vec![1, 2, 3])).unwrap());
    assert_eq!(parse(&bytes).unwrap(), Contents::Finished(Box::new(draw(DRAWING))));
    bytes[8] += 1;
    assert!(refusal(&bytes).contains("Install a newer callsite"));
}

#[test]
fn tables_that_contradict_each_other_are_refused() {
    let faults: [fn(&mut Profile); 4] = [
        |profile| profile.recording.stacks[StackId(0)].caller = Caller::Stack(StackId(0)),
        |profile| profile.tables.functions.clear(),
        |profile| profile.recording.threads.clear(),
        |profile| {
            profile.tables.symbols[SymbolId(0)].instances[InstanceId(1)].inlined_at.as_mut().unwrap().caller =
                InstanceId(1)
        },
    ];
    for fault in faults {
        let mut profile = draw(DRAWING);
        fault(&mut profile);
        assert!(refusal(&finished(&profile).unwrap()).contains("damaged"));
    }
}
