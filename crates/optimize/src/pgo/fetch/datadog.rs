//! Datadog's search for profiles to optimise by, asked as datadog-pgo asks it.

use super::request::Request;
use super::{Address, Fetched, Search, calls, variable};
use anyhow::{Context, Result, bail, ensure};
use callsite_formats::import::read_to_limit;
use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive, ZipSliceEntry};
use serde_json::json;

const PATH: &str = "/api/unstable/profiles/gopgo";
const DEFAULT_SITE: &str = "datadoghq.com";
const MAX_PROFILES: usize = 1_000;

/// `profiles` is how many to take for each query, the busiest first.
pub fn fetch(search: &Search, profiles: u32) -> Result<Fetched> {
    let key = |name| variable(name).with_context(|| format!("{name} is not set"));
    let site = || {
        let site = variable("DD_SITE").unwrap_or(DEFAULT_SITE.to_owned());
        ensure!(!site.contains(['/', '@']), "DD_SITE must be a name such as {DEFAULT_SITE}");
        Address::parse(&format!("https://app.{site}")).context("DD_SITE cannot be used")
    };
    let [from, to] =
        [search.time.start, search.time.end].map(|time| humantime::format_rfc3339_seconds(time).to_string());
    let queries = search.queries.iter().map(|query| {
        let names_go = query.contains("runtime:go") || query.contains("language:go");
        let query = [query.trim(), if names_go { "" } else { " runtime:go" }].concat();
        json!({
            "filter": {"from": from, "to": to, "query": query},
            "sort": {"order": "desc", "field": "@metrics.core_cpu_cores"},
            "limit": profiles,
        })
    });
    let address = search.url.clone().map_or_else(site, Ok)?.ending_in(PATH);
    let request = Request::to(address.clone())
        .secret("DD-API-KEY", "", key("DD_API_KEY")?)
        .secret("DD-APPLICATION-KEY", "", key("DD_APP_KEY")?)
        .posting("application/json", json!({"queries": Vec::from_iter(queries)}).to_string().into());
    let sent = request.send(search.timeout, search.say)?;
    if sent.is_empty() {
        return Ok(Vec::new());
    }

    let archive = ZipArchive::from_slice(&sent)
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
        let name = request.without_secrets(&String::from_utf8_lossy(header.file_path().as_bytes()));
        fetched.push((name, extract(&entry, header.compression_method()).and_then(|bytes| calls(&bytes))));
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
