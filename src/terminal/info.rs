//! How a profile was made, and its threads and modules.

use super::page::{self, Page};
use super::paths;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PATH, Text};
use crate::analysis::Report;
use crate::analysis::info::{Info, Stacks};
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

    if info
        .threads
        .iter()
        .any(|thread| thread.tid != 0 || !thread.name.is_empty() || !thread.labels.is_empty())
    {
        let mut table = Table::new([
            Column::Number("share".into()),
            Column::Number("pid".into()),
            Column::Number("tid".into()),
            Column::KeepStart("thread".into()),
        ]);
        for thread in &info.threads {
            let [pid, tid] = [thread.pid, thread.tid]
                .map(|id| Text::plain(if id == 0 { String::new() } else { id.to_string() }));
            let labels = thread.labels.iter().map(|label| format!("{}={}", label.key, label.value));
            let name = Vec::from_iter(std::iter::once(thread.name.clone()).chain(labels)).join(" ");
            table.row([page::share(thread.amount.total, event), pid, tid, Text::plain(name.trim_start())]);
        }
        page.blank();
        page.table(table);
    }
    page.omitted(info.omitted_threads, "thread", event, "--limit");

    let mut table = Table::new([
        Column::Number("self".into()),
        Column::KeepEnd("module".into()),
        Column::KeepStart("build ID".into()),
    ]);
    for module in &info.modules {
        let path = Text::new(PATH, paths::short(&module.path, &page.here));
        table.row([
            page::share(module.self_cost, event),
            path,
            Text::new(DIM, module.build_id.as_deref().unwrap_or("none")),
        ]);
    }
    let indent = table.start_of(1) + 2;
    let mut rows = table.lines(page.width).into_iter();
    page.blank();
    rows.next().filter(|_| !info.modules.is_empty()).into_iter().for_each(|titles| page.line(titles));
    let mut advised = Vec::new();
    for (row, module) in rows.zip(&info.modules) {
        page.line(row);
        let problem = module.problem.as_ref().map(|problem| format!(": {problem}")).unwrap_or_default();
        let advice = module.advice.iter().map(|advice| {
            let is_new = !advised.contains(&advice);
            advised.push(advice);
            Text::new(DIM, if is_new { format!("→ {advice}") } else { "→ as above".to_owned() })
        });
        for text in std::iter::once(Text::plain(format!("{}{problem}", module.found))).chain(advice) {
            text.wrapped(page.width.saturating_sub(indent))
                .into_iter()
                .for_each(|line| page.line(Text::plain(" ".repeat(indent)).then(line)));
        }
    }
    page.omitted(info.omitted_modules, "module", event, "--limit");
    page.warnings(&report.warnings);
}

const LABEL_WIDTH: usize = 9;

fn facts(info: &Info) -> Vec<(&'static str, String)> {
    let command = shlex::try_join(info.command.iter().map(String::as_str)).unwrap_or_default();
    let attached = info.pid.map(|pid| format!(" (attached to process {pid})")).unwrap_or_default();
    let [wall, user, system] = [info.wall_seconds, info.user_seconds, info.system_seconds]
        .map(|seconds| units::duration((seconds * 1e9) as u64));
    let mut facts = Vec::from_iter(info.format.clone().map(|format| ("from", format)));
    facts.extend((info.runs > 1).then(|| ("runs", info.runs.to_string())));
    facts.extend((!command.is_empty()).then(|| ("command", command + &attached)));
    match info.format {
        None => facts.push((
            "time",
            format!(
                "{wall} on the wall clock, {user} of user time, {system} of system time ({})",
                if info.sampler == Some("ptrace") { "sampled with ptrace" } else { "not sampled" }
            ),
        )),
        Some(_) => {
            facts.extend((info.wall_seconds > 0.0).then(|| ("time", format!("{wall} on the wall clock"))))
        }
    }
    for event in &info.events {
        let (total, unit) = (&event.total, event.total.unit);
        let rate = match (event.period, unit) {
            (Some(period), Unit::Nanoseconds) => format!(" at {:.0} Hz", 1e9 / period as f64),
            (Some(period), _) => format!(", one in {}", units::grouped(period)),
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
    let copy = if info.stack_size > 0 {
        format!(", from copies of up to {} KB", info.stack_size.div_ceil(1024))
    } else {
        String::new()
    };
    facts.push((
        "stacks",
        format!("{complete} complete ({share}), {truncated} truncated, {broken} broken{copy}"),
    ));
    facts.extend(
        reasons.iter().map(|(reason, samples)| ("", format!("{}: {reason}", units::grouped(*samples)))),
    );
    facts
}
