//! Tests of the reports on a single profile. The profiles are drawn as text.

use super::exports::stacks;
use super::top::By;
use super::*;
use crate::queries::by_name;
use crate::{Breakdown, Correction, Corrections, Query, diagnostics};
use callsite_profile::testing::{any_drawing, draw, draw_wall_clock};
use callsite_profile::{ModuleId, Profile, RunId, Unit, Usage};
use proptest::prelude::*;
use regex::Regex;

fn all(profile: &Profile) -> Selection<'_> {
    Selection::new(profile, &Query::default()).unwrap()
}

fn top_rows(selection: &Selection, by: By) -> Vec<String> {
    let rows = top::top(selection, top::Options { by, ..Default::default() }).body.functions;
    rows.iter().map(|row| format!("{} {} {}", row.name, row.self_cost, row.total)).collect()
}

fn line_rows(selection: &Selection) -> Vec<String> {
    let rows = lines::lines(selection, None).body.lines;
    rows.iter().map(|row| format!("{}:{} {}", row.function, row.at.line.unwrap_or(0), row.cost)).collect()
}

fn tree_rows(drawing: &str, options: tree::Options) -> Vec<String> {
    let nodes = tree::tree(&all(&draw(drawing)), options).body.nodes;
    let row = |node: &tree::Node| {
        format!(
            "{}{}{} {}/{}",
            "-".repeat(node.depth),
            node.name,
            if node.inlined { "*" } else { "" },
            node.self_cost,
            node.total
        )
    };
    nodes.iter().map(row).collect()
}

/// Each line with its self, inlined, calls and total cost.
fn annotated(drawing: &str, function: &str, propagate: bool) -> Vec<(Option<u32>, [u64; 4])> {
    let report = annotate::annotate(
        &all(&draw(drawing)),
        function,
        &annotate::Options { propagate, ..Default::default() },
    )
    .unwrap();
    let row =
        |annotate::Line { at, costs: annotate::AllCosts { reported: costs, .. }, .. }: &annotate::Line| {
            (at.line, [costs.self_cost, costs.inlined, costs.calls, costs.total])
        };
    report.body.lines.iter().map(row).collect()
}

const MIXED: &str = "
    main:3;parse:10 5
    main:3;parse:10;[inlined]next@/usr/include/next.h:7 30
    main:3;parse:10;[inlined]next@/usr/include/next.h:8;copy@/usr/include/copy.h:1 12
    main:3;parse:0 2
    main:4;[inlined]parse:11 7
";

#[test]
fn library_cost_goes_to_the_own_line_that_caused_it() {
    assert_eq!(line_rows(&all(&draw(MIXED))), ["parse:10 47", "parse:11 7", "parse:0 2"]);
}

#[test]
fn a_line_has_four_costs_over_all_instances_and_line_0_has_its_own_row() {
    assert_eq!(
        annotated(MIXED, "parse", true),
        [(Some(10), [5, 30, 12, 47]), (Some(11), [7, 0, 0, 7]), (None, [2, 0, 0, 2])]
    );
}

#[test]
fn without_propagation_only_the_inlined_cost_is_left_out() {
    assert_eq!(annotated(MIXED, "parse", false)[0], (Some(10), [5, 0, 12, 17]));
}

#[test]
fn a_scope_keeps_the_instances_under_a_caller_or_a_call_site() {
    let profile = draw("main:1;[inlined]a:5;[inlined]mix:9 30 \n main:2;b:7;mix:9 10 \n main:3;b:7;mix:9 1");
    let annotation = |scopes: &[&str]| {
        let options = annotate::Options {
            propagate: true,
            scopes: scopes.iter().map(|scope| scope.to_string()).collect(),
            ..Default::default()
        };
        annotate::annotate(&all(&profile), "mix", &options).map(|report| report.body)
    };
    let total = |scopes: &[&str]| annotation(scopes).unwrap().function.costs.reported.total;
    assert_eq!(
        [total(&[]), total(&["a"]), total(&["b"]), total(&["main.c:2"]), total(&["b", "main.c:3"])],
        [41, 30, 11, 10, 1]
    );
    let instances = annotation(&[]).unwrap().instances;
    assert_eq!(
        Vec::from_iter(instances.iter().map(|each| (each.caller.as_str(), each.inlined, each.total))),
        [("a", true, 30), ("b", false, 11)]
    );
    assert!(annotation(&["a", "b"]).is_err() && annotation(&["other.c:1"]).is_err());
}

#[test]
fn counted_events_propagate_without_a_stack_and_give_instructions_per_cycle() {
    use callsite_profile::{EventId, EventKind, Sample, Samples};
    let mut profile =
        draw("...;main:1;[inlined]step:9 200 \n ...;main:1;[inlined]step:9 500 \n ...;main:2 100");
    let event = |name: &str| EventKind { name: name.into(), unit: Unit::Occurrences, period: None };
    profile.recording.metadata.events = vec![event("cycles"), event("instructions")].into();
    let mut samples = Samples::default();
    samples.extend(
        profile
            .recording
            .samples
            .iter()
            .map(|sample| Sample { event: EventId((sample.weight == 500).into()), ..sample }),
    );
    profile.recording.samples = samples;
    let options = annotate::Options { propagate: true, ..Default::default() };
    let lines = annotate::annotate(&all(&profile), "main", &options).unwrap().body.lines;
    assert_eq!((lines[0].costs.reported.inlined, lines[0].costs.other_costs[0].inlined), (200, 500));
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| line.costs.instructions_per_cycle)),
        [Some(2.5), Some(0.0)]
    );
}

#[test]
fn an_inlined_function_is_a_row_but_no_symbol() {
    let profile = draw(MIXED);
    assert_eq!(
        top_rows(&all(&profile), By::Function),
        ["next 30 42", "parse 14 56", "copy 12 12", "main 0 56"]
    );
    assert_eq!(top_rows(&all(&profile), By::Symbol), ["parse 37 49", "copy 12 12", "main 7 56"]);
    assert_eq!(top_rows(&all(&profile), By::Module), ["/app/program 56 56"]);
}

#[test]
fn instantiations_are_one_function_unless_grouped_by_instantiation() {
    let profile = draw("sum<u8>:1 3 \n sum<u16>:1 4");
    assert_eq!(top_rows(&all(&profile), By::Function), ["sum 7 7"]);
    assert_eq!(top_rows(&all(&profile), By::Instantiation), ["sum<u16> 4 4", "sum<u8> 3 3"]);
}

#[test]
fn recursion_counts_once() {
    let drawing = "walk:5;[inlined]walk:5;walk:5;[inlined]walk:5 10";
    assert_eq!(top_rows(&all(&draw(drawing)), By::Function), ["walk 10 10"]);
    assert_eq!(annotated(drawing, "walk", true), [(Some(5), [10, 10, 10, 10])]);
}

#[test]
fn the_tree_marks_inlining_and_gives_a_cut_stack_no_false_root() {
    let drawing = "main:1;[inlined]a:2;b:3 6 \n main:1 3 \n ...;b:3 1";
    let cut = "[truncated: the stack is deeper than the copy] 0/1";
    assert_eq!(tree_rows(drawing, Default::default()), ["main 3/9", "-a* 0/6", "--b 6/6", cut, "-b 1/1"]);
    let callers = tree_rows(drawing, tree::Options { callers: true, ..Default::default() });
    assert_eq!(callers, ["b 7/7", "-a* 0/6", "--main 0/6", &format!("-{cut}"), "main 3/3"]);
}

#[test]
fn own_only_folds_library_frames_into_their_caller() {
    let drawing = "main:1;sort@/usr/include/s.h:1;[inlined]key:9 6 \n main:1;sort@/usr/include/s.h:2 3 \n idle@/usr/include/i.h:1 1";
    let rows = tree_rows(drawing, tree::Options { own_only: true, ..Default::default() });
    assert_eq!(rows, ["main 3/9", "-key* 6/6", "[library code] 1/1"]);
}

#[test]
fn a_limit_says_what_it_left_out() {
    let profile = draw(MIXED);
    assert_eq!(lines::lines(&all(&profile), Some(1)).body.omitted, Omitted { rows: 2, cost: 9 });
    let tree = tree::tree(&all(&profile), tree::Options { limit: Some(2), ..Default::default() }).body;
    assert_eq!((tree.nodes.len(), tree.omitted), (2, Omitted { rows: 3, cost: 42 + 7 }));
}

#[test]
fn filters_narrow_the_rows_and_leave_the_event_whole() {
    let profile = draw(
        "main:1;a:2 1 at=0.5 \n main:1;[inlined]b:3 2 at=1.5 \n work:7;a:2 4 at=2.5 thread=a-very-long-nam",
    );
    let selected = |query: Query| {
        let report = lines::lines(&Selection::new(&profile, &query).unwrap(), None);
        assert_eq!(report.event.total, 7);
        report.selected.total
    };
    let pattern = |text| vec![Regex::new(text).unwrap()];
    assert_eq!(selected(Query { focus: pattern("^b$"), ..Query::default() }), 2);
    assert_eq!(selected(Query { focus: pattern("main"), ignore: pattern("^b$"), ..Query::default() }), 1);
    assert_eq!(selected(Query { time: Some(1_000_000_000..u64::MAX), ..Query::default() }), 6);
    assert_eq!(selected(Query { threads: vec!["a-very-long-name-indeed".into()], ..Query::default() }), 4);
    assert_eq!(selected(Query { threads: vec!["4".into()], ..Query::default() }), 3);
    assert!(Selection::new(&profile, &Query { threads: vec!["nobody".into()], ..Query::default() }).is_err());
    assert!(Selection::new(&profile, &Query { event: Some("cycles".into()), ..Query::default() }).is_err());
}

#[test]
fn own_code_leaves_out_toolchains_caches_and_vendored_folders() {
    for (path, is_own) in [
        ("/app/src/a.c", true),
        ("/usr/src/app/a.c", true),
        ("/app/crates/registry/src/store/mod.rs", true),
        ("/app/src/vendor_list.c", true),
        ("/app/third_party/z/a.c", false),
        ("/app/src/../vendor/a.c", false),
        ("/bin/../lib/gcc/x86_64-linux-gnu/12/../../../../include/c++/12/bits/a.h", false),
        ("/opt/llvm/lib/clang/22/include/xmmintrin.h", false),
        ("/rustc/59807616/library/core/src/a.rs", false),
        ("/cache/registry/src/index-1949cf8c6b5b557f/a-1.0/src/lib.rs", false),
    ] {
        let expected = if is_own { "leaf:2 1" } else { "main:1 1" };
        assert_eq!(line_rows(&all(&draw(&format!("main:1;leaf@{path}:2 1")))), [expected], "{path}");
    }
}

#[test]
fn the_longest_correction_decides() {
    let profile = draw("main:1;a@/app/vendor/a/a.c:2;b@/app/vendor/b/b.c:3 1");
    let owner = |own: &[&str], library: &[&str]| {
        let rules = own.iter().map(|path| (true, path)).chain(library.iter().map(|path| (false, path)));
        let corrections = Corrections(
            rules.map(|(is_own, path)| Correction { is_own, spellings: vec![path.into()] }).collect(),
        );
        line_rows(&Selection::new(&profile, &Query { corrections, ..Query::default() }).unwrap())
    };
    assert_eq!(owner(&["/app/vendor"], &[]), ["b:3 1"]);
    assert_eq!(owner(&["/app/vendor"], &["vendor/b"]), ["a:2 1"]);
    assert_eq!(owner(&["/app/vend"], &[]), ["main:1 1"]);
}

#[test]
fn own_takes_in_a_package_cache_that_it_names_but_no_toolchain_below_it() {
    let owner = |drawing: &str, own: &str| {
        let corrections = Corrections(vec![Correction { is_own: true, spellings: vec![own.into()] }]);
        let profile = draw(drawing);
        let selection = Selection::new(&profile, &Query { corrections, ..Query::default() }).unwrap();
        lines::lines(&selection, None).body.lines[0].function.clone()
    };
    let cached = "main:1;parse@/home/me/.cargo/registry/src/index-0123456789abcdef/json-1.0/src/lib.rs:2 1";
    assert_eq!([owner(cached, "/home/me/.cargo"), owner(cached, "/home/me")], ["parse", "main"]);
    let go = "main.main@/app/main.go:1;runtime.memmove@/app/tools/go/src/runtime/memmove.s:2 1";
    assert_eq!([owner(go, "/app"), owner(go, "/app/tools/go")], ["main.main", "runtime.memmove"]);
}

#[test]
fn the_main_crate_of_a_program_from_a_registry_is_own_code() {
    let cache = "/home/u/.cargo/registry/src/index";
    let mut profile = draw(&format!("main@{cache}/tool-1.0/main.rs:4;find@{cache}/regex-1.0/lib.rs:9 5"));
    profile.tables.modules[ModuleId(0)].crate_root = Some(format!("{cache}/tool-1.0"));
    assert_eq!(line_rows(&all(&profile)), ["main:4 5"]);
    assert_eq!(lines::lines(&all(&profile), None).body.assumed_own.unwrap(), "the crate tool-1.0");

    let own = |path: &str| Corrections(vec![Correction { is_own: true, spellings: vec![path.into()] }]);
    let with = |profile, path| {
        Selection::new(profile, &Query { corrections: own(path), ..Query::default() }).unwrap()
    };
    assert_eq!(line_rows(&with(&profile, "regex-1.0")), ["find:9 5"]);
    assert!(with(&profile, "regex-1.0").ownership.assumed.is_some());
    assert!(diagnostics::warnings(&with(&profile, "regex-2")).join("").contains("--own regex-2 fits no"));
}

#[test]
fn code_without_debug_information_is_shown_by_symbol_unless_an_own_line_called_it() {
    assert_eq!(
        line_rows(&all(&draw("_start;main;work 5 \n _start;main:3;helper 2"))),
        ["work:0 5", "main:3 2"]
    );
}

#[test]
fn a_function_is_found_by_its_end_and_every_choice_can_be_typed_back() {
    let profile =
        draw("rank:1;a::rank:2;a::step@/app/x.c:3;a::step@/app/y.c:4;b::step:5;frank:6;a::only:7 1");
    let found = |wanted: &str| {
        by_name::function(&profile, wanted).map(|id| profile.tables.functions[id].name.clone())
    };
    assert_eq!(
        [found("rank").unwrap(), found("a::rank").unwrap(), found("only").unwrap()],
        ["rank", "a::rank", "a::only"]
    );
    let choices = found("step").unwrap_err().to_string();
    assert!(choices.contains("fits 3 functions") && choices.contains("a::step@y.c"), "{choices}");
    assert!(found("onyl").unwrap_err().to_string().contains("nearest: a::only."));
    for id in profile.tables.functions.keys() {
        assert_eq!(by_name::function(&profile, &by_name::argument_for(&profile, id)).unwrap(), id);
    }
}

#[test]
fn time_that_was_not_sampled_is_named() {
    let mut profile = draw("main:1 400000000");
    profile.recording.metadata.events.raw[0].unit = Unit::Nanoseconds;
    let mut warnings_for = |wall_nanoseconds, user_nanoseconds, system_nanoseconds| {
        profile.recording.metadata.runs[RunId(0)] =
            Usage { wall_nanoseconds, user_nanoseconds, system_nanoseconds, ..Usage::default() };
        info::info(&all(&profile), None).warnings[1..].join("\n")
    };
    assert_eq!(warnings_for(410_000_000, 400_000_000, 0), "");
    assert!(
        warnings_for(10_000_000_000, 400_000_000, 0)
            .contains("covers 10.00 s, and the program was on the CPU for 400 ms")
    );
    assert!(warnings_for(800_000_000, 400_000_000, 400_000_000).contains("400 ms of system time, 50.0%"));
    assert!(warnings_for(900_000_000, 900_000_000, 0).contains("cover 400 ms of 900 ms"));
}

#[test]
fn a_log_that_lacks_samples_does_not_blame_waiting() {
    let mut profile = draw("main:1 100000000 samples=100");
    let metadata = &mut profile.recording.metadata;
    metadata.events.raw[0].unit = Unit::Nanoseconds;
    metadata.runs[RunId(0)].wall_nanoseconds = 1_260_000_000;
    metadata.losses.unwritten = 2000;
    let [warning] = &diagnostics::warnings(&all(&profile))[..] else { panic!("there must be one warning") };
    assert!(warning.contains("(2,000) are missing from the profile's file"), "{warning}");
}

const IN_KERNEL: &str = "
    main:3 40
    main:3;[kernel]asm_exc_page_fault;[kernel]handle_mm_fault;[inlined]clear_page 20
    main:4;read@/usr/include/io.h:1 1
    main:4;read@/usr/include/io.h:1;[kernel]do_syscall_64;[kernel]__x64_sys_read;[kernel]ksys_read;[kernel]vfs_read 30
    [kernel]kthread;[kernel]worker 5
";

#[test]
fn the_tree_folds_the_kernel_into_the_system_call_or_fault_that_entered_it() {
    let options = tree::Options { folds_kernel: true, ..Default::default() };
    assert_eq!(
        tree_rows(IN_KERNEL, options),
        [
            "main 40/91",
            "-read 1/31",
            "--__x64_sys_read 30/30",
            "-asm_exc_page_fault 20/20",
            "kthread 0/5",
            "-worker 5/5"
        ]
    );
    let nodes = tree::tree(&all(&draw(IN_KERNEL)), Default::default()).body.nodes;
    let (kernel, user): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.kernel);
    assert_eq!(kernel.len(), 9);
    assert_eq!(Vec::from_iter(user.iter().map(|node| &node.name)), ["main", "read"]);
}

/// The breakdown of `main` as a whole and of each of its lines.
fn breakdowns_of_main(profile: &Profile, propagate: bool) -> (Breakdown, Vec<Breakdown>) {
    let options = annotate::Options { propagate, ..Default::default() };
    let report = annotate::annotate(&all(profile), "main", &options).unwrap().body;
    let lines = report.lines.iter().map(|line| line.costs.reported.breakdown);
    (report.function.costs.reported.breakdown, lines.collect())
}

#[test]
fn annotate_gives_the_system_time_of_each_line_once() {
    let system = |cost| Breakdown { system: Some(cost), ..Breakdown::default() };
    assert_eq!(breakdowns_of_main(&draw(IN_KERNEL), true), (system(50), vec![system(20), system(30)]));
    let recursive = draw("main:3;main:3;main:4;[kernel]fault 7 \n main:5 1");
    assert_eq!(breakdowns_of_main(&recursive, true), (system(7), vec![system(7), system(7), system(0)]));
    assert_eq!(breakdowns_of_main(&draw("main:3 1"), true).0, Breakdown::default());
}

const WAITING: &str = "
    main:3 10 at=1
    main:3;[inlined]next@/usr/include/next.h:1 5 at=1
    main:3;[runnable] 40 at=2
    main:4;write@/usr/include/io.h:1;[runnable] 2 at=2
    main:4;write@/usr/include/io.h:1;[blocked] 20 at=3
";

fn states(running: Option<u64>, runnable: Option<u64>, blocked: Option<u64>) -> Breakdown {
    Breakdown { running, runnable, blocked, ..Breakdown::default() }
}

#[test]
fn the_wall_clock_of_a_line_is_running_runnable_or_blocked() {
    let breakdowns = |profile: &Profile| {
        Vec::from_iter(lines::lines(&all(profile), None).body.lines.iter().map(|line| line.breakdown))
    };
    let mut profile = draw_wall_clock(WAITING);
    let expected = [states(Some(15), Some(40), Some(0)), states(Some(0), Some(2), Some(20))];
    assert_eq!(breakdowns(&profile), expected);
    assert_eq!(breakdowns_of_main(&profile, true), (states(Some(15), Some(42), Some(20)), expected.into()));
    assert_eq!(breakdowns_of_main(&profile, false).1[0], states(Some(10), Some(40), Some(0)));

    profile.recording.metadata.has_runnable_frames = false;
    assert_eq!(breakdowns(&profile), [states(None, None, Some(0)), states(None, None, Some(20))]);
    profile.recording.metadata.format = Some("pprof".into());
    assert_eq!(breakdowns(&profile), [Breakdown::default(); 2]);

    let mut other_event = draw_wall_clock(WAITING);
    other_event.recording.metadata.events.raw[0].name = "cpu-clock".into();
    assert_eq!(breakdowns(&other_event), [Breakdown::default(); 2]);
}

#[test]
fn the_timeline_keeps_runnable_and_blocked_time_apart() {
    let mut profile = draw_wall_clock(WAITING);
    let thread = page::activity::activity(&all(&profile)).threads.remove(0);
    let filled = |buckets: &[u64]| Vec::from_iter(buckets.iter().copied().filter(|cost| *cost > 0));
    assert_eq!(filled(&thread.costs), [15, 42, 20]);
    assert_eq!([filled(&thread.runnable), filled(&thread.blocked)], [[42], [20]]);

    profile.recording.metadata.has_runnable_frames = false;
    let thread = page::activity::activity(&all(&profile)).threads.remove(0);
    assert_eq!((thread.runnable.len(), filled(&thread.blocked)), (0, vec![20]));
}

#[test]
fn a_wait_for_a_cpu_is_not_a_call_that_could_be_inlined() {
    let report = remarks::remarks(&all(&draw_wall_clock(WAITING)), None, None, false).unwrap().body;
    let calls = report.calls_not_inlined.iter().map(|call| (call.callee.as_str(), call.total));
    assert_eq!(Vec::from_iter(calls), [("write", 22)]);
}

proptest! {
    #![proptest_config(callsite_profile::testing::seeded())]
    #[test]
    fn every_report_accounts_for_the_whole_cost_and_no_more(drawing in any_drawing()) {
        let profile = draw(&drawing);
        let selection = all(&profile);
        let whole: u64 = profile.recording.samples.iter().map(|sample| sample.weight).sum();

        let own = lines::lines(&selection, None).body;
        prop_assert_eq!(own.lines.iter().map(|line| line.cost).sum::<u64>() + own.outside_own_code, whole);
        prop_assert_eq!(stacks::named(&selection).body.values().sum::<u64>(), whole);
        for by in [By::Function, By::Symbol, By::Instantiation, By::File, By::Module] {
            let rows = top::top(&selection, top::Options { by, ..Default::default() }).body.functions;
            prop_assert_eq!(rows.iter().map(|row| row.self_cost).sum::<u64>(), whole);
            prop_assert!(rows.iter().all(|row| row.self_cost <= row.total && row.total <= whole));
        }
        for (callers, own_only) in [(false, false), (false, true), (true, false), (true, true)] {
            let nodes = tree::tree(&selection, tree::Options { callers, own_only, ..Default::default() }).body.nodes;
            prop_assert_eq!(nodes.iter().map(|node| node.self_cost).sum::<u64>(), whole);
            prop_assert_eq!(nodes.iter().filter(|node| node.depth == 0).map(|node| node.total).sum::<u64>(), whole);
        }
        for row in top::top(&selection, Default::default()).body.functions {
            let annotation = annotate::annotate(&selection, &row.name, &annotate::Options { propagate: true, ..Default::default() }).unwrap().body;
            prop_assert_eq!(annotation.lines.iter().map(|line| line.costs.reported.self_cost).sum::<u64>(), row.self_cost);
            prop_assert_eq!(annotation.function.costs.reported.total, row.total);
            prop_assert!(annotation.lines.iter().all(|line| line.costs.reported.total <= row.total));
        }
    }
}

#[test]
fn a_restored_frame_has_a_node_of_its_own_and_the_cost_of_its_call() {
    let drawing = "main:1;[tail]copy:4;[inlined]move:8;memcpy@/usr/include/string.h:2 30 \n main:1;copy:3 5";
    let nodes = tree::tree(&all(&draw(drawing)), Default::default()).body.nodes;
    let marks = Vec::from_iter(nodes.iter().map(|node| (node.name.as_str(), node.tail_call, node.total)));
    assert_eq!(
        marks,
        [
            ("main", false, 35),
            ("copy", true, 30),
            ("move", false, 30),
            ("memcpy", false, 30),
            ("copy", false, 5)
        ]
    );
    assert_eq!(line_rows(&all(&draw(drawing))), ["move:8 30", "copy:3 5"]);
    assert_eq!(annotated(drawing, "copy", true), [(Some(3), [5, 0, 0, 5]), (Some(4), [0, 0, 30, 30])]);
}
