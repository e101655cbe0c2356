//! The command line. Each command has a module that defines its arguments, runs it and presents the result.
//!
//! clap turns the doc comments of the arguments into the text of `--help` and of the man pages.

// The commands.
mod annotate;
mod cargo;
mod compare;
mod completions;
mod diff;
mod export;
mod heap;
mod import;
mod info;
mod lines;
mod loops;
mod man;
mod pgo;
mod record;
mod remarks;
mod top;
mod tree;
mod tune;
mod verify;
mod view;

// Arguments that several commands share.
mod base;
mod cargo_target;
mod fail_below;
mod filters;
mod input;
mod intervals;
mod own_code;
mod presentation;
mod search;
mod values;

// Help, output and the checks that go with it.
mod examples;
mod output;
mod overwriting;
mod summary;

use callsite_profile::logging::LogError;
use clap::{CommandFactory, FromArgMatches, Parser};
use std::process::ExitCode;

/// The exit status for wrong usage, which is the one that clap uses too.
const USAGE_ERROR: i32 = 2;

/// Profile the optimised binary that you ship, and see the cost on the lines that caused it
#[derive(Parser)]
#[command(name = "callsite", version, max_term_width = 110)]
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
    Heap(heap::Args),
    Info(info::Args),
    Diff(diff::Args),
    Compare(Box<compare::Args>),
    Verify(verify::Args),
    Tune(tune::Args),
    Import(import::Args),
    Export(export::Args),
    #[command(subcommand)]
    Pgo(pgo::Command),
    Completions(completions::Args),
    Man(man::Args),
}

/// Runs the command that the process's arguments name, and returns the status to exit with.
pub fn run() -> ExitCode {
    callsite_record::set_own_dispositions().ok_or_log("set the dispositions of signals");
    let matches = examples::add_to_help(Command::command(), "callsite").get_matches();
    let command = Command::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let succeeded = |()| ExitCode::SUCCESS;
    let result = match command {
        Command::Record(args) => args.run(),
        Command::Cargo(args) => args.run(),
        Command::View(args) => args.run().map(succeeded),
        Command::Lines(args) => args.run().map(succeeded),
        Command::Top(args) => args.run().map(succeeded),
        Command::Tree(args) => args.run().map(succeeded),
        Command::Annotate(args) => args.run().map(succeeded),
        Command::Loops(args) => args.run().map(succeeded),
        Command::Remarks(args) => args.run().map(succeeded),
        Command::Heap(args) => args.run().map(succeeded),
        Command::Info(args) => args.run().map(succeeded),
        Command::Diff(args) => args.run().map(succeeded),
        Command::Compare(args) => args.run().map(succeeded),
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

/// Prints an error and exits. This is for wrong usage that clap cannot detect by itself.
fn misuse(message: &str) -> ! {
    output::error(&anyhow::anyhow!("{message}"));
    std::process::exit(USAGE_ERROR)
}

#[test]
fn the_arguments_are_consistent() {
    Command::command().debug_assert();
}

#[test]
fn fail_below_keeps_each_commands_default_and_condition() {
    let parse = |line: &str| Command::command().try_get_matches_from(line.split(' '));
    let min_percent = |line| {
        let matches = parse(line).unwrap();
        let innermost = std::iter::successors(Some(&matches), |outer| Some(outer.subcommand()?.1)).last();
        innermost.unwrap().get_one::<f64>(fail_below::ID).copied()
    };
    assert_eq!(min_percent("callsite verify app"), Some(95.0));
    assert_eq!(min_percent("callsite cargo"), Some(95.0));
    assert_eq!(min_percent("callsite cargo --verify --fail-below 80%"), Some(80.0));
    assert_eq!(min_percent("callsite pgo audit app.profdata"), None);
    assert!(parse("callsite cargo --fail-below 80").is_err());
}
