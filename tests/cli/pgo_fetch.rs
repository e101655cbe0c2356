//! Tests of `pgo fetch` against loopback servers that follow the protocols of Datadog and Pyroscope.

use crate::http_mock::{Mock, Request, answer};
use crate::pgo_go::{gohot, recorded};
use crate::support::{Finished, Lab, assert_refused, number, parse, rows, succeeded};
use serde_json::json;
use std::io::Write;

const KEYS: [(&str, &str); 2] = [("DD_API_KEY", "api-key-123\n"), ("DD_APP_KEY", "app-key-456")];

impl Lab {
    /// Runs `pgo fetch` against the mock with only these variables, and checks that it prints none of their values.
    fn fetch(&self, mock: &Mock, variables: &[(&str, &str)], arguments: &str) -> Finished {
        let mut command = self.callsite(&format!("pgo fetch {arguments} --url {}", mock.url));
        let output = Finished::from(command.env_clear().envs(variables.iter().copied()).output().unwrap());
        for (_, secret) in variables {
            assert!(!format!("{output:?}").contains(secret.trim()), "{output:?}");
        }
        output
    }
}

/// Returns a successful HTTP response whose body is a ZIP archive of these files.
fn zipped(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in files {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    answer("200 OK", archive.finish().unwrap().into_inner())
}

#[test]
fn datadog_is_asked_as_its_own_client_asks() {
    let lab = gohot();
    let mock = Mock::start(vec![zipped(&[
        ("a.pprof", &recorded()),
        ("truncated.pprof", b"\x1f\x8b"),
        ("b.pprof", &recorded()),
    ])]);
    let output = succeeded(lab.fetch(
        &mock,
        &KEYS,
        "datadog 'service:shop env:prod' 'service:pay language:go' default.pgo",
    ));
    assert!(output.stderr.contains("truncated.pprof is left out"), "{output:?}");
    lab.run("pgo merge recorded.pprof recorded.pprof -o twice.pgo");
    lab.sh("cmp default.pgo twice.pgo");
    succeeded(lab.fetch(
        &mock,
        &KEYS,
        "datadog service:shop -o other.pgo --from 1h30m --profiles 9 --no-inline wide",
    ));

    let requests = mock.requests();
    assert_eq!(requests[0].line, "POST /api/unstable/profiles/gopgo");
    let headers =
        ["dd-api-key", "dd-application-key", "content-type"].map(|name| &*requests[0].headers[name]);
    assert_eq!(headers, ["api-key-123", "app-key-456", "application/json"]);
    let asked = requests.iter().flat_map(|request| {
        let body = parse(str::from_utf8(&request.body).unwrap());
        Vec::from_iter(rows(&body, "queries").iter().map(|query| {
            assert_eq!(query["sort"], json!({"order": "desc", "field": "@metrics.core_cpu_cores"}));
            let time = |name| humantime::parse_rfc3339(query["filter"][name].as_str().unwrap()).unwrap();
            json!([
                query["filter"]["query"],
                query["limit"],
                time("to").duration_since(time("from")).unwrap().as_secs()
            ])
        }))
    });
    assert_eq!(
        Vec::from_iter(asked),
        [
            json!(["service:shop env:prod runtime:go", 5, 72 * 3600]),
            json!(["service:pay language:go", 5, 72 * 3600]),
            json!(["service:shop runtime:go", 9, 5400])
        ]
    );
}

/// One day in milliseconds.
const DAY: u64 = 24 * 3_600_000;

/// Returns the start and the end of a query to Pyroscope, in milliseconds since the Unix epoch.
fn range(request: &Request) -> (u64, u64) {
    #[derive(prost::Message)]
    struct Query {
        #[prost(uint64, tag = "3")]
        start: u64,
        #[prost(uint64, tag = "4")]
        end: u64,
    }
    let query: Query = prost::Message::decode(&request.body[..]).unwrap();
    (query.start, query.end)
}

/// Starts a mock with the limits of a default Pyroscope server. It has profiles for the last `days` days.
fn pyroscope(days: u64) -> Mock {
    Mock::answering(move |_, request| {
        let (start, end) = range(request);
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        if end - start > DAY {
            answer("400 Bad Request", "the query time range exceeds the limit (max_query_length)")
        } else if end < now - 7 * DAY + 60_000 {
            answer("400 Bad Request", "beyond max_query_lookback")
        } else if end < now - days * DAY + 60_000 {
            answer("200 OK", "")
        } else {
            answer("200 OK", recorded())
        }
    })
}

#[test]
fn a_long_range_is_asked_of_pyroscope_day_by_day() {
    let lab = gohot();
    let one_day = number(&lab.json("top -i recorded.pprof")["event"]["total"]);
    for (from, days_run, days_fetched) in [("60h", 9, 3), ("5d", 2, 2), ("30d", 30, 7)] {
        let mock = pyroscope(days_run);
        let output = succeeded(lab.fetch(
            &mock,
            &[],
            &format!("pyroscope a=b -o default.pgo --from {from} --fail --json"),
        ));
        assert_eq!(parse(&output.stdout)["nanoseconds"], days_fetched * one_day, "{from}");
        let ranges = Vec::from_iter(mock.requests().iter().map(range));
        assert!(ranges.windows(2).all(|pair| pair[1].1 + 1 == pair[0].0), "{ranges:?}");
    }
}

#[test]
fn a_day_that_fails_does_not_lose_the_other_days() {
    let lab = gohot();
    let one_day = number(&lab.json("top -i recorded.pprof")["event"]["total"]);
    // A long `Retry-After` rules out a retry, so that each day is one request.
    let overloaded = "503 Service Unavailable\r\nRetry-After: 3600";
    for (failing_day, status, requests, days_fetched) in [
        (0, overloaded, 9, 8),
        (1, "400 Bad Request", 9, 8),
        // Only a 400 for such an old day means that the server keeps nothing older.
        (7, overloaded, 9, 8),
        (2, "401 Unauthorized", 3, 2),
        (2, "403 Forbidden", 3, 2),
    ] {
        let start_mock = || {
            Mock::answering(move |day, _| {
                if day == failing_day { answer(status, "") } else { answer("200 OK", recorded()) }
            })
        };
        let (mock, command) = (start_mock(), "pyroscope a=b -o default.pgo --from 9d --timeout 10m --json");
        let output = succeeded(lab.fetch(&mock, &[], command));
        assert_eq!(parse(&output.stdout)["nanoseconds"], days_fetched * one_day, "{status}");
        assert_eq!(mock.requests().len(), requests, "{status}");
        assert_eq!(output.stderr.matches("warning: ").count(), 1, "{output:?}");
        assert_refused(
            lab.fetch(&start_mock(), &[], &format!("{command} --fail")),
            1,
            "profiles can be used",
        );
    }
}

#[test]
fn a_failure_that_would_repeat_ends_the_fetch_of_several_days() {
    let lab = gohot();
    let arguments = "pyroscope a=b -o default.pgo --from 3d --timeout 10m --fail";
    for (status, requests) in [("401 Unauthorized", 1), ("400 Bad Request", 3)] {
        let mock = Mock::start(vec![answer(status, "")]);
        assert_refused(lab.fetch(&mock, &[], arguments), 1, status);
        assert_eq!(mock.requests().len(), requests);
    }

    // The client's end of a connection holds a port on which nothing listens.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let output = lab.attempt(&format!("pgo fetch {arguments} --url http://{}", client.local_addr().unwrap()));
    assert_eq!(output.stderr.matches("Trying").count(), 3, "{output:?}");
    assert_refused(output, 1, "refused");
}

#[test]
fn pyroscope_is_asked_for_a_profile_to_optimise_by() {
    let lab = gohot();
    let mock = pyroscope(9);
    let token = [("PROFILECLI_TOKEN", "token-789"), ("PROFILECLI_TENANT_ID", "tenant-1")];
    let output = succeeded(lab.fetch(
        &mock,
        &token,
        r#"pyroscope '{service_name="shop"}' -o default.pgo --from 1h --json"#,
    ));
    assert_eq!(parse(&output.stdout)["nanoseconds"], lab.json("top -i recorded.pprof")["event"]["total"]);
    let login = [("PROFILECLI_USERNAME", "12345"), ("PROFILECLI_PASSWORD", "pass-word")];
    succeeded(lab.fetch(&mock, &login, r#"pyroscope 'service_name="shop"' -o default.pgo"#));

    let requests = mock.requests();
    assert_eq!(requests[0].line, "POST /querier.v1.QuerierService/SelectMergeProfile");
    let headers = ["authorization", "x-scope-orgid", "content-type"].map(|name| &*requests[0].headers[name]);
    assert_eq!(headers, ["Bearer token-789", "tenant-1", "application/proto"]);
    assert_eq!(requests[1].headers["authorization"], "Basic MTIzNDU6cGFzcy13b3Jk");
    for (request, hours) in requests.iter().zip([1, 24]) {
        let start = b"\x0a\x2bprocess_cpu:cpu:nanoseconds:cpu:nanoseconds\x12\x15{service_name=\"shop\"}";
        let mut rest = request.body.strip_prefix(start).unwrap();
        let [start_key, from, end_key, to] =
            [(); 4].map(|()| prost::encoding::decode_varint(&mut rest).unwrap());
        assert_eq!((start_key >> 3, end_key >> 3, to - from), (3, 4, hours * 3_600_000));
        assert_eq!(rest, b"\x32\x06\x12\x04\x08\x05\x10\x01");
    }
}

#[test]
fn a_transient_failure_is_retried() {
    let lab = gohot();
    let failures =
        [answer("503 Service Unavailable", ""), answer("429 Too Many Requests\r\nRetry-After: 2", "")];
    let mock = Mock::start([&failures[..], &[zipped(&[("a.pprof", &recorded())])]].concat());
    let output = succeeded(lab.fetch(&mock, &KEYS, "datadog service:shop -o default.pgo --fail --json"));
    assert!(output.stderr.contains("again in 500ms") && output.stderr.contains("again in 2s"), "{output:?}");
    assert!(number(&parse(&output.stdout)["nanoseconds"]) > 0);

    let mock = Mock::start(vec![answer("500 Internal Server Error", "")]);
    assert_refused(lab.fetch(&mock, &KEYS, "datadog service:shop -o default.pgo --fail"), 1, "500");
    assert_eq!(mock.requests().len(), 4);
}

#[test]
fn a_failure_leaves_the_old_file_and_is_an_error_only_when_asked() {
    let lab = gohot();
    lab.sh("cp recorded.pprof default.pgo; touch -d '3 days ago' default.pgo");
    let elsewhere = Mock::start(vec![answer("200 OK", "")]);
    let whole = answer("200 OK", recorded());
    let echo = r#"{"errors": ["api-key-123 and app-key-456 are unknown"]}"#;
    for (source, response, message) in [
        ("datadog", answer("403 Forbidden", echo), "[secret] and [secret] are unknown"),
        ("datadog", answer("200 OK", ""), "no usable profile"),
        ("datadog", zipped(&[]), "no usable profile"),
        ("datadog", answer("200 OK", "<html>Sign in</html>"), "not a ZIP file"),
        (
            "datadog",
            answer(&format!("307 Temporary Redirect\r\nLocation: {}", elsewhere.url), ""),
            "follows no redirect",
        ),
        ("datadog", Vec::new(), "no whole answer came within 2s"),
        ("pyroscope", answer("400 Bad Request", r#"{"code":"invalid_argument"}"#), "invalid_argument"),
        ("pyroscope", answer("200 OK", ""), "no usable profile"),
        ("pyroscope", whole[..whole.len() / 2].to_vec(), "no whole answer came within 2s"),
    ] {
        let mock = Mock::start(vec![response]);
        let timeout = if message.contains("within") { "--timeout 2s" } else { "" };
        let command = format!("{source} a=b -o default.pgo {timeout}");
        let output = succeeded(lab.fetch(&mock, &KEYS, &command));
        assert!(output.stderr.contains(message) && output.stderr.contains("3 days"), "{output:?}");
        assert_refused(lab.fetch(&mock, &KEYS, &format!("{command} --fail")), 1, message);
        assert!(mock.requests().len() <= 2, "{message} was retried");
        lab.sh("cmp default.pgo recorded.pprof");
    }
    assert_refused(
        lab.fetch(&elsewhere, &[], "datadog a:b -o default.pgo --fail"),
        1,
        "DD_API_KEY is not set",
    );
    assert!(elsewhere.requests().is_empty());
}
