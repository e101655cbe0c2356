//! The examples of every command. `--help` and the man pages both show them.

use clap::builder::StyledStr;
use std::fmt::Write;

pub struct Example {
    /// A line to type into a shell.
    pub command_line: &'static str,
    /// A sentence that says what the line does.
    pub description: &'static str,
}

const fn example(command_line: &'static str, description: &'static str) -> Example {
    Example { command_line, description }
}

/// Each command under its full name, with its examples.
const EXAMPLES: &[(&str, &[Example])] = &[
    (
        "callsite",
        &[
            example("callsite record -- ./app input.txt", "Record a program, and show its hottest lines."),
            example("callsite cargo -- input.txt", "Build and record the Rust project in this folder."),
            example("callsite view", "Explore the recorded profile in the browser."),
        ],
    ),
    (
        "callsite record",
        &[
            example("callsite record -- ./app input.txt", "Run the program, and sample it until it exits."),
            example("callsite record --pid 1234 --duration 10", "Sample a running process for ten seconds."),
            example(
                "callsite record --wall -- ./server",
                "Record the time that threads spend waiting, as well as their CPU time.",
            ),
            example(
                "callsite record --repeat 5 -o before.callsite -- ./app",
                "Record five runs into one profile, as a baseline for `callsite diff`.",
            ),
            example(
                "callsite record --branches -- ./app",
                "Also record which way each branch goes, for PGO.",
            ),
            example("callsite record --heap -- ./app", "Also record which lines allocate and hold memory."),
            example(
                "callsite record --every 60 -o profiles --pid 1234",
                "Leave the recording on, with one profile for each minute.",
            ),
        ],
    ),
    (
        "callsite cargo",
        &[
            example(
                "callsite cargo --bin server -- --port 8080",
                "Build and record the binary `server`, and pass it two arguments.",
            ),
            example("callsite cargo --bench parse", "Build and record a benchmark."),
            example(
                "callsite cargo --verify",
                "Record the program, and check that the ordinary release build has the same code.",
            ),
        ],
    ),
    (
        "callsite view",
        &[
            example("callsite view", "Open profile.callsite in the browser."),
            example(
                "callsite view -i perf.data --no-open",
                "Serve a recording of perf, and only print its address.",
            ),
            example(
                "callsite view --base before.callsite -i after.callsite",
                "Show what changed between two profiles.",
            ),
        ],
    ),
    (
        "callsite lines",
        &[
            example(
                "callsite lines --thread worker --limit 5",
                "Show the five hottest lines in the threads named `worker`.",
            ),
            example(
                "callsite lines --library src/generated",
                "Charge generated code to the lines that call it.",
            ),
        ],
    ),
    (
        "callsite top",
        &[
            example("callsite top", "List the functions with the highest self cost."),
            example(
                "callsite top --by symbol --sort total",
                "List the symbols by their cost with all that they call.",
            ),
        ],
    ),
    (
        "callsite tree",
        &[
            example(
                "callsite tree --own-only --focus parse",
                "Show your own functions in the stacks that pass through `parse`.",
            ),
            example("callsite tree --callers", "Start from the sampled functions, and show who calls them."),
        ],
    ),
    (
        "callsite annotate",
        &[
            example(
                "callsite annotate mix",
                "Show the source of the function `mix`, with the cost of each line.",
            ),
            example(
                "callsite annotate mix --scope encode --asm",
                "Show the instructions of the copies of `mix` that run under `encode`.",
            ),
            example("callsite annotate mix --line 23", "Show what line 23 inlines and calls."),
        ],
    ),
    (
        "callsite loops",
        &[
            example("callsite loops", "List the hottest loops of the whole program."),
            example("callsite loops simulate", "List the loops of the function `simulate`."),
        ],
    ),
    (
        "callsite remarks",
        &[
            example(
                "callsite cargo --remarks && callsite remarks",
                "Record a Rust project with the compiler's remarks, and then show them.",
            ),
            example("callsite remarks simulate", "Show only the remarks on the function `simulate`."),
        ],
    ),
    (
        "callsite heap",
        &[
            example("callsite heap", "Show the totals, and the lines that allocate and hold the most."),
            example("callsite heap --time 2..3", "Show what was allocated and held in the third second."),
        ],
    ),
    (
        "callsite info",
        &[
            example("callsite info", "Describe profile.callsite, and say what would improve it."),
            example("callsite info -i profile.callsite.old", "Describe the recording before the last one."),
        ],
    ),
    (
        "callsite diff",
        &[
            example("callsite diff before.callsite after.callsite", "List the functions whose cost changed."),
            example(
                "callsite diff before.callsite after.callsite --annotate mix",
                "Compare the function `mix` line by line.",
            ),
            example(
                "callsite diff main.callsite branch.callsite --fail-above 5",
                "Exit with status 1 if the program became more than 5% slower.",
            ),
        ],
    ),
    (
        "callsite compare",
        &[
            example(
                "callsite compare 'old/app input.txt' 'new/app input.txt'",
                "Say which is faster, and in which functions.",
            ),
            example(
                "callsite compare --rev main -- input.txt",
                "Compare the Cargo project here with its branch main.",
            ),
            example(
                "callsite compare --rev main --fail-above 5",
                "Exit with status 1 if it became more than 5% slower.",
            ),
        ],
    ),
    (
        "callsite verify",
        &[
            example(
                "callsite verify target/release/app",
                "Check that this binary has the code that profile.callsite sampled.",
            ),
            example(
                "callsite verify dist/app --fail-below 99",
                "Exit with status 1 unless 99% of the cost ran in the shipped code.",
            ),
        ],
    ),
    (
        "callsite tune",
        &[
            example(
                "callsite tune --lto off,thin,fat --pgo -- input.txt",
                "Time each kind of LTO on this input, and try PGO too.",
            ),
            example(
                "callsite tune --opt-level 2,3 --explain",
                "Time two optimisation levels, and show where the faster one gains.",
            ),
        ],
    ),
    (
        "callsite import",
        &[
            example(
                "callsite import perf.data --debug-dir symbols",
                "Convert a recording of perf, with debug files from the folder `symbols`.",
            ),
            example(
                "callsite import a.pprof b.pprof -o all.callsite",
                "Combine two pprof files into one profile with two runs.",
            ),
        ],
    ),
    (
        "callsite export",
        &[
            example("callsite export --format svg -o flame.svg", "Draw a flame graph."),
            example(
                "callsite export --format folded -o stacks.txt",
                "Write folded stacks for other flame graph tools.",
            ),
            example(
                "callsite export --format html --no-source -o profile.html",
                "Write an interactive page that you can share without revealing source code.",
            ),
        ],
    ),
    (
        "callsite pgo",
        &[
            example(
                "callsite pgo train --run '{bin} input.txt' -o app.profdata",
                "Train the Rust project in this folder on one input.",
            ),
            example("callsite pgo build app.profdata", "Build the project with the result of that training."),
            example(
                "callsite pgo merge cpu.pprof -o default.pgo",
                "Prepare the profile of a Go program for its compiler.",
            ),
        ],
    ),
    (
        "callsite pgo merge",
        &[
            example(
                "callsite pgo merge cpu.pprof http://localhost:6060 -o default.pgo",
                "Merge a file with a new profile from a running service.",
            ),
            example(
                "callsite pgo merge cpu.pprof --no-inline wide",
                "Write a default.pgo that does not make the compiler inline `wide`.",
            ),
        ],
    ),
    (
        "callsite pgo fetch",
        &[
            example(
                "callsite pgo fetch datadog 'service:shop env:prod' -o default.pgo",
                "Merge the busiest recent profiles of a service from Datadog.",
            ),
            example(
                r#"callsite pgo fetch pyroscope '{service_name="shop"}' -o default.pgo"#,
                "Fetch the last day of a service from the server at PROFILECLI_URL.",
            ),
        ],
    ),
    (
        "callsite pgo train",
        &[
            example(
                "callsite pgo train --run '{bin} a.txt' --run '{bin} b.txt' -o app.profdata",
                "Train the Rust project in this folder on two inputs.",
            ),
            example(
                "callsite pgo train --build 'make -B CC=clang' --run ./app -o app.profdata",
                "Train a C or C++ program that make builds with clang.",
            ),
        ],
    ),
    (
        "callsite pgo build",
        &[
            example(
                "callsite pgo build app.profdata",
                "Build the Rust project in this folder with this training.",
            ),
            example(
                "callsite pgo build app.profdata --build 'make -B CC=clang'",
                "Build a C or C++ program with this training.",
            ),
            example(
                "callsite pgo build profile.callsite --build 'make -B CC=clang'",
                "Build it with the result of `callsite record --branches`.",
            ),
        ],
    ),
    (
        "callsite pgo bolt",
        &[example(
            "callsite pgo bolt ./app -o app.bolt",
            "Rewrite ./app by the branch records in profile.callsite.",
        )],
    ),
    (
        "callsite pgo stats",
        &[
            example(
                "callsite pgo stats app.profdata",
                "Show how many functions the training ran, and which were hottest.",
            ),
            example("callsite pgo stats default.pgo", "Show which calls Go's compiler will treat as hot."),
        ],
    ),
    (
        "callsite pgo audit",
        &[example(
            "callsite pgo audit app.profdata -i production.callsite --fail-below 90",
            "Exit with status 1 if the training covers less than 90% of the real cost.",
        )],
    ),
    (
        "callsite completions",
        &[example(
            "callsite completions bash > callsite.bash",
            "Write a script that you can load into bash with `source`.",
        )],
    ),
    (
        "callsite man",
        &[
            example(
                "callsite man ~/.local/share/man/man1",
                "Install the man pages of all commands for your user.",
            ),
            example("callsite man | man -l -", "Read the main page without installing it."),
        ],
    ),
];

/// Returns the examples of the command with this full name, such as `callsite pgo train`.
pub fn of(full_name: &str) -> &'static [Example] {
    EXAMPLES.iter().find(|(name, _)| *name == full_name).map_or(&[], |(_, examples)| examples)
}

/// Ends the help of `command`, and of every command under it, with an "Examples" section.
pub fn add_to_help(command: clap::Command, full_name: &str) -> clap::Command {
    let styles = command.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut section = StyledStr::new();
    // Writing to memory cannot fail.
    let _ = write!(section, "{header}Examples:{header:#}");
    for Example { command_line, description } in of(full_name) {
        let _ = write!(section, "\n  {literal}{command_line}{literal:#}\n      {description}");
    }
    command.after_help(section).mut_subcommands(|subcommand| {
        let full_name = format!("{full_name} {}", subcommand.get_name());
        add_to_help(subcommand, &full_name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::Command;
    use clap::{CommandFactory, Parser};

    /// Lists every command with its full name.
    fn commands() -> Vec<(String, clap::Command)> {
        let mut all = Vec::new();
        let mut pending = vec![("callsite".to_owned(), Command::command())];
        while let Some((name, command)) = pending.pop() {
            for subcommand in command.get_subcommands() {
                pending.push((format!("{name} {}", subcommand.get_name()), subcommand.clone()));
            }
            all.push((name, command));
        }
        all
    }

    #[test]
    fn every_command_has_examples_of_itself() {
        assert_eq!(commands().len(), EXAMPLES.len());
        for (name, command) in commands() {
            assert!(!of(&name).is_empty(), "{name} has no example");
            assert!(of(&name).iter().all(|example| example.command_line.contains(&name)), "{name}");
            assert!(
                command.get_after_help().is_none(),
                "the examples would replace the after_help of {name}"
            );
        }
    }

    #[test]
    fn every_example_parses_and_is_described_by_a_sentence() {
        for Example { command_line, description } in EXAMPLES.iter().flat_map(|(_, examples)| *examples) {
            assert!(
                description.starts_with(char::is_uppercase) && description.ends_with('.'),
                "{description}"
            );
            for invocation in shlex::split(command_line).unwrap().split(|word| word == "&&") {
                let words = invocation.iter().take_while(|word| *word != ">" && *word != "|");
                if let Err(error) = Command::try_parse_from(words) {
                    panic!("{command_line}: {error}");
                }
            }
        }
    }

    #[test]
    fn every_argument_has_help() {
        for (name, command) in commands() {
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{name}: {}", argument.get_id());
            }
        }
    }
}
