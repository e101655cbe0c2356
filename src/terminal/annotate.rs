//! Draws the report of `callsite annotate`: a function's source or assembly, and then its call sites or a
//! line's callees.

use super::page;
use super::page::Page;
use super::table::{Column, Table};
use super::text::{BOLD, DIM, PLAIN, Text};
use super::{assembly, source};
use callsite_analysis::reports::annotate::{Annotation, Line};
use callsite_analysis::{EventTotal, Report};
use callsite_profile::text::units;

const INSTANCES_SHOWN: usize = 6;

pub struct AnnotateOptions<'a> {
    /// Whether to hide stretches of cold lines and instructions.
    pub fold: bool,
    /// Whether the report covers a single line, as it does with `--line`.
    pub one_line: bool,
    /// The flags that a suggested command needs in order to see the same samples.
    pub flags: &'a [String],
}

pub fn annotate(page: &mut Page, report: &Report<Annotation>, options: &AnnotateOptions) {
    let body = &report.body;
    let under =
        if body.scopes.is_empty() { String::new() } else { format!(" under {}", body.scopes.join(" and ")) };
    page.heading(&format!("{}{under}", body.function.name), report);
    let in_scope = |total: u64| (!body.scopes.is_empty()).then_some(total);
    let mut events = vec![page.shares_of(&report.event, in_scope(body.function.costs.reported.total))];
    let others = body.other_events.iter().zip(&body.function.costs.other_costs);
    events.extend(others.map(|(event, costs)| EventTotal {
        total: in_scope(costs.total).unwrap_or(event.total),
        ..event.clone()
    }));

    page.choose_base_dir(body.lines.iter().filter_map(|line| line.at.file.as_deref()));
    if body.instructions.is_none() || options.one_line {
        source::listing(page, body, &events, options.fold, options.one_line);
    }
    if let Some(instructions) = &body.instructions {
        assembly::listing(page, body, instructions, &events, options.fold);
        page.omitted(body.omitted_instructions, "instruction", &events[0], "A higher --limit");
        page.blank();
    }
    match body.lines.first() {
        Some(line) if options.one_line => callees(page, line, &events[0], options.flags),
        _ => instances(page, body, &events[0]),
    }
    if !body.propagate {
        page.note("The cost of inlined code is left out. Without --no-propagate it shows on the lines that call it.");
    }
    if body.instructions.is_none() {
        page.omitted(body.omitted, "line", &events[0], "A higher --limit");
    }
    page.note_base_dir();
    page.missing_source(&body.missing_source);
    page.warnings(&report.warnings);
}

/// Lists what a line inlines or calls, each with the command that annotates it.
fn callees(page: &mut Page, line: &Line, event: &EventTotal, flags: &[String]) {
    if line.callees.is_empty() {
        return page.note("Nothing that this line inlines or calls has samples.");
    }
    page.line(Text::new(BOLD, "Inlined or called at this line"));
    for callee in &line.callees {
        let share = page::share(callee.total, event);
        let row = Text::spaces(page::SHARE_WIDTH.saturating_sub(share.width()))
            .then(share)
            .and(PLAIN, format!("  {}", callee.name));
        page.line(row.and(DIM, if callee.inlined { " [inlined]" } else { "" }));
        let words = ["callsite", "annotate"]
            .into_iter()
            .chain(callee.step_in.iter().chain(flags).map(String::as_str));
        if !callee.step_in.is_empty()
            && let Ok(command) = shlex::try_join(words)
        {
            page.uncut(Text::new(DIM, format!("        {command}")));
        }
    }
    page.blank();
}

/// Lists the hottest call sites of the function, if it has more than one.
fn instances(page: &mut Page, annotation: &Annotation, event: &EventTotal) {
    if annotation.instances.len() < 2 {
        return;
    }
    let mut table = Table::new([
        Column::Number("total".into()),
        Column::KeepEnd("instance at".into()),
        Column::KeepEnd("in".into()),
    ]);
    for instance in annotation.instances.iter().take(INSTANCES_SHOWN) {
        let caller = Text::plain(&instance.caller).and(DIM, if instance.inlined { " [inlined]" } else { "" });
        table.row([page::share(instance.total, event), page.position(&instance.at), caller]);
    }
    page.table(table);
    page.blank();
    let all = units::count(annotation.instances.len() as u64, "call site");
    page.note(format!(
        "The costs are summed over {all}. --scope CALLER or --scope FILE:LINE narrows them to one."
    ));
}
