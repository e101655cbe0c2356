//! Folded stacks, the input of flame graph tools: `main;parse;next 30`.

use super::{DEEPEST_STACK, NO_STACK, no_module};
use crate::analysis::stacks::NamedStacks;
use crate::profile::*;
use anyhow::ensure;
use rustc_hash::FxHashMap;
use std::io::{Result, Write};

/// How flame graph tools mark a frame as inlined.
const INLINED: &str = "_[i]";

pub fn write(stacks: &NamedStacks, out: &mut dyn Write) -> Result<()> {
    for (names, amount) in stacks {
        // The format has no way to quote its separators.
        let names: Vec<String> =
            names.iter().map(|name| name.replace(';', ",").replace(char::is_control, " ")).collect();
        writeln!(out, "{} {amount}", names.join(";"))?;
    }
    Ok(())
}

/// The amount at the end of a line, and the stack before it. Some tools write `30.0`.
fn split_line(line: &str) -> Option<(&str, u64)> {
    let (stack, amount) = line.rsplit_once(char::is_whitespace).unwrap_or(("", line));
    let whole = amount.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    Some((stack.trim_end(), whole.map_or(amount, |(whole, _)| whole).parse().ok()?))
}

/// The lines that are neither blank nor a comment, with their numbers.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim)).filter(|(_, line)| {
        !(line.is_empty() || line.starts_with("# ") || line.starts_with('#') && split_line(line).is_none())
    })
}

/// Whether the text starts as folded stacks do.
pub fn fits(text: &str) -> bool {
    numbered_lines(text).take(3).any(|(_, line)| {
        line.rsplit_once(char::is_whitespace).is_some_and(|(_, amount)| amount.parse::<f64>().is_ok())
    })
}

pub fn read(text: &str) -> anyhow::Result<Profile> {
    let mut built = Builder::default();
    let (module, thread) = (no_module(&mut built), built.thread(Thread::default()));
    let (mut functions, mut notes) = (FxHashMap::default(), Vec::new());
    let mut lines = numbered_lines(text).peekable();
    let mut has_two_amounts = lines.peek().is_some();
    while let Some((number, line)) = lines.next() {
        let Some((stack, amount)) = split_line(line) else {
            let is_cut =
                lines.peek().is_none() && !text.ends_with('\n') && built.profile.recording.samples.len() > 0;
            ensure!(is_cut, "line {number} does not end in a whole number of samples, as in `main;parse 30`");
            notes.push(format!(
                "The folded stacks are cut short in line {number}. These are the samples up to there."
            ));
            break;
        };
        has_two_amounts &= split_line(stack).is_some_and(|(rest, _)| !rest.is_empty());
        let names = stack.split(';').map(str::trim).filter(|name| !name.is_empty());
        let names = Vec::from_iter(names.take(DEEPEST_STACK + 1));
        ensure!(
            names.len() <= DEEPEST_STACK,
            "line {number} is deeper than the limit of {DEEPEST_STACK} frames"
        );
        let caller = add_stack(&mut built, module, &mut functions, &names);
        if let (Caller::Stack(stack), 1..) = (caller, amount) {
            let sample = Sample {
                stack,
                time: 0,
                thread,
                event: EventId(0),
                weight: amount,
                count: amount,
                run: RunId(0),
            };
            built.profile.recording.samples.push(sample);
        }
    }
    notes.extend(has_two_amounts.then(|| "Every line ends in two numbers, as in a difference of two profiles. The first was taken as part of a name.".to_owned()));
    built.profile.recording.about = About {
        events: vec![EventKind { name: "samples".to_owned(), unit: Unit::Occurrences, period: None }].into(),
        runs: vec![Usage::default()].into(),
        format: Some("folded stacks".to_owned()),
        lacks_times: true,
        notes,
        ..About::default()
    };
    Ok(built.profile)
}

/// `names` go from the root down. The first may say that the callers are missing.
fn add_stack<'t>(
    built: &mut Builder,
    module: ModuleId,
    functions: &mut FxHashMap<&'t str, InstantiationId>,
    names: &[&'t str],
) -> Caller {
    let (end, names) = match names {
        [] => (StackEnd::Complete, &[NO_STACK][..]),
        [_] => (StackEnd::Complete, names),
        [first, rest @ ..] => {
            StackEnd::labelled(first).map_or((StackEnd::Complete, names), |end| (end, rest))
        }
    };
    let mut caller = Caller::None(end);
    for chain in names.chunk_by(|_, next| next.ends_with(INLINED)) {
        let steps = Vec::from_iter(chain.iter().map(|name| {
            let name = name.strip_suffix(INLINED).unwrap_or(name);
            let instantiation = functions.entry(name).or_insert_with(|| {
                let function = built
                    .profile
                    .program
                    .functions
                    .push_and_get_key(Function { name: name.to_owned(), declared: SourceLine::default() });
                built.instantiation(Instantiation { function, ..Instantiation::default() })
            });
            (*instantiation, SourceLine::default())
        }));
        let place = built.place(module, steps[0], &steps[1..]);
        let location = built.location(Location { module, address: 0 }, place);
        caller = Caller::Stack(built.stack(location, caller));
    }
    caller
}
