//! Arguments and exit statuses, with a file for each command.

mod annotate;
mod cargo;
mod cargo_target;
mod diff;
mod export;
mod fail_below;
mod import;
mod info;
mod input;
mod lines;
mod loops;
mod manual;
mod output;
mod overwriting;
mod pgo;
mod presentation;
mod record;
mod remarks;
mod search;
mod summary;
mod top;
mod tree;
mod tune;
mod values;
mod verify;
mod view;

use clap::Parser;
use std::process::ExitCode;

/// Profile the optimised binary that you ship, and see the cost on the lines that caused it
#[derive(Parser)]
#[command(name = "callsite", version, max_term_width = 110)]
#[command(
    after_help = "Start with `callsite record -- ./program`, or with `callsite cargo` in a Rust project."
)]
enum Command {
    Record(record::Args),
    Cargo(cargo::Args),
    View(view::Args),
    Lines(lines::Args),
    Top(top::Args),
    Tree(tree::Args),
    Annotate(annotate::Args),
    Loops(loops::Args),
    Remarks(remarks::Args),
    Info(info::Args),
    Diff(diff::Args),
    Verify(verify::Args),
    Tune(tune::Args),
    Import(import::Args),
    Export(export::Args),
    #[command(subcommand)]
    Pgo(pgo::Command),
    Completions(manual::Completions),
    Man(manual::Man),
}

pub fn run() -> ExitCode {
    // Setting a disposition fails only for a signal that does not exist.
    let _ = callsite_record::set_own_dispositions();
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match Command::parse() {
        Command::Record(args) => args.run(),
        Command::Cargo(args) => args.run(),
        Command::View(args) => args.run().map(succeeded),
        Command::Lines(args) => args.run().map(succeeded),
        Command::Top(args) => args.run().map(succeeded),
        Command::Tree(args) => args.run().map(succeeded),
        Command::Annotate(args) => args.run().map(succeeded),
        Command::Loops(args) => args.run().map(succeeded),
        Command::Remarks(args) => args.run().map(succeeded),
        Command::Info(args) => args.run().map(succeeded),
        Command::Diff(args) => args.run().map(succeeded),
        Command::Verify(args) => args.run().map(succeeded),
        Command::Tune(args) => args.run().map(succeeded),
        Command::Import(args) => args.run().map(succeeded),
        Command::Export(args) => args.run().map(succeeded),
        Command::Pgo(command) => command.run().map(succeeded),
        Command::Completions(args) => args.run().map(succeeded),
        Command::Man(args) => args.run().map(succeeded),
    };
    result.unwrap_or_else(|error| {
        output::error(&error);
        ExitCode::FAILURE
    })
}

/// Ends the program, for wrong usage that the parser cannot see.
fn misuse(message: &str) -> ! {
    output::error(&anyhow::anyhow!("{message}"));
    std::process::exit(2)
}

#[test]
fn the_arguments_are_consistent() {
    <Command as clap::CommandFactory>::command().debug_assert();
}

#[test]
fn every_command_has_an_example_that_parses() {
    let root = <Command as clap::CommandFactory>::command();
    let mut waiting = Vec::from_iter(root.get_subcommands());
    while let Some(command) = waiting.pop() {
        waiting.extend(command.get_subcommands());
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let (_, example) =
            help.split_once("Example: ").unwrap_or_else(|| panic!("{} has no example", command.get_name()));
        for example in example.lines().next().unwrap().split(" && ") {
            let words = shlex::split(example.split(" > ").next().unwrap()).unwrap();
            assert!(Command::try_parse_from(&words).is_ok(), "{example}");
        }
    }
}

#[test]
fn fail_below_keeps_each_commands_default_and_condition() {
    let parse =
        |line: &str| <Command as clap::CommandFactory>::command().try_get_matches_from(line.split(' '));
    let least = |line| {
        let matches = parse(line).unwrap();
        let innermost = std::iter::successors(Some(&matches), |outer| Some(outer.subcommand()?.1)).last();
        innermost.unwrap().get_one::<f64>(fail_below::ID).copied()
    };
    assert_eq!(least("callsite verify app"), Some(95.0));
    assert_eq!(least("callsite cargo"), Some(95.0));
    assert_eq!(least("callsite cargo --verify --fail-below 80%"), Some(80.0));
    assert_eq!(least("callsite pgo audit app.profdata"), None);
    assert!(parse("callsite cargo --fail-below 80").is_err());
}
