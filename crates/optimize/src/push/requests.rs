//! Turning a profile into the messages of Pyroscope's `Push` call, within the limits of a default server.

use super::tags::{MAX_VALUE_BYTES, METRIC_LABEL, PROGRAM_LABEL, SERVICE_LABEL};
use anyhow::Result;
use callsite_analysis::reports::exports::programs::summed_by_program;
use callsite_analysis::{Query, Selection};
use callsite_formats::pprof::parts::{Limits, Part, split};
use callsite_formats::pprof::{self, messages as pb};
use callsite_profile::{Label, Profile, WALL_CLOCK};
use prost::Message;
use std::collections::BTreeMap;

/// The server takes profiles of up to 4 MiB, but its rate limit refuses any request of more than 2 MB.
const MAX_REQUEST_BYTES: usize = 1_500_000;
/// A server that truncates a stack itself may drop the innermost frames, which have the cost.
const LIMITS: Limits = Limits { bytes: MAX_REQUEST_BYTES, rows: 16_000, depth: 1000 };
/// The server takes two profiles with the same labels and the same millisecond for copies of one, so parts differ by this.
const NANOSECONDS_BETWEEN_PARTS: i64 = 1_000_000;

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Clone, Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    /// A gzipped pprof file.
    #[prost(bytes = "vec", tag = "1")]
    raw_profile: Vec<u8>,
    /// A UUID.
    #[prost(string, tag = "2")]
    id: String,
}

/// The body of one request.
#[derive(Default)]
pub struct Body {
    pub encoded: Vec<u8>,
    /// Its size with the pprof files decompressed, which is what the server's rate limit counts.
    pub decompressed_bytes: usize,
    pub samples: u64,
    /// How often sending it has failed.
    pub failures: u32,
}

/// Returns the requests for a profile. It has a series for each event and each program.
pub fn bodies(profile: &Profile, tags: &[Label]) -> Result<Vec<Body>> {
    let metadata = &profile.recording.metadata;
    let mut bodies = Vec::<Body>::new();
    if profile.recording.samples.is_empty() {
        return Ok(bodies);
    }
    for event in &metadata.events {
        let selection =
            Selection::new(profile, &Query { event: Some(event.name.clone()), ..Query::default() })?;
        let (metric, sample_type) = names_of(&event.name);
        for (program, summed) in summed_by_program(&selection) {
            let labels = labels(&metric, program, tags, metadata.is_system_wide);
            for (index, Part { mut message, samples }) in split(&summed, LIMITS).into_iter().enumerate() {
                message.time_nanos += index as i64 * NANOSECONDS_BETWEEN_PARTS;
                rename_event(&mut message, &sample_type);
                let mut raw_profile = Vec::new();
                pprof::encode(&message, &mut raw_profile)?;
                let series = RawProfileSeries {
                    labels: labels.clone(),
                    samples: vec![RawSample { raw_profile, id: random_uuid() }],
                };
                let bytes = message.encoded_len() + labels.iter().map(Message::encoded_len).sum::<usize>();
                let with_room = bodies.pop_if(|body| body.decompressed_bytes + bytes <= MAX_REQUEST_BYTES);
                let mut body = with_room.unwrap_or_default();
                // Protocol buffers that are concatenated make one message with the repeated fields of both.
                PushRequest { series: vec![series] }.encode(&mut body.encoded)?;
                body.decompressed_bytes += bytes;
                body.samples += samples;
                bodies.push(body);
            }
        }
    }
    Ok(bodies)
}

/// The name of an event's series, and that of its values in the pprof file. The server allows no punctuation in either.
fn names_of(event: &str) -> (String, String) {
    let (metric, sample_type) = match event {
        "cpu-clock" => ("process_cpu", "cpu"),
        WALL_CLOCK => ("wall", "wall"),
        other => ("perf_event", other),
    };
    (metric.to_owned(), sample_type.replace(|character: char| !character.is_ascii_alphanumeric(), "_"))
}

fn rename_event(message: &mut pb::Profile, name: &str) {
    let (old, new) = (message.default_sample_type, message.strings.len() as i64);
    message.strings.push(name.into());
    message.default_sample_type = new;
    for value_type in message.sample_types.iter_mut().chain(&mut message.period_type) {
        if value_type.name == old {
            value_type.name = new;
        }
    }
}

fn labels(metric: &str, program: &str, tags: &[Label], is_system_wide: bool) -> Vec<LabelPair> {
    let program = &program[..program.floor_char_boundary(MAX_VALUE_BYTES)];
    let mut labels = BTreeMap::from_iter(tags.iter().map(|tag| (tag.key.as_str(), tag.value.as_str())));
    labels.insert(METRIC_LABEL, metric);
    if is_system_wide && labels.contains_key(SERVICE_LABEL) {
        labels.insert(PROGRAM_LABEL, program);
    }
    labels.entry(SERVICE_LABEL).or_insert(program);
    labels
        .into_iter()
        .map(|(name, value)| LabelPair { name: name.to_owned(), value: value.to_owned() })
        .collect()
}

/// A UUID of version 4, whose other 122 bits are random.
fn random_uuid() -> String {
    let (first, second, third) = (fastrand::u32(..), fastrand::u16(..), fastrand::u16(..1 << 12));
    let (fourth, last) = (fastrand::u16(0x8000..0xc000), fastrand::u64(..1 << 48));
    format!("{first:08x}-{second:04x}-4{third:03x}-{fourth:04x}-{last:012x}")
}
