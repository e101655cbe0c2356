//! Fetches profiles from Datadog's PGO endpoint, with the request that Datadog's own tool, datadog-pgo, sends.

use super::{Fetched, Search, decode_calls};
use crate::http::request::Request;
use crate::http::{Address, env_var};
use anyhow::{Context, Result, bail, ensure};
use callsite_formats::import::read_to_limit;
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive, ZipSliceEntry};
use serde_json::json;

const ENDPOINT: &str = "/api/unstable/profiles/gopgo";
const DEFAULT_SITE: &str = "datadoghq.com";
/// The most files that callsite accepts in the ZIP archive of one response.
const MAX_PROFILES: usize = 1_000;

/// Fetches up to `profiles_per_query` profiles for each query. Datadog picks those that used the most CPU.
pub fn fetch(search: &Search, profiles_per_query: u32) -> Result<Fetched> {
    let address = server_address(search)?.with_path_suffix(ENDPOINT);
    let key = |name| env_var(name).with_context(|| format!("{name} is not set"));
    let request = Request::new(address.clone())
        .secret_header("DD-API-KEY", "", key("DD_API_KEY")?)
        .secret_header("DD-APPLICATION-KEY", "", key("DD_APP_KEY")?)
        .post("application/json", request_body(search, profiles_per_query).into());
    let response = request.send(search.timeout, search.note)?;
    if response.is_empty() {
        return Ok(Vec::new());
    }

    let archive = ZipArchive::from_slice(&response)
        .with_context(|| format!("{address}: its answer is not a ZIP file of profiles"))?;
    let damaged = || format!("{address}: its ZIP file is damaged");
    let headers: Vec<_> =
        archive.entries().take(MAX_PROFILES + 1).collect::<Result<_, _>>().with_context(damaged)?;
    ensure!(
        headers.len() <= MAX_PROFILES,
        "{address}: it sent more profiles than the limit of {MAX_PROFILES}"
    );
    let mut fetched = Vec::new();
    for header in headers.iter().filter(|header| !header.is_dir()) {
        let entry = archive.get_entry(header.wayfinder()).with_context(damaged)?;
        let name = request.redact(&String::from_utf8_lossy(header.file_path().as_bytes()));
        fetched.push((
            name,
            extract(&entry, header.compression_method()).and_then(|bytes| decode_calls(&bytes)),
        ));
    }
    Ok(fetched)
}

/// Decompresses one file of a ZIP archive, and checks its size and its CRC.
fn extract(entry: &ZipSliceEntry, method: CompressionMethod) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match method {
        CompressionMethod::STORE => read_to_limit(entry.verifying_reader(entry.data()), &mut bytes)?,
        CompressionMethod::DEFLATE => {
            read_to_limit(entry.verifying_reader(DeflateDecoder::new(entry.data())), &mut bytes)?
        }
        _ => bail!("it is compressed with {method}, which callsite cannot read"),
    }
    Ok(bytes)
}

fn server_address(search: &Search) -> Result<Address> {
    if let Some(url) = &search.url {
        return Ok(url.clone());
    }
    let site = env_var("DD_SITE").unwrap_or(DEFAULT_SITE.to_owned());
    ensure!(!site.contains(['/', '@']), "DD_SITE must be a name such as {DEFAULT_SITE}");
    Address::parse(&format!("https://app.{site}")).context("DD_SITE cannot be used")
}

/// Returns the JSON of the search. Each query is limited to Go programs, unless it already is.
fn request_body(search: &Search, profiles_per_query: u32) -> String {
    let [from, to] =
        [search.time.start, search.time.end].map(|time| humantime::format_rfc3339_seconds(time).to_string());
    let mut queries = Vec::new();
    for query in &search.queries {
        let mut query = query.trim().to_owned();
        if !query.contains("runtime:go") && !query.contains("language:go") {
            query += " runtime:go";
        }
        queries.push(json!({
            "filter": {"from": from, "to": to, "query": query},
            "sort": {"order": "desc", "field": "@metrics.core_cpu_cores"},
            "limit": profiles_per_query,
        }));
    }
    json!({"queries": queries}).to_string()
}
