//! Precise hardware events, whose address is older than their registers. `skid.c` simulates them.

use crate::support::{Lab, complete_share, warnings};
use std::collections::BTreeMap;

const SAMPLES: u64 = 500;

/// The samples of each stack.
fn import(lab: &Lab, arguments: &str) -> BTreeMap<Vec<String>, u64> {
    lab.sh(&format!("./skid {arguments} >perf.data; $CALLSITE import perf.data"));
    lab.stacks().0.into_iter().collect()
}

fn by_running_function(stacks: &BTreeMap<Vec<String>, u64>) -> BTreeMap<&String, u64> {
    let mut samples = BTreeMap::new();
    for (names, count) in stacks {
        *samples.entry(names.last().unwrap()).or_default() += count;
    }
    samples
}

#[test]
fn a_precise_sample_gets_the_stack_of_its_own_address_or_the_true_cause() {
    for flags in ["", "-fno-omit-frame-pointer"] {
        let lab = Lab::new();
        lab.sh(&format!("gcc -O2 -g {flags} skid.c -o skid"));
        let truth = import(&lab, "0 interrupt chain");
        assert_eq!(complete_share(&lab.json("info")), 100.0);
        for skid in [1, 3, 10] {
            // As `callsite record` gets them.
            assert_eq!(import(&lab, &format!("{skid} interrupt chain")), truth, "{flags} {skid}");

            for arguments in ["interrupt nochain", "pebs nochain", "pebs chain"] {
                let stacks = import(&lab, &format!("{skid} {arguments}"));
                let (info, case) = (lab.json("info"), format!("{flags} {skid} {arguments}: {stacks:?}"));
                assert_eq!(by_running_function(&stacks), by_running_function(&truth), "{case}");
                let is_skid =
                    |names: &[String]| names[0].contains("registers were taken after the precise address");
                let false_stacks =
                    stacks.iter().filter(|(names, _)| !truth.contains_key(*names) && !is_skid(names));
                // The frame pointer of a caller passes for its callee's, if that caller was called through a pointer.
                let is_uncertain = !flags.is_empty() && skid > 1 && arguments == "interrupt nochain";
                let allowed = if is_uncertain { SAMPLES / 10 } else { 0 };
                assert!(false_stacks.map(|(_, samples)| samples).sum::<u64>() <= allowed, "{case}");
                assert_eq!(
                    warnings(&info).contains("skid of a precise event"),
                    complete_share(&info) <= 99.0,
                    "{case}"
                );
            }
        }
    }
}
