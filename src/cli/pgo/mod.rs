//! The `callsite pgo` commands, with a module for each.

mod audit;
mod bolt;
mod build;
mod builder;
mod fetch;
mod go_output;
mod merge;
mod stats;
mod train;

/// Make and check profiles for profile-guided optimisation (PGO) with Go, rustc, clang, gcc and BOLT
#[derive(clap::Subcommand)]
pub enum Command {
    Merge(merge::Args),
    Fetch(fetch::Args),
    Train(train::Args),
    Build(build::Args),
    Bolt(bolt::Args),
    Stats(stats::Args),
    Audit(audit::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Merge(args) => args.run(),
            Self::Fetch(args) => args.run(),
            Self::Train(args) => args.run(),
            Self::Build(args) => args.run(),
            Self::Bolt(args) => args.run(),
            Self::Stats(args) => args.run(),
            Self::Audit(args) => args.run(),
        }
    }
}
