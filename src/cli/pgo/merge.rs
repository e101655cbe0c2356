//! `callsite pgo merge`.

use super::go_output::GoOutput;
use crate::cli::output;
use crate::cli::search::Search;
use anyhow::{Result, bail, ensure};
use callsite_optimize::pgo::fetch::{Address, at_once, service};
use std::path::{Path, PathBuf};

/// Merge profiles of a Go program into one for its compiler
#[derive(clap::Args)]
#[command(after_help = "Example: callsite pgo merge cpu.pprof http://localhost:6060 -o default.pgo")]
pub struct Args {
    /// pprof files, callsite's own profiles, and the addresses of running services
    #[arg(required = true, value_name = "FILE|URL")]
    inputs: Vec<PathBuf>,
    /// The profile to write. Go uses default.pgo in the folder of the main package
    #[arg(short, long, value_name = "FILE", default_value = "default.pgo")]
    output: PathBuf,
    /// How long to profile each service [default: what its address says, or 30]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    go: GoOutput,
}

impl Args {
    pub fn run(self) -> Result<()> {
        output::check(&self.output)?;
        let is_for_the_compiler = self.output.extension().is_some_and(|end| end == "pgo");
        ensure!(
            is_for_the_compiler || !output::replaces(&self.output, &self.inputs),
            "{} is an input, and the merged file keeps only what the compiler reads. Name it default.pgo",
            self.output.display()
        );
        let options = self.search.options(true)?;
        // The files come first, so that a fault in one shows before the wait.
        let (mut inputs, mut addresses) = (Vec::new(), Vec::new());
        for input in &self.inputs {
            match input.to_str().filter(|text| Address::is_one(text)) {
                Some(url) => addresses.push(Address::parse(url)?),
                // The message leaves the input out, since an address may hold a password.
                None if !input.exists() && starts_with_host_and_port(input) => {
                    bail!("there is no such file. An address starts with http:// or https://")
                }
                None => {
                    inputs.push((input.display().to_string(), crate::load::load_go_calls(input, &options)?))
                }
            }
        }
        let fetched =
            at_once(&addresses, |address| service::fetch(address.clone(), self.seconds, output::note));
        for (address, calls) in addresses.iter().zip(fetched) {
            inputs.push((address.to_string(), calls?));
        }
        self.go.write(inputs, &self.output)
    }
}

fn starts_with_host_and_port(input: &Path) -> bool {
    let host_and_port = input.to_str().and_then(|text| text.split('/').next()?.rsplit_once(':'));
    host_and_port.is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}
