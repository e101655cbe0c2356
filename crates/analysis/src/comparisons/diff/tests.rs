//! Tests of the comparison of two profiles. The profiles are drawn as text.

use super::functions::{Differences, Options, Row, functions};
use super::lines::{Edit, annotate};
use super::{Comparison, Delta, Settings, tree};
use crate::queries::select::Query;
use crate::reports::{Report, top};
use callsite_profile::testing::{any_drawing, draw, seeded};
use callsite_profile::{Profile, RunId, Source};
use proptest::prelude::*;

fn compare<'p>(before: &'p Profile, after: &'p Profile) -> Comparison<'p> {
    Comparison::new([before, after], &Query::default(), Settings::default()).unwrap()
}

fn table(comparison: &Comparison) -> Differences {
    functions(comparison, Options::default()).body
}

fn rows<'d>(table: &'d Differences, name: &str) -> Vec<&'d Row> {
    table.functions.iter().filter(|row| row.name == name).collect()
}

fn costs(table: &Differences, name: &str) -> Vec<[u64; 2]> {
    let mut costs = Vec::from_iter(rows(table, name).iter().map(|row| [row.total.before, row.total.after]));
    costs.sort();
    costs
}

/// Draws a profile in which every sample has the weight 1.
fn sampled(text: &str) -> Profile {
    let counted =
        text.lines().filter_map(|line| Some(format!("{line} samples={}\n", line.split_whitespace().nth(1)?)));
    draw(&String::from_iter(counted))
}

/// Gives every file this text. Each function is declared on the first line that contains its name.
fn with_source(mut profile: Profile, text: &str) -> Profile {
    profile
        .tables
        .files
        .iter_mut()
        .for_each(|file| file.source = Source::Text { text: text.into(), has_changed: false });
    for function in profile.tables.functions.iter_mut() {
        let line = text.lines().position(|line| line.contains(&function.name)).unwrap();
        function.declared.line = std::num::NonZeroU32::new(line as u32 + 1);
    }
    profile
}

#[test]
fn a_function_that_is_now_inlined_is_one_row_that_says_so() {
    let (before, after) = (sampled("main:3;rank:10 900"), sampled("main:3;[inlined]rank:10 300"));
    let table = table(&compare(&before, &after));
    let [rank] = rows(&table, "rank")[..] else { panic!("{table:?}") };
    assert_eq!(rank.total, Delta { before: 900, after: 300, significant: true });
    assert_eq!(rank.changes[0].text, "now inlined into main at main.c:3");
    assert_eq!(rows(&table, "main")[0].changes[0].text, "now inlines rank at main.c:3");
    assert_eq!(table.functions[0].name, "rank", "the cost moved in its own lines");
}

#[test]
fn a_change_inside_a_library_is_reported_on_the_own_line_above_it() {
    let [before, after] = ["[inlined]", ""].map(|how| {
        sampled(&format!("main:3;sort@/usr/include/sort.h:5;{how}swap@/usr/include/sort.h:9 500"))
    });
    let table = table(&compare(&before, &after));
    assert_eq!(
        rows(&table, "main")[0].changes[0].text,
        "the library code at main.c:3 no longer inlines swap"
    );
}

#[test]
fn an_async_function_is_one_row_whichever_profile_has_its_body_apart() {
    const WRAPPER: &str = "_ZN4Disk5store17h0123456789abcdefE";
    const BODY: &str = "_ZN4Disk5store28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE";
    let with_symbols = |text: &str, symbols: &[(&str, &str)]| {
        let mut profile = sampled(text);
        for (name, symbol) in symbols {
            let function = profile.tables.functions.position(|function| function.name == *name).unwrap();
            let linkage_name = Some(symbol.to_string());
            let copy = callsite_profile::Instantiation { function, linkage_name, ..Default::default() };
            profile.tables.instantiations.push(copy);
        }
        profile
    };
    let apart = with_symbols(
        "store:1 5 \n store::{async_block#0}:3 100 \n store::{closure}::{closure#0}:4 20",
        &[("store", WRAPPER), ("store::{async_block#0}", BODY)],
    );
    let merged =
        with_symbols("store:3 106 \n store::{closure#0}:4 21", &[("store", WRAPPER), ("store", BODY)]);
    let totals = |before, after| {
        let table = table(&compare(before, after));
        let mut totals =
            Vec::from_iter(table.functions.iter().map(|row| [row.total.before, row.total.after]));
        totals.sort();
        totals
    };
    assert_eq!(totals(&apart, &merged), [[20, 21], [105, 106]]);
    assert_eq!(totals(&merged, &apart), [[21, 20], [106, 105]]);
    assert_eq!(totals(&apart, &apart), [[5, 5], [20, 20], [100, 100]]);
}

#[test]
fn namesakes_are_paired_by_their_files_in_another_checkout() {
    let before = sampled("main:1;init@/old/net/a.c:2 100 \n main:1;init@/old/disk/a.c:2 200");
    let after = sampled(
        "main:1;init@/new/disk/a.c:2 201 \n main:1;init@/new/net/a.c:2 101 \n main:1;init@/new/b.c:2 7",
    );
    assert_eq!(costs(&table(&compare(&before, &after)), "init"), [[0, 7], [100, 101], [200, 201]]);
}

#[test]
fn lines_are_followed_through_an_edit_that_also_moves_the_function() {
    let before = with_source(
        sampled("work:2 100 \n work:3 200 \n work:4 300 \n work:6 50"),
        "work() {\n a;\n b;\n c;\n x;\n d;\n}",
    );
    let after = with_source(
        sampled("work:4 900 \n work:5 101 \n work:6 301 \n work:8 51"),
        "\n\nwork() {\n new;\n  a;\n c;\n x;\n d + 1;\n}",
    );
    let report = annotate(&compare(&before, &after), "work").unwrap().body;
    let lines = report.lines.iter().filter(|line| line.total != Delta::default());
    assert_eq!(
        Vec::from_iter(lines.map(|line| (
            line.before_line,
            line.at.line,
            line.edit,
            line.total.before,
            line.total.after
        ))),
        [
            (None, Some(4), Some(Edit::Added), 0, 900),
            (Some(2), Some(5), None, 100, 101),
            (Some(3), None, Some(Edit::Removed), 200, 0),
            (Some(4), Some(6), None, 300, 301),
            (Some(6), Some(8), Some(Edit::Changed), 50, 51),
        ]
    );
}

#[test]
fn a_new_closure_does_not_take_the_costs_of_those_after_it() {
    let before = sampled("main.func1:1 800 \n main.func2:2 200");
    let after = sampled("main.func2:2 801 \n main.func3:3 201");
    let [before, after] = [(before, "a\nb", 1), (after, "new\na\nb", 2)].map(|(mut profile, text, first)| {
        profile
            .tables
            .files
            .iter_mut()
            .for_each(|file| file.source = Source::Text { text: text.into(), has_changed: false });
        profile
            .tables
            .functions
            .iter_mut()
            .zip(first..)
            .for_each(|(function, line)| function.declared.line = std::num::NonZeroU32::new(line));
        profile
    });
    let table = table(&compare(&before, &after));
    assert_eq!([costs(&table, "main.func2"), costs(&table, "main.func3")], [[[800, 801]], [[200, 201]]]);
}

#[test]
fn filters_may_leave_nothing_of_repeated_runs() {
    let profile = sampled("main:1 100 run=0 \n main:1 104 run=1");
    let query = Query { time: Some(50..60), ..Query::default() };
    assert_eq!(
        Comparison::new([&profile, &profile], &query, Settings::default()).unwrap().overall().cost,
        Delta::default()
    );
}

#[test]
fn a_cost_is_that_of_one_whole_run() {
    let mut before = sampled("main:1 100 run=0 \n main:1 104 run=1 \n main:1 9 run=2");
    before.recording.metadata.runs[RunId(2)].is_cut_short = true;
    let after = sampled("main:1 102");
    let report = functions(&compare(&before, &after), Options::default());
    assert_eq!(report.body.overall.cost, Delta { before: 102, after: 102, significant: false });
    assert!(report.warnings.iter().any(|text| text.contains("cut short")));
    assert!(!report.warnings.iter().any(|text| text.contains("sampling error")));
}

#[test]
fn shares_hide_a_slower_machine_and_show_a_slower_function() {
    let [before, slower, changed] = [[1000, 3000], [2000, 6000], [4000, 6000]]
        .map(|[a, b]| sampled(&format!("main:1;a:5 {a} \n main:2;b:9 {b}")));
    let shares = |after| {
        table(
            &Comparison::new(
                [&before, after],
                &Query::default(),
                Settings { normalize: true, ..Settings::default() },
            )
            .unwrap(),
        )
    };
    let absolute = table(&compare(&before, &slower));
    assert!(absolute.moved_alike && !table(&compare(&before, &changed)).moved_alike);
    assert_eq!(
        [99.0, 101.0].map(|percent| absolute.grown_by_more_than(percent).map(|(_, growth)| growth)),
        [Some(100.0), None]
    );
    assert!(shares(&slower).functions.iter().all(|row| !row.total.significant));
    assert_eq!(costs(&shares(&changed), "a"), [[1000, 1600]]);
    assert_eq!(
        shares(&changed).grown_by_more_than(10.0).map(|(row, growth)| (&*row.unwrap().name, growth)),
        Some(("a", 15.0))
    );
}

/// Draws a profile that, like a heap profile, has one row for each stack and no numbers of samples.
fn without_sample_counts(text: &str) -> Profile {
    let mut profile = draw(text);
    profile.recording.metadata.lacks_sample_counts = true;
    profile
}

#[test]
fn without_sample_counts_every_difference_is_significant() {
    let before = without_sample_counts("main:1;grow:2 1000000 \n main:1;steady:3 1000000");
    let after = without_sample_counts("main:1;grow:2 10000000000 \n main:1;steady:3 1000000");
    let Report { body: table, warnings, .. } = functions(&compare(&before, &after), Options::default());
    let [grow, steady] = ["grow", "steady"].map(|name| rows(&table, name)[0]);
    assert_eq!(grow.total, Delta { before: 1_000_000, after: 10_000_000_000, significant: true });
    assert!(grow.notable && !steady.notable && !steady.total.significant);
    assert_eq!(table.grown_by_more_than(5.0).map(|(_, growth)| growth), Some(499_950.0));
    let warnings = warnings.join("\n");
    assert!(
        warnings.contains("The files have no sample counts") && !warnings.contains("--repeat"),
        "{warnings}"
    );

    assert!(compare(&sampled("main:1 100"), &without_sample_counts("main:1 101")).overall().cost.significant);
    assert!(!compare(&before, &before).overall().cost.significant);
}

#[test]
fn without_sample_counts_the_variation_between_runs_is_still_tested() {
    let runs = |costs: [u64; 3]| {
        let lines = costs.iter().enumerate().map(|(run, cost)| format!("main:1 {cost} run={run}\n"));
        without_sample_counts(&String::from_iter(lines))
    };
    let is_significant = |before, after| compare(&runs(before), &runs(after)).overall().cost.significant;
    assert!(is_significant([990, 1000, 1010], [1190, 1200, 1210]));
    assert!(!is_significant([700, 1000, 1300], [900, 1200, 1500]));
}

#[test]
fn the_tree_folds_the_kernel_so_that_other_paths_in_it_are_one_node() {
    let read = "main:3;[kernel]do_syscall_64;[kernel]__x64_sys_read";
    let before = sampled(&format!("{read};[kernel]ext4_read 900"));
    let after = sampled(&format!("{read};[kernel]xfs_read 200 \n {read} 100"));
    let comparison = compare(&before, &after);
    let nodes = tree::tree(&comparison, 0.0, None).0.body.nodes;
    let [main, entry] = &nodes[..] else { panic!("{nodes:?}") };
    assert_eq!((main.kernel, entry.kernel, entry.name.as_str()), (false, true, "__x64_sys_read"));
    assert_eq!(entry.delta, Some(Delta { before: 900, after: 300, significant: true }));
    assert_eq!(costs(&table(&comparison), "ext4_read"), [[900, 0]]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_profile_does_not_differ_from_itself(drawing in any_drawing()) {
        let profile = sampled(&drawing);
        let table = table(&compare(&profile, &profile));
        prop_assert!(table.functions.iter().all(|row| row.total.size() == 0 && !row.notable && row.changes.is_empty()));
    }

    #[test]
    fn each_side_has_the_costs_of_its_own_reports(first in any_drawing(), second in any_drawing()) {
        let profiles = [draw(&first), draw(&second)];
        let comparison = compare(&profiles[0], &profiles[1]);
        let (table, (tree, _)) = (table(&comparison), tree::tree(&comparison, 0.0, None));
        for (side, number) in comparison.sides.iter().zip(0..) {
            let top = top::top(&side.selection, top::Options::default());
            for row in top.body.functions {
                prop_assert!(costs(&table, &row.name).iter().any(|costs| costs[number] == row.total));
            }
            let roots = tree.body.nodes.iter().filter(|node| node.depth == 0).flat_map(|node| node.delta);
            prop_assert_eq!(roots.map(|delta| [delta.before, delta.after][number]).sum::<u64>(), top.selected.total);
        }
    }
}
