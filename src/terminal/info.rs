//! Draws the report of `callsite info`: how a profile was recorded, and its threads and modules.

use super::page::Page;
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, Text};
use super::{branches, page};
use callsite_analysis::reports::info::{Event, Info, Module, Recovered, Stacks, Thread};
use callsite_analysis::{EventTotal, Report};
use callsite_profile::Unit;
use callsite_profile::text::units;
use rustc_hash::FxHashSet;

const LABEL_WIDTH: usize = 9;

pub fn info(page: &mut Page, report: &Report<Info>) {
    let (event, info) = (&report.event, &report.body);
    page.heading("Profile", report);
    for (label, value) in properties(report) {
        let lines = Text::plain(value).wrapped(page.width.saturating_sub(LABEL_WIDTH));
        for (index, line) in lines.into_iter().enumerate() {
            let label = if index == 0 { label } else { "" };
            page.line(Text::new(BOLD, format!("{label:LABEL_WIDTH$}")).then(line));
        }
    }
    threads(page, &info.threads, event);
    page.omitted(info.omitted_threads, "thread", event, "--limit");
    modules(page, &info.modules, event);
    page.omitted(info.omitted_modules, "module", event, "--limit");
    page.warnings(&report.warnings);
}

fn threads(page: &mut Page, threads: &[Thread], event: &EventTotal) {
    // Some formats, such as folded stacks, say nothing about threads.
    if threads.iter().all(|thread| thread.tid == 0 && thread.name.is_empty() && thread.labels.is_empty()) {
        return;
    }
    let mut table = Table::new([
        Column::Number("share".into()),
        Column::Number("pid".into()),
        Column::Number("tid".into()),
        Column::KeepStart("thread".into()),
    ]);
    for thread in threads {
        let [pid, tid] = [thread.pid, thread.tid]
            .map(|id| Text::plain(if id == 0 { String::new() } else { id.to_string() }));
        let labels = thread.labels.iter().map(|label| format!("{}={}", label.key, label.value));
        let name = Vec::from_iter(std::iter::once(thread.name.clone()).chain(labels)).join(" ");
        table.row([page::share(thread.amount.total, event), pid, tid, Text::plain(name.trim_start())]);
    }
    page.blank();
    page.table(table);
}

fn modules(page: &mut Page, modules: &[Module], event: &EventTotal) {
    let mut table = Table::new([
        Column::Number("self".into()),
        Column::KeepEnd("module".into()),
        Column::KeepStart("build ID".into()),
    ]);
    for module in modules {
        table.row([
            page::share(module.self_cost, event),
            Text::new(PATH, paths::short(&module.path, &page.base_dir)),
            Text::new(DIM, module.build_id.as_deref().unwrap_or("none")),
        ]);
    }
    let indent = table.start_of(1) + 2;
    let mut advice_shown = FxHashSet::default();
    page.blank();
    page.table_with_details(table, modules, |page, module| {
        let problem = module.problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
        page.indented(indent, Text::plain(format!("{}{problem}", module.found)));
        if let Some(advice) = module.advice.as_deref() {
            let advice = if advice_shown.insert(advice) { advice } else { "as above" };
            page.indented(indent, Text::new(DIM, format!("→ {advice}")));
        }
    });
}

/// Returns the labelled lines at the top of the report. An empty label continues the line before it.
fn properties(report: &Report<Info>) -> Vec<(&'static str, String)> {
    let info = &report.body;
    let mut properties = Vec::new();
    if let Some(format) = &info.format {
        properties.push(("from", format.clone()));
    }
    if info.runs > 1 {
        properties.push(("runs", info.runs.to_string()));
    }
    let command = shlex::try_join(info.command.iter().map(String::as_str)).unwrap_or_default();
    if !command.is_empty() {
        let attached = info.pid.map(|pid| format!(" (attached to process {pid})")).unwrap_or_default();
        properties.push(("command", command + &attached));
    }
    if let Some(times) = describe_times(info) {
        properties.push(("time", times));
    }
    for event in &info.events {
        properties.push(("event", describe_event(event)));
    }
    if info.events.iter().any(|event| event.total.has_sample_counts) {
        properties.push(("lost", units::count(info.lost, "sample")));
    }
    properties.extend(info.branches.as_ref().map(|summary| ("branches", branches::summary(summary))));
    if let Some(heap) = &info.heap {
        let rate = match heap.interval {
            None => "sampled at an interval that grew with the number of allocations".to_owned(),
            Some(1) => "every allocation recorded".to_owned(),
            Some(bytes) => format!("sampled about once in {}", units::cost(bytes, Unit::Bytes)),
        };
        properties.push(("heap", rate));
    }
    properties.push(("stacks", describe_stacks(info, report.selected.samples)));
    let Recovered { instructions, frame_pointers, joined, traced } = info.stacks.recovered;
    let recoveries = [
        ("completed by reading the instructions", instructions),
        ("completed by following frame pointers", frame_pointers),
        ("completed by joining another stack with the same frame", joined),
        ("completed by stopping the thread with ptrace", traced),
    ];
    let reasons =
        info.stacks.reasons.iter().map(|(reason, samples)| (format!("incomplete ({reason})"), *samples));
    let recoveries = recoveries.map(|(way, samples)| (way.to_owned(), samples));
    for (reason, samples) in recoveries.into_iter().filter(|(_, samples)| *samples > 0).chain(reasons) {
        properties.push(("", format!("{}: {reason}", units::grouped(samples))));
    }
    properties
}

fn describe_times(info: &Info) -> Option<String> {
    let [wall, user, system] = [info.wall_seconds, info.user_seconds, info.system_seconds]
        .map(|seconds| units::duration((seconds * 1e9) as u64));
    // Another tool's file has the wall-clock time at most.
    if info.format.is_some() {
        return (info.wall_seconds > 0.0).then(|| format!("{wall} on the wall clock"));
    }
    let sampled = match (info.sampler, info.includes_system_time) {
        (Some("ptrace"), _) => "sampled with ptrace",
        _ if info.traced_system_seconds > 0.0 => &format!(
            "{} of it sampled with ptrace",
            units::duration((info.traced_system_seconds * 1e9) as u64)
        ),
        (_, true) if info.unsampled_system_seconds == 0.0 => "sampled",
        _ => "not sampled",
    };
    Some(format!("{wall} on the wall clock, {user} of user time, {system} of system time ({sampled})"))
}

fn describe_event(Event { total, period }: &Event) -> String {
    let rate = match (*period, total.unit) {
        (Some(period), Unit::Nanoseconds) => format!(" at {:.0} Hz", 1e9 / period as f64),
        (Some(period), _) => format!(", one in {}", units::grouped(period)),
        (None, _) => String::new(),
    };
    let samples = if total.has_sample_counts {
        format!(" in {}", units::count(total.samples, "sample"))
    } else {
        String::new()
    };
    format!("{}: {}{samples}{rate}", total.name, units::cost(total.total, total.unit))
}

fn describe_stacks(info: &Info, selected_samples: u64) -> String {
    let Stacks { complete, truncated, broken, .. } = info.stacks;
    let share = units::percent(complete, selected_samples);
    let [complete, truncated, broken] = [complete, truncated, broken].map(units::grouped);
    let copies = if info.stack_size > 0 {
        format!(", from copies of up to {} KB", info.stack_size.div_ceil(1024))
    } else {
        String::new()
    };
    format!("{complete} complete ({share}), {truncated} truncated, {broken} broken{copies}")
}
