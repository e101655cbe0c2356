//! The page's types, and the answers that it gets from the server and from an exported file.

use super::answerer::{Answerer, Filters, Subject, path_of};
use super::answers::*;
use callsite_analysis::Query;
use callsite_analysis::reports::page::activity::Activity;
use callsite_analysis::reports::page::catalogue::Machine;
use callsite_analysis::reports::page::inspect::{Inspection, Route};
use callsite_analysis::reports::page::precompute::inspections;
use callsite_analysis::reports::{annotate, top};
use callsite_profile::testing::{any_drawing, draw, seeded};
use callsite_profile::{FunctionId, Profile};
use proptest::prelude::*;
use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use ts_rs::{Config, TS, TypeVisitor};

/// What the page gets for each kind of path.
#[derive(TS)]
#[expect(dead_code, reason = "only its type is used")]
struct Answers {
    about: About,
    summary: Summary,
    activity: Activity,
    lines: HotLines,
    flame: Flame,
    functions: Vec<Linked<top::Row>>,
    loops: Loops,
    remarks: Remarks,
    inspection: Inspection,
    listing: Listing,
    colours: Colours,
    symbol: Machine,
    changes: super::changes::Changes,
    changed: super::changes::ChangedLines,
}

struct Declarations {
    config: Config,
    by_name: BTreeMap<String, String>,
    visited: BTreeSet<TypeId>,
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        if T::output_path().is_some() && self.visited.insert(TypeId::of::<T>()) {
            let (name, text) = (T::ident(&self.config), T::decl(&self.config));
            assert_eq!(*self.by_name.entry(name).or_insert(text.clone()), text, "two types have one name");
            T::visit_dependencies(self);
        }
    }
}

#[test]
fn the_types_of_the_page_are_those_of_the_reports() {
    let config = Config::new().with_large_int("number");
    let mut all = Declarations { config, by_name: BTreeMap::new(), visited: BTreeSet::new() };
    all.visit::<Answers>();
    all.visit::<super::export::Kept>();
    let comments = regex::Regex::new(r"(?s)\n/\*\*.*?\*/\n").unwrap();
    let declarations =
        all.by_name.values().map(|text| format!("export {}\n", comments.replace_all(text, "")));
    let text = "// Made from the Rust types by `UPDATE_TYPES=1 cargo test types_of_the_page`.\n".to_owned()
        + &String::from_iter(declarations);
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/web/page/reports.d.ts");
    if std::env::var_os("UPDATE_TYPES").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "{}", text.lines().next().unwrap());
}

fn answerer(profile: &Profile) -> Answerer<'_> {
    Answerer::new(Subject {
        profile,
        query: Query::default(),
        title: String::new(),
        flags: String::new(),
        base: None,
    })
    .unwrap()
}

#[test]
fn a_route_keeps_the_calls_that_lie_on_it_and_no_others() {
    let profile = draw("main:1;[inlined]mix:9 5 \n main:1;helper:4;[inlined]mix:9 30 \n main:2;mix:8 200");
    let (answerer, id) =
        (answerer(&profile), |name| profile.tables.functions.position(|each| each.name == name).unwrap());
    let selections = answerer.select(&Filters::default()).unwrap();
    let main = answerer.inspector.inspect(&selections, &Route { start: id("main"), steps: Vec::new() });
    let total = |line: usize| {
        answerer
            .inspector
            .inspect(&selections, &Route { start: id("main"), steps: vec![(main.lines[line].at, id("mix"))] })
            .whole[0]
            .on
            .total
    };
    assert_eq!([total(0), total(1)], [5, 200]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_inspection_has_the_costs_of_annotate(drawing in any_drawing()) {
        let profile = draw(&drawing);
        let answerer = answerer(&profile);
        let selections = answerer.select(&Filters::default()).unwrap();
        let inspection = answerer.inspector.inspect(&selections, &Route { start: FunctionId(0), steps: Vec::new() });
        for propagate in [true, false] {
            let options = annotate::Options { propagate, ..Default::default() };
            let report = annotate::annotate(&selections[0], &profile.tables.functions[FunctionId(0)].name, &options).unwrap();
            let theirs = report.body.lines.iter().map(|line| (line.at.line, line.costs.reported));
            let ours = inspection.lines.iter().map(|line| (line.at.line.map(u32::from), if propagate { line.costs[0].on } else { line.costs[0].off }));
            let costly = |(_, costs): &(_, annotate::Costs)| costs.total > 0;
            prop_assert_eq!(BTreeMap::from_iter(ours.filter(costly)), BTreeMap::from_iter(theirs.filter(costly)));
        }
    }

    #[test]
    fn an_exported_file_answers_every_route_as_the_server_does(drawing in any_drawing()) {
        let profile = draw(&drawing);
        let answerer = answerer(&profile);
        let all = inspections(&answerer.inspector, &answerer.select(&Filters::default()).unwrap());
        let index_of = |route: &Route| {
            let same = all.same.iter().find(|(other, _)| other == route).map(|(_, index)| *index);
            same.or(all.kept.iter().position(|(other, _)| other == route))
        };
        let least = all.kept[0].1.events[0].total.div_ceil(1000);
        let starts = all.kept.iter().enumerate().filter(|(_, (route, _))| route.steps.is_empty());
        let mut waiting = Vec::from_iter(starts.map(|(index, (route, _))| (route.clone(), index)));
        while let Some((route, index)) = waiting.pop() {
            let (kept_as, inspection) = &all.kept[index];
            let served = answerer.answer(&path_of(&route), &Filters::default()).unwrap();
            prop_assert_eq!(served.get(), serde_json::to_string(inspection).unwrap());
            for (line, callee) in inspection.lines.iter().flat_map(|line| line.callees.iter().map(move |callee| (line, callee))) {
                let further = |from: &Route| Route { steps: [&from.steps[..], &[(line.at, callee.function)]].concat(), ..*from };
                let next = index_of(&further(kept_as));
                prop_assert!(next.is_some() || callee.total < least);
                waiting.extend(next.map(|next| (further(&route), next)));
            }
        }
    }
}
