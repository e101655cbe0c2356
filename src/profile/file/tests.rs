use super::read::{Contents, parse};
use super::write::{Draft, Written};
use super::{State, chunk, header, tag};
use crate::profile::drawn::{any_drawing, draw};
use crate::profile::{Caller, InstanceId, Profile, StackId, SymbolId};
use proptest::prelude::*;

const DRAWING: &str = "main:1;[inlined]step:2 5 at=1 \n main:1;work:7 3 at=0.5 thread=other";

fn finished(profile: &Profile) -> anyhow::Result<Vec<u8>> {
    Draft::new()?.finish(profile)
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", parse(bytes).unwrap_err())
}

proptest! {
    #![proptest_config(crate::profile::drawn::seeded())]
    #[test]
    fn a_profile_reads_back_as_it_was_written(drawing in any_drawing()) {
        let profile = draw(&drawing);
        prop_assert_eq!(parse(&finished(&profile).unwrap()).unwrap(), Contents::Finished(Box::new(profile)));
    }
}

#[test]
fn a_log_cut_anywhere_opens_with_the_samples_before_the_cut() {
    let stages = [draw(""), draw(DRAWING.lines().next().unwrap()), draw(DRAWING)];
    let (mut log, mut written, mut ends) = (header(State::Log), Written::default(), Vec::new());
    for stage in &stages {
        log.extend(written.advance(&stage.recording).unwrap());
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
    let end = bytes.len() - chunk::encode(tag::END, [0_u8; 0]).unwrap().len();
    bytes.splice(end..end, chunk::encode(*b"NEW!", [1, 2, 3]).unwrap());
    assert_eq!(parse(&bytes).unwrap(), Contents::Finished(Box::new(draw(DRAWING))));
    bytes[8] += 1;
    assert!(refusal(&bytes).contains("Install a newer callsite"));
}

#[test]
fn tables_that_contradict_each_other_are_refused() {
    let faults: [fn(&mut Profile); 4] = [
        |profile| profile.recording.stacks[StackId(0)].caller = Caller::Stack(StackId(0)),
        |profile| profile.program.functions.clear(),
        |profile| profile.recording.threads.clear(),
        |profile| {
            profile.program.symbols[SymbolId(0)].instances[InstanceId(1)]
                .inlined_at
                .as_mut()
                .unwrap()
                .caller = InstanceId(1)
        },
    ];
    for fault in faults {
        let mut profile = draw(DRAWING);
        fault(&mut profile);
        assert!(refusal(&finished(&profile).unwrap()).contains("damaged"));
    }
}
