//! Pyroscope's merged profile, by the Connect protocol and with the variables of its `profilecli`.

use super::request::Request;
use super::{Address, Fetched, Search, at_once, calls, variable};
use anyhow::{Context, Result};
use prost::Message;
use std::time::{SystemTime, UNIX_EPOCH};

const PATH: &str = "/querier.v1.QuerierService/SelectMergeProfile";
const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

#[derive(Message)]
struct SelectMergeProfile {
    #[prost(string, tag = "1")]
    profile_type: String,
    #[prost(string, tag = "2")]
    label_selector: String,
    /// Milliseconds since 1970.
    #[prost(int64, tag = "3")]
    start: i64,
    #[prost(int64, tag = "4")]
    end: i64,
    #[prost(message, required, tag = "6")]
    stack_trace_selector: StackTraceSelector,
}

#[derive(Message)]
struct StackTraceSelector {
    #[prost(message, required, tag = "2")]
    go_pgo: GoPgo,
}

#[derive(Message)]
struct GoPgo {
    #[prost(uint32, tag = "1")]
    keep_locations: u32,
    #[prost(bool, tag = "2")]
    aggregate_callees: bool,
}

pub fn fetch(search: &Search) -> Result<Fetched> {
    let stated = || {
        Address::parse(&variable("PROFILECLI_URL").context("name the server with --url or PROFILECLI_URL")?)
    };
    let mut address = search.url.clone().map_or_else(stated, Ok)?.ending_in(PATH);
    let login = variable("PROFILECLI_USERNAME")
        .map(|user| (user, variable("PROFILECLI_PASSWORD").unwrap_or_default()));
    address.login = address.login.or(login);
    let milliseconds =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;

    let ask = |query: &String| {
        let message = SelectMergeProfile {
            profile_type: CPU.to_owned(),
            label_selector: if query.contains('{') { query.clone() } else { format!("{{{query}}}") },
            start: milliseconds(search.time.start),
            end: milliseconds(search.time.end),
            stack_trace_selector: StackTraceSelector {
                go_pgo: GoPgo { keep_locations: 5, aggregate_callees: true },
            },
        };
        let mut request = Request::to(address.clone()).header("Connect-Protocol-Version", "1");
        if let Some(token) = variable("PROFILECLI_TOKEN").filter(|_| address.login.is_none()) {
            request = request.secret("Authorization", "Bearer ", token);
        }
        if let Some(tenant) = variable("PROFILECLI_TENANT_ID") {
            request = request.header("X-Scope-OrgID", tenant);
        }
        let sent =
            request.posting("application/proto", message.encode_to_vec()).send(search.timeout, search.say)?;
        Ok((message.label_selector, calls(&sent)))
    };
    at_once(&search.queries, ask).into_iter().collect()
}
