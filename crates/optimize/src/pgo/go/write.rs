//! Builds the pprof file for `default.pgo`. Its bytes depend only on the calls, and not on the order of the inputs.

use super::read::CPU;
use super::{Calls, Frame, Node, Weight};
use anyhow::{Context, Result};
use callsite_formats::pprof::{SAMPLES, messages as pb};
use std::collections::BTreeMap;

impl Calls {
    pub fn to_pprof(&self) -> Result<pb::Profile> {
        // Readers add the values up as signed numbers, so the totals must fit as well.
        to_i64(self.total().nanoseconds)?;
        to_i64(self.edges().total)?;

        let mut builder = PprofBuilder::default();
        // pprof requires the first string to be the empty one.
        builder.string_index("");
        let [count_type, time_type] = [SAMPLES, CPU].map(|(name, unit)| pb::ValueType {
            name: builder.string_index(name),
            unit: builder.string_index(unit),
        });
        builder.file.sample_types = vec![count_type, time_type];
        builder.file.period_type = Some(time_type);
        builder.file.period = to_i64(self.period)?;

        for (frames, weight) in &self.stacks {
            let mut locations = Vec::new();
            for chain in frames.chunk_by(|a, b| a.is_outer == b.is_outer).rev() {
                locations.push(builder.location_id(chain));
            }
            // Duplicates get a sample of their own, without time, so that they are recognised when the file is read.
            for part in [weight.without_duplicates(), Weight::new(weight.duplicates, 0)] {
                if part.samples > 0 {
                    let values = vec![to_i64(part.samples)?, to_i64(part.nanoseconds)?];
                    builder.file.samples.push(pb::Sample {
                        locations: locations.clone(),
                        values,
                        labels: Vec::new(),
                    });
                }
            }
        }
        Ok(builder.file)
    }
}

fn to_i64(value: u64) -> Result<i64> {
    i64::try_from(value).ok().context("the total of the profiles overflows")
}

/// A pprof file whose strings, functions and locations are interned, and numbered in the order of their first use.
#[derive(Default)]
struct PprofBuilder<'a> {
    file: pb::Profile,
    strings: BTreeMap<&'a str, i64>,
    /// The ID of each function, by the index of its name and its start line.
    functions: BTreeMap<(i64, i64), u64>,
    locations: BTreeMap<Vec<&'a Node>, u64>,
}

impl<'a> PprofBuilder<'a> {
    fn string_index(&mut self, text: &'a str) -> i64 {
        if let Some(index) = self.strings.get(text) {
            return *index;
        }
        let index = self.file.strings.len() as i64;
        self.file.strings.push(text.into());
        self.strings.insert(text, index);
        index
    }

    fn function_id(&mut self, node: &'a Node) -> u64 {
        let (name, start_line) = (self.string_index(&node.name), node.start_line);
        if let Some(id) = self.functions.get(&(name, start_line)) {
            return *id;
        }
        let id = self.file.functions.len() as u64 + 1;
        self.file.functions.push(pb::Function { id, name, start_line, ..Default::default() });
        self.functions.insert((name, start_line), id);
        id
    }

    /// `chain` holds the frames of one location, the outermost first. pprof lists them the other way round.
    fn location_id(&mut self, chain: &'a [Frame]) -> u64 {
        let nodes: Vec<&Node> = chain.iter().map(|frame| &frame.node).collect();
        if let Some(id) = self.locations.get(&nodes) {
            return *id;
        }
        let mut lines = Vec::new();
        for node in nodes.iter().rev() {
            lines.push(pb::Line { function: self.function_id(node), line: node.line });
        }
        let id = self.file.locations.len() as u64 + 1;
        self.file.locations.push(pb::Location { id, mapping: 0, address: nodes[0].address.into(), lines });
        self.locations.insert(nodes, id);
        id
    }
}
