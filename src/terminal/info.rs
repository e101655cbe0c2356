//! How a profile was made, and its threads and modules.

use super::page::{self, Page};
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, Text};
use crate::analysis::Report;
use crate::analysis::info::{Info, Module, Stacks};
use crate::profile::Unit;
use crate::units;

pub fn info(page: &mut Page, report: &Report<Info>) {
    let (event, info) = (&report.event, &report.body);
    page.heading("Profile", report);
    for (label, value) in facts(info) {
        for (index, line) in
            Text::plain(value).wrapped(page.width.saturating_sub(LABEL_WIDTH)).into_iter().enumerate()
        {
            page.line(
                Text::new(BOLD, format!("{:LABEL_WIDTH$}", if index == 0 { label } else { "" })).then(line),
            );
        }
    }

    if !info.threads.is_empty() {
        let mut table = Table::new([
            Column::Number("share".into()),
            Column::Number("pid".into()),
            Column::Number("tid".into()),
            Column::KeepStart("thread".into()),
        ]);
        for thread in &info.threads {
            let [pid, tid] = [thread.pid, thread.tid].map(|id| Text::plain(id.to_string()));
            table.row([page::share(thread.amount.total, event), pid, tid, Text::plain(&thread.name)]);
        }
        page.blank();
        page.table(table);
    }
    page.omitted(info.omitted_threads, "thread", event, "--limit");

    if !info.modules.is_empty() {
        let mut table = Table::new([
            Column::Number("self".into()),
            Column::KeepEnd("module".into()),
            Column::KeepStart("names from".into()),
            Column::KeepStart("build ID".into()),
        ]);
        for module in &info.modules {
            let path = Text::new(PATH, paths::short(&module.path, &page.here));
            let build_id = Text::new(DIM, module.build_id.as_deref().unwrap_or("none"));
            table.row([
                page::share(module.self_cost, event),
                path,
                Text::plain(names_from(module)),
                build_id,
            ]);
        }
        page.blank();
        page.table(table);
    }
    page.omitted(info.omitted_modules, "module", event, "--limit");
    page.warnings(&report.warnings);
}

const LABEL_WIDTH: usize = 9;

fn facts(info: &Info) -> Vec<(&'static str, String)> {
    let command = shlex::try_join(info.command.iter().map(String::as_str)).unwrap_or_default();
    let attached = info.pid.map(|pid| format!(" (attached to process {pid})")).unwrap_or_default();
    let [wall, user, system] = [info.wall_seconds, info.user_seconds, info.unsampled_system_seconds]
        .map(|seconds| units::duration((seconds * 1e9) as u64));
    let mut facts = vec![
        ("command", command + &attached),
        (
            "time",
            format!("{wall} on the wall clock, {user} of user time, {system} of system time (not sampled)"),
        ),
    ];
    for event in &info.events {
        let (total, unit) = (&event.total, event.total.unit);
        let rate = match (event.period, unit) {
            (Some(period), Unit::Nanoseconds) => format!(" at {:.0} Hz", 1e9 / period as f64),
            (Some(period), Unit::Occurrences) => format!(", one in {}", units::grouped(period)),
            (None, _) => String::new(),
        };
        facts.push((
            "event",
            format!(
                "{}: {} in {}{rate}",
                total.name,
                units::cost(total.total, unit),
                units::count(total.samples, "sample")
            ),
        ));
    }
    facts.push(("lost", units::count(info.lost, "sample")));
    let Stacks { complete, truncated, broken, ref reasons } = info.stacks;
    let share = units::percent(complete, complete + truncated + broken);
    let [complete, truncated, broken] = [complete, truncated, broken].map(units::grouped);
    let copy = info.stack_size.div_ceil(1024);
    facts.push(("stacks", format!("{complete} complete ({share}), {truncated} truncated, {broken} broken, from copies of up to {copy} KB")));
    facts.extend(
        reasons.iter().map(|(reason, samples)| ("", format!("{}: {reason}", units::grouped(*samples)))),
    );
    facts
}

fn names_from(module: &Module) -> String {
    let source = match &module.debug_file {
        Some(file) if *file == module.path => "debug information",
        Some(_) => "a separate debug file",
        None if module.symbol_table => "symbols only",
        None => "exported symbols only",
    };
    module.problem.clone().unwrap_or(source.to_owned())
}
