//! The `callsite pgo merge` command, which makes one profile for Go's compiler from files and running services.

use super::go_output::GoOutput;
use crate::cli::output;
use crate::cli::search::Search;
use anyhow::{Result, bail, ensure};
use callsite_optimize::http::Address;
use callsite_optimize::pgo::fetch::{map_concurrently, service};
use std::path::{Path, PathBuf};

/// Merge profiles of a Go program into one for its compiler
#[derive(clap::Args)]
pub struct Args {
    /// The profiles to merge: pprof files, callsite profiles, and the addresses of running services
    #[arg(required = true, value_name = "FILE|URL")]
    inputs: Vec<PathBuf>,
    /// The profile to write. Go uses default.pgo in the folder of the main package
    #[arg(short, long, value_name = "FILE", default_value = "default.pgo")]
    output: PathBuf,
    /// How many seconds to profile each service for [default: the `seconds=` in its address, or 30]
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
        let is_pgo_file = self.output.extension().is_some_and(|extension| extension == "pgo");
        ensure!(
            is_pgo_file || !output::replaces(&self.output, &self.inputs),
            "{} is an input, and the merged file keeps only what the compiler reads. Write to another file, such as default.pgo, with -o",
            self.output.display()
        );
        let options = self.search.options(true)?;
        // The files are loaded first, so that a problem with one shows before the wait for the services.
        let (mut inputs, mut addresses) = (Vec::new(), Vec::new());
        for input in &self.inputs {
            match input.to_str().filter(|text| Address::is_url(text)) {
                Some(url) => addresses.push(Address::parse(url)?),
                // The message does not quote the input, because an address may hold a password.
                None if !input.exists() && starts_with_host_and_port(input) => {
                    bail!("there is no such file. An address starts with http:// or https://")
                }
                None => {
                    inputs.push((input.display().to_string(), crate::load::load_go_calls(input, &options)?))
                }
            }
        }
        let fetched = map_concurrently(&addresses, |address| {
            service::fetch(address.clone(), self.seconds, output::note)
        });
        for (address, calls) in addresses.iter().zip(fetched) {
            inputs.push((address.to_string(), calls?));
        }
        self.go.write(inputs, &self.output)
    }
}

/// Whether an input looks like an address without its scheme, such as `localhost:6060/debug/pprof`.
fn starts_with_host_and_port(input: &Path) -> bool {
    let host_and_port = input.to_str().and_then(|text| text.split('/').next()?.rsplit_once(':'));
    host_and_port.is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}
