//! Tests of the page's TypeScript types, and of the responses that it gets from the server.

use super::api::{Api, PageInput};
use super::filters::Filters;
use super::listing::Listing;
use super::responses::*;
use super::server::handle;
use callsite_analysis::Query;
use callsite_analysis::reports::annotate;
use callsite_analysis::reports::page::activity::Activity;
use callsite_analysis::reports::page::inspect::{Inspection, Route, RouteStep};
use callsite_analysis::reports::page::machine_code::MachineCode;
use callsite_analysis::reports::page::totals::{FunctionTotal, ModuleTotal, ProcessTotal, ThreadTotal};
use callsite_profile::testing::{any_drawing, draw, seeded};
use callsite_profile::{FunctionId, Profile};
use oxhttp::model::{Body, Request};
use proptest::prelude::*;
use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use ts_rs::{Config, TS, TypeVisitor};

/// The type of the response for each first component of an API path.
#[derive(TS)]
#[expect(dead_code, reason = "only its type is used")]
struct Responses {
    about: ProfileFacts,
    summary: Summary,
    activity: Activity,
    lines: HotLines,
    flame: Flame,
    functions: Vec<FunctionTotal>,
    modules: Vec<ModuleTotal>,
    processes: Vec<ProcessTotal>,
    threads: Vec<ThreadTotal>,
    loops: Loops,
    remarks: Remarks,
    inspection: Inspection,
    listing: Listing,
    symbol: MachineCode,
    changes: super::changes::Changes,
    changed: super::changes::ChangedLines,
}

/// Collects the TypeScript declarations of a type and of every type that it refers to.
struct Declarations {
    config: Config,
    by_name: BTreeMap<String, String>,
    visited: BTreeSet<TypeId>,
}

impl TypeVisitor for Declarations {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        if T::output_path().is_some() && self.visited.insert(TypeId::of::<T>()) {
            let (name, text) = (T::ident(&self.config), T::decl(&self.config));
            if let Some(earlier) = self.by_name.insert(name, text.clone()) {
                assert_eq!(earlier, text, "two types have one name");
            }
            T::visit_dependencies(self);
        }
    }
}

#[test]
fn the_types_of_the_page_are_those_of_the_reports() {
    let config = Config::new().with_large_int("number");
    let mut all = Declarations { config, by_name: BTreeMap::new(), visited: BTreeSet::new() };
    all.visit::<Responses>();
    all.visit::<super::export::Embedded>();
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

fn api_of(profile: &Profile) -> Api<'_> {
    Api::new(PageInput {
        profile,
        query: Query::default(),
        title: String::new(),
        flags: String::new(),
        base: None,
        compared: None,
    })
    .unwrap()
}

#[test]
fn a_route_keeps_the_calls_that_lie_on_it_and_no_others() {
    let profile = draw("main:1;[inlined]mix:9 5 \n main:1;helper:4;[inlined]mix:9 30 \n main:2;mix:8 200");
    let (api, id) =
        (api_of(&profile), |name| profile.tables.functions.position(|each| each.name == name).unwrap());
    let selections = api.select(&Filters::default()).unwrap();
    let main = api.inspector.inspect(&selections, &Route { start: id("main"), steps: Vec::new() });
    let total = |line: usize| {
        api.inspector
            .inspect(
                &selections,
                &Route {
                    start: id("main"),
                    steps: vec![RouteStep { at: main.lines[line].at, column: None, callee: id("mix") }],
                },
            )
            .whole[0]
            .on
            .total
    };
    assert_eq!([total(0), total(1)], [5, 200]);
}

#[test]
fn the_server_checks_the_host_the_method_and_the_token_and_always_sets_its_headers() {
    let profile = draw("main:1 5");
    let api = api_of(&profile);
    for (method, host, path, status) in [
        ("GET", "127.0.0.1:8000", "/c0ffee/", 200),
        ("GET", "[::1]:9000", "/c0ffee/api/lines?event=&from=0%2E0&unknown=1", 200),
        ("GET", "localhost", "/c0ffee/ping", 200),
        ("HEAD", "localhost", "/c0ffee/", 200),
        ("GET", "localhost", "/c0ffee", 307),
        ("GET", "localhost", "/c0ffee/api/lines?from=soon", 400),
        ("GET", "localhost.example", "/c0ffee/", 403),
        ("GET", "", "/c0ffee/", 403),
        ("GET", "localhost", "/c0ffee0/", 404),
        ("GET", "localhost", "/c0ffe/api/about", 404),
        ("POST", "localhost", "/c0ffee/api/about", 405),
    ] {
        let request = Request::builder().method(method).uri(path).header("host", host).body(Body::empty());
        let response = handle(&request.unwrap(), "c0ffee", &api);
        assert_eq!(response.status(), status, "{method} {host}{path}");
        assert_eq!(response.body().len() == Some(0), method == "HEAD" || status == 307);
        let headers = ["cache-control", "x-content-type-options", "x-frame-options"];
        assert_eq!(headers.map(|name| &response.headers()[name]), ["no-store", "nosniff", "DENY"]);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_inspection_has_the_costs_of_annotate(drawing in any_drawing()) {
        assert_inspection_matches_annotate(&draw(&drawing));
    }
}

fn assert_inspection_matches_annotate(profile: &Profile) {
    let api = api_of(profile);
    let selections = api.select(&Filters::default()).unwrap();
    let inspection = api.inspector.inspect(&selections, &Route { start: FunctionId(0), steps: Vec::new() });
    let name = &profile.tables.functions[FunctionId(0)].name;
    for propagate in [true, false] {
        let options = annotate::Options { propagate, ..Default::default() };
        let report = annotate::annotate(&selections[0], name, &options).unwrap();
        let annotated = report.body.lines.iter().map(|line| (line.at.line, line.costs.reported));
        let inspected = inspection.lines.iter().map(|line| {
            let costs = if propagate { line.costs[0].on } else { line.costs[0].off };
            (line.at.line.map(u32::from), costs)
        });
        let has_cost = |(_, costs): &(_, annotate::Costs)| costs.total > 0;
        assert_eq!(
            BTreeMap::from_iter(inspected.filter(has_cost)),
            BTreeMap::from_iter(annotated.filter(has_cost))
        );
    }
}
