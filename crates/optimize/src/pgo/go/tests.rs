//! Tests of edges, merging and renaming, on profiles that are written as text.

use super::no_inline::{PREFIX, Renamed};
use super::*;
use callsite_profile::testing::seeded;
use proptest::prelude::*;

/// Parses lines such as `main:3 | parse:10 next:7 = 30`: the calling location, the sampled one, and the sample count.
fn draw(text: &str, period: u64) -> Calls {
    let mut calls = Calls { period, ..Calls::default() };
    for line in text.lines() {
        let (stack, samples) = line.split_once('=').unwrap();
        let (outer, inner) = stack.split_once('|').unwrap();
        let frames = [(outer, true), (inner, false)].into_iter().flat_map(|(location, is_outer)| {
            let address = if location.trim() == inner.trim() { SAMPLED_ADDRESS } else { OTHER_ADDRESS };
            location.split_whitespace().map(move |frame| {
                let (name, line) = frame.split_once(':').unwrap();
                Frame {
                    node: Node { name: name.into(), start_line: 1, line: line.parse().unwrap(), address },
                    is_outer,
                }
            })
        });
        let (frames, samples) = (Vec::from_iter(frames), samples.trim().parse().unwrap());
        calls.functions.extend(frames.iter().map(|frame| frame.node.name.clone()));
        calls.stacks.entry(frames).or_default().add(Weight::new(samples, samples * period));
    }
    calls
}

/// Formats each edge as `CALLER+OFFSET CALLEE WEIGHT`.
fn describe(edges: &[Edge]) -> Vec<String> {
    edges
        .iter()
        .map(|edge| format!("{}+{} {} {}", edge.caller, edge.offset, edge.callee, edge.weight))
        .collect()
}

#[test]
fn the_hot_edges_end_with_the_one_that_passes_the_threshold() {
    let edges = draw("a:2 | b:1 = 990\na:3 | d:1 = 4\na:3 | c:1 = 4\na:4 | e:1 = 2", 1).edges();
    assert_eq!(describe(edges.hot()), ["a+1 b 990", "a+2 c 4"]);
}

#[test]
fn a_function_that_is_called_and_calls_is_renamed_only_as_the_callee() {
    let mut calls = draw("top:2 serve:5 | wide:3 step:1 = 7\nwide:4 | leaf:1 = 2", 10);
    let renamed = calls.rename_callees(&["wide".to_owned()].into());
    assert_eq!(renamed, [Renamed { name: "wide".into(), weight: 7 }]);
    assert_eq!(
        describe(&calls.edges().all),
        ["serve+4 DO NOT INLINE: wide 7", "top+1 serve 7", "wide+2 step 7", "wide+3 leaf 2"]
    );
    assert_eq!(calls.total(), Weight::new(9, 90));
}

#[test]
fn profiles_of_different_rates_are_weighed_by_time() {
    let merged = Calls::merge(vec![draw("a:2 | slow:1 = 100", 10_000), draw("a:2 | fast:1 = 500", 1_000)]);
    assert_eq!(describe(&merged.edges().all), ["a+1 slow 1000", "a+1 fast 500"]);
}

#[test]
fn a_name_may_be_given_by_its_end_and_stands_for_all_instantiations() {
    let mut calls = draw("a/b.run:2 | a/b.sum[int]:1 = 1\nc.run:2 | a/b.sum[string]:1 = 2", 1);
    assert_eq!(calls.find_function("sum").unwrap().unwrap(), "a/b.sum");
    assert_eq!(calls.find_function("b.run").unwrap().unwrap(), "a/b.run");
    assert_eq!(calls.find_function("um").unwrap(), None);
    assert!(calls.find_function("run").unwrap_err().to_string().contains("a/b.run\n  c.run"));
    assert_eq!(calls.rename_callees(&["a/b.sum".to_owned()].into())[0].weight, 3);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn renaming_and_writing_change_no_weight(text in "(([abc]:[12] ){0,3}\\| ([abc]:[12] ){1,4}= [1-9]\n){1,6}") {
        let mut calls = draw(&text, 10_000);
        let (mut before, total) = (calls.edges(), calls.total());
        calls.rename_callees(&["b".to_owned()].into());
        let mut read = Calls::of_pprof(&calls.to_pprof().unwrap()).unwrap();
        prop_assert_eq!(read.total(), total);
        prop_assert_eq!(read.rename_callees(&["b".to_owned()].into()), []);
        for edge in before.all.iter_mut().filter(|edge| edge.callee == "b") {
            edge.callee.insert_str(0, PREFIX);
        }
        prop_assert_eq!(BTreeSet::from_iter(describe(&read.edges().all)), BTreeSet::from_iter(describe(&before.all)));
    }
}
