//! `record --push`, against a loopback server that has the limits of a default Pyroscope.

use crate::http_mock::{Mock, Request, answer};
use crate::support::*;
use callsite_formats::pprof::{decode_response, messages::Profile};
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

#[derive(Message)]
struct Push {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    profiles: Vec<Pair>,
}

/// A label's name and value, or a pprof file and its ID.
#[derive(Message)]
struct Pair {
    #[prost(bytes = "vec", tag = "1")]
    first: Vec<u8>,
    #[prost(string, tag = "2")]
    second: String,
}

struct Stored {
    labels: BTreeMap<String, String>,
    profile: Profile,
}

/// Checks a request as the server does.
fn validate(request: &Request) -> Result<Vec<Stored>, &'static str> {
    let ensure = |holds: bool, reason| holds.then_some(()).ok_or(reason);
    ensure(request.line == "POST /push.v1.PusherService/Push", "no such procedure")?;
    ensure(request.headers["content-type"] == "application/proto", "unknown codec")?;
    let (mut stored, mut bytes) = (Vec::new(), 0);
    for Series { labels, profiles } in Push::decode(&request.body[..]).or(Err("no message"))?.series {
        let pairs = labels
            .iter()
            .map(|label| (String::from_utf8_lossy(&label.first).into_owned(), label.second.clone()));
        let named = BTreeMap::from_iter(pairs);
        ensure(named.len() == labels.len() && named.len() <= 30, "duplicate or too many labels")?;
        ensure(
            named.iter().all(|(name, value)| name.len() <= 1024 && value.len() <= 2048),
            "a label is too long",
        )?;
        ensure(
            ["__name__", "service_name"].iter().all(|name| named.contains_key(*name)),
            "a label is missing",
        )?;
        for Pair { first, second } in profiles {
            let profile = decode_response(&first).or(Err("no profile"))?;
            ensure(second.len() == 36, "no UUID")?;
            ensure(
                profile.encoded_len() <= 4 << 20 && profile.samples.len() <= 16_000,
                "a profile is too large",
            )?;
            ensure(
                profile.samples.iter().all(|sample| sample.locations.len() <= 1000),
                "a stack is too deep",
            )?;
            let has_hyphen = |index| profile.text(index).unwrap().contains('-');
            ensure(!profile.sample_types.iter().any(|kind| has_hyphen(kind.name)), "sample type contains -")?;
            bytes += profile.encoded_len();
            stored.push(Stored { labels: named.clone(), profile });
        }
    }
    ensure(bytes <= 2 << 20, "more than the burst size").map(|()| stored)
}

/// Starts a server that gives these statuses first, and then stores what is valid.
fn pyroscope(failures: &'static [&str]) -> (Mock, Arc<Mutex<Vec<Stored>>>) {
    let store = Arc::new(Mutex::new(Vec::new()));
    let of_server = store.clone();
    let mock = Mock::answering(move |turn, request| match (failures.get(turn), validate(request)) {
        (Some(status), _) => answer(status, "not now"),
        (None, Err(reason)) => answer("400 Bad Request", reason),
        (None, Ok(stored)) => {
            of_server.lock().unwrap().extend(stored);
            answer("200 OK", "")
        }
    });
    (mock, store)
}

/// The number of samples, and their cost.
fn totals(store: &[Stored]) -> [u64; 2] {
    let samples = || store.iter().flat_map(|stored| &stored.profile.samples);
    [0, 1].map(|column| samples().map(|sample| sample.values[column] as u64).sum())
}

fn saved_totals(lab: &Lab) -> [u64; 2] {
    let intervals = lab.each_interval("info");
    ["samples", "total"].map(|field| intervals.iter().map(|info| number(&info["event"][field])).sum())
}

fn lab() -> Lab {
    let lab = Lab::new();
    lab.sh("gcc -O2 -g -pthread crowd.c -o shop");
    lab
}

#[test]
fn every_sample_arrives_with_its_inlined_frames_and_labels_although_the_server_fails_at_first() {
    let (lab, (mock, store)) = (lab(), pyroscope(&["503 Service Unavailable", "429 Too Many Requests"]));
    let mut command = lab.callsite(&format!(
        "record --every 0.5 -o out --push {} --tag region=eu -- ./shop 1 1500 16",
        mock.url
    ));
    let output = succeeded(
        command.envs([("PROFILECLI_TOKEN", "secret"), ("PROFILECLI_TENANT_ID", "team")]).output().unwrap(),
    );
    let store = store.lock().unwrap();
    assert_eq!(totals(&store), saved_totals(&lab), "{output:?}");
    assert!(output.stderr.contains(&format!("Pushed {} samples.", totals(&store)[0])), "{output:?}");
    for Request { headers, .. } in mock.requests() {
        assert_eq!([&headers["authorization"], &headers["x-scope-orgid"]], ["Bearer secret", "team"]);
    }

    let Stored { labels, profile } = &store[0];
    let labels = Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}")));
    assert_eq!(labels, ["__name__=process_cpu", "region=eu", "service_name=shop"]);
    for kind in [profile.sample_types[1], profile.period_type.unwrap()] {
        assert_eq!(profile.value_type(&kind).unwrap(), ("cpu".into(), "nanoseconds".into()));
    }
    let name = |function: u64| profile.text(profile.functions[function as usize - 1].name).unwrap();
    let has_inlined_line = profile.locations.iter().any(|location| {
        matches!(&location.lines[..], [inner, outer] if name(inner.function) == "spin"
            && inner.line as u64 == lab.line("spin.h", "@line:spin") && name(outer.function) == "member")
    });
    assert!(has_inlined_line, "{profile:?}");
    assert!(!profile.strings.iter().any(|text| String::from_utf8_lossy(text).contains("sink +=")));
    assert!(profile.samples.iter().all(|sample| sample.labels.is_empty()));
}

#[test]
fn a_profile_with_too_many_stacks_is_split() {
    let (lab, (mock, store)) = (Lab::new(), pyroscope(&[]));
    lab.sh("gcc -O1 -g paths.c -o paths");
    let options = "--every 600 -o out -e page-faults -c 1 --stack-size 1024 --tag service_name=pages";
    let output = lab.run(&format!("record {options} --push {} -- ./paths 40000 20", mock.url));
    let store = store.lock().unwrap();
    assert_eq!(totals(&store), saved_totals(&lab), "{output:?}");
    assert!(store.len() >= 2 && store.iter().all(|stored| stored.labels["service_name"] == "pages"));
    let milliseconds = BTreeSet::from_iter(store.iter().map(|stored| stored.profile.time_nanos / 1_000_000));
    assert_eq!(milliseconds.len(), store.len());
}

#[test]
fn a_server_that_stalls_or_refuses_costs_no_profile_and_what_is_dropped_is_counted() {
    let stalling = Mock::start(vec![b"HTTP/1.1 200".to_vec()]);
    let refusing = Mock::start(vec![answer("401 Unauthorized", "wrong password hunter2")]);
    for mock in [stalling, refusing] {
        let (lab, url) = (lab(), mock.url.replace("//", "//me:hunter2@"));
        let output = lab.run(&format!("record -q --every 0.3 -o out --push {url} -- ./shop 1 1000 16"));
        let [samples, _] = saved_totals(&lab);
        assert!(samples >= 35, "{samples}");
        assert!(
            output.stderr.contains(&format!("pushed 0 samples, and dropped {samples} samples")),
            "{output:?}"
        );
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
    }
}

#[test]
fn each_program_of_the_machine_is_a_service_of_its_own() {
    if !is_root() {
        return skip("--all needs root");
    }
    let (lab, (mock, store)) = (lab(), pyroscope(&[]));
    let _program = Background::start(lab.command("./shop").args(["1", "600000", "16"]));
    lab.run(&format!("record --all --every 0.5 --duration 1.5 -F 199 -o out --push {}", mock.url));
    let store = store.lock().unwrap();
    assert_eq!(totals(&store), saved_totals(&lab));
    assert!(store.iter().any(|stored| stored.labels["service_name"] == "shop"));
}
