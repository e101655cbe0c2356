//! Fetching debug files from elfutils' own server, and from ones that misbehave.

use crate::debug_info::assert_profile_of_two_parts;
use crate::http_mock::{Mock, answer};
use crate::support::{Background, Finished, Lab, module, succeeded, wait_until, warnings};
use std::io::{Read, Write};
use std::net::TcpStream;

pub struct Server {
    pub url: String,
    _process: Background,
}

impl Server {
    /// `debuginfod` takes no address to listen on, so it is made to bind to loopback.
    pub fn start(lab: &Lab, folder: &str) -> Self {
        lab.sh("gcc -shared -fPIC loopback.c -o loopback.so");
        let mut command = lab.command("sh");
        command.args([
            "-c",
            &format!(
                "LD_PRELOAD=./loopback.so exec debuginfod -d :memory: -p 1 -t 0 -g 0 -F {folder} >log 2>&1"
            ),
        ]);
        let process = Background::start(&mut command);
        let port = || std::fs::read_to_string(lab.path("port")).ok()?.strip_suffix('\n')?.parse::<u16>().ok();
        wait_until(|| port().is_some());
        let address = format!("127.0.0.1:{}", port().unwrap());
        let files = std::fs::read_dir(lab.path(folder)).unwrap().count();
        wait_until(|| {
            let mut metrics = String::new();
            let Ok(mut stream) = TcpStream::connect(&address) else { return false };
            stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            stream.read_to_string(&mut metrics).unwrap();
            metrics.lines().any(|line| line == format!("found_debuginfo_total{{source=\"files\"}} {files}"))
                && metrics.lines().any(|line| line == "thread_busy{role=\"scan\"} 0")
        });
        Self { url: format!("http://{address}"), _process: process }
    }
}

impl Lab {
    pub fn run_with(&self, servers: &str, arguments: &str) -> Finished {
        let mut command = self.callsite(arguments);
        command
            .env("DEBUGINFOD_URLS", servers)
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env("HOME", self.path(""));
        succeeded(command.env("NO_PROXY", "127.0.0.1").env_remove("DEBUGINFOD_CACHE_PATH").output().unwrap())
    }
}

fn stripped() -> Lab {
    let lab = Lab::new();
    lab.sh("mkdir served; gcc -O2 -g two_parts.c -o served/program; strip served/program -o program");
    lab
}

#[test]
fn a_download_goes_into_the_standard_cache_and_is_used_from_there() {
    let lab = stripped();
    let server = Server::start(&lab, "served");
    let url = server.url.clone();
    let without_it = Mock::start(vec![answer("404 Not Found", "")]).url;
    let output = lab.run_with(&format!("{without_it} {url}/"), "record -- ./program 60").stderr;
    assert!(output.contains("Downloaded the debuginfo of program from 127.0.0.1"), "{output}");
    assert_profile_of_two_parts(&lab);
    let id = module(&lab.json("info"), "/program")["build_id"].as_str().unwrap().to_owned();
    lab.sh(&format!("cmp served/program cache/debuginfod_client/{id}/debuginfo"));
    drop(server);
    assert!(!lab.run_with(&without_it, "record -- ./program 60").stderr.contains("Download"));
    assert_profile_of_two_parts(&lab);
}

#[test]
fn a_binary_that_is_gone_is_fetched_to_unwind_a_perf_data_file() {
    let lab = stripped();
    lab.sh("perf record -N -o perf.data -e cpu-clock:u --call-graph dwarf ./program 60; rm program");
    let server = Server::start(&lab, "served");
    lab.run_with(&server.url, "import perf.data");
    assert_profile_of_two_parts(&lab);
}

#[test]
fn a_server_that_stalls_or_sends_the_wrong_file_costs_only_the_names() {
    let lab = stripped();
    lab.sh("gcc -O1 -g two_parts.c -o other");
    let other = std::fs::read(lab.path("other")).unwrap();
    let header = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", other.len());
    for (answer, limit, cause) in [
        (Vec::new(), 1, "it sent nothing for 1 s"),
        ([header.as_bytes(), &other[..100]].concat(), 1, "it sent nothing for 1 s"),
        ([header.as_bytes(), &other].concat(), 100, "another build ID"),
        (b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n".to_vec(), 100, "503"),
    ] {
        let settings = format!(
            "NO_PROXY=127.0.0.1 DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_TIMEOUT={limit} DEBUGINFOD_URLS={}",
            Mock::start(vec![answer]).url
        );
        lab.sh(&format!("{settings} $CALLSITE record -- ./program"));
        let info = lab.json("info");
        assert!(
            warnings(&info).contains(cause) && module(&info, "/program")["debug_info"] == false,
            "{info:#}"
        );
        assert_eq!(lab.sh("find cache -mindepth 2 -type f -size +0"), "");
    }
}

#[test]
fn a_server_that_never_answers_is_waited_for_once() {
    let (lab, silent) = (stripped(), Mock::start(vec![Vec::new()]));
    let record = |timeout| {
        let settings = format!(
            "NO_PROXY=127.0.0.1 DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_TIMEOUT={timeout} DEBUGINFOD_URLS={}",
            silent.url
        );
        (lab.sh(&format!("{settings} $CALLSITE record -- ./program 2>&1")), silent.requests().len())
    };
    let ((first, asked), (second, asked_again)) = (record(1), record(1));
    assert!(first.contains("does not answer") && first.contains("unset DEBUGINFOD_URLS"), "{first}");
    assert!(second.contains("Skipping debuginfod") && second.contains("unset DEBUGINFOD_URLS"), "{second}");
    assert!(asked > 0 && asked_again == asked);
    assert!(record(2).1 > asked, "a longer timeout tries again");
}

#[test]
fn the_headers_of_a_file_go_with_each_request() {
    let (lab, server) = (stripped(), Mock::start(vec![answer("403 Forbidden", "")]));
    let record = |headers: &str| {
        lab.write("headers", headers);
        let settings = format!(
            "NO_PROXY=127.0.0.1 DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_HEADERS_FILE=headers DEBUGINFOD_URLS={}",
            server.url
        );
        lab.sh(&format!("{settings} $CALLSITE record -- ./program 2>&1"))
    };
    let output = record("Bearer s3cret\n");
    assert!(
        output.contains("line 1 of headers") && !output.contains("s3cret") && server.requests().is_empty(),
        "{output}"
    );
    assert!(
        output.contains("unset DEBUGINFOD_HEADERS_FILE") && !output.contains("debuginfod at"),
        "{output}"
    );
    record("\u{feff}Authorization: Bearer s3cret\r\n\r\nX-Team:tools");
    assert_eq!(
        ["authorization", "x-team"].map(|name| server.requests()[0].headers[name].clone()),
        ["Bearer s3cret", "tools"]
    );
}
