//! Writing `default.pgo`. Its bytes follow from the calls alone, and not from the order of the inputs.

use super::read::CPU;
use super::{Calls, Frame, Weight};
use anyhow::{Context, Result};
use callsite_formats::pprof::{SAMPLES, messages as pb};
use std::collections::BTreeMap;

/// The number of a key, from 0 in order of first use, and whether it is new.
fn number<Key: Ord>(numbers: &mut BTreeMap<Key, u64>, key: Key) -> (u64, bool) {
    let next = numbers.len() as u64;
    let number = *numbers.entry(key).or_insert(next);
    (number, number == next)
}

impl Calls {
    pub fn to_pprof(&self) -> Result<pb::Profile> {
        let signed = |number: u64| i64::try_from(number).ok().context("the total of the profiles overflows");
        // Readers add these up as signed numbers.
        signed(self.total().nanoseconds)?;
        signed(self.edges().total)?;
        let mut file = pb::Profile::default();
        let (mut strings, mut functions, mut locations) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let mut text = |text| {
            let (index, is_new) = number::<&str>(&mut strings, text);
            file.strings.extend(is_new.then(|| text.into()));
            index as i64
        };
        text("");
        let types = [SAMPLES, CPU].map(|(name, unit)| pb::ValueType { name: text(name), unit: text(unit) });
        file.sample_types = types.into();
        file.period_type = Some(types[1]);
        file.period = signed(self.period)?;

        for (frames, weight) in &self.rows {
            let mut ids = Vec::new();
            for chain in frames.chunk_by(|a, b| a.is_outer == b.is_outer).rev() {
                let (index, is_new) =
                    number(&mut locations, Vec::from_iter(chain.iter().map(|frame| &frame.node)));
                ids.push(index + 1);
                if !is_new {
                    continue;
                }
                let mut lines = Vec::new();
                for Frame { node, .. } in chain.iter().rev() {
                    let (name, start_line) = (text(&node.name), node.start_line);
                    let (index, is_new) = number(&mut functions, (name, start_line));
                    let function = pb::Function { id: index + 1, name, start_line, ..Default::default() };
                    file.functions.extend(is_new.then_some(function));
                    lines.push(pb::Line { function: index + 1, line: node.line });
                }
                let address = chain[0].node.address.into();
                file.locations.push(pb::Location { id: index + 1, mapping: 0, address, lines });
            }
            for part in
                [weight.timed(), Weight::new(weight.repeats, 0)].into_iter().filter(|part| part.samples > 0)
            {
                let values = vec![signed(part.samples)?, signed(part.nanoseconds)?];
                file.samples.push(pb::Sample { locations: ids.clone(), values, labels: Vec::new() });
            }
        }
        Ok(file)
    }
}
