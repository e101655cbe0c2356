//! `callsite view`.

use super::input::{Base, Input};
use super::output;
use crate::web::{Answerer, Server};
use anyhow::Result;
use std::io::IsTerminal;

/// Open the profile in the browser
#[derive(clap::Args)]
#[command(after_help = "Example: callsite view -i perf.data")]
pub struct Args {
    /// The port to listen on, at 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Print the address, and start no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    base: Base,
    #[command(flatten)]
    input: Input,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn has_desktop() -> bool {
    variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some()
}

/// Whether a browser was started.
fn open_browser(address: &str) -> bool {
    match variable("BROWSER") {
        Some(browser) => open::with_detached(address, browser).is_ok(),
        None => has_desktop() && open::that_detached(address).is_ok(),
    }
}

fn tunnel_command(port: u16) -> String {
    let user = variable("USER").map(|user| user + "@").unwrap_or_default();
    let machine = nix::sys::utsname::uname();
    let host = machine.as_ref().map_or("HOST".into(), |machine| machine.nodename().to_string_lossy());
    format!("ssh -N -L {port}:127.0.0.1:{port} {user}{host}")
}

impl Args {
    pub fn run(self) -> Result<()> {
        let server = Server::bind(self.port.unwrap_or(0))?;
        // The server borrows these until the process ends.
        let (profile, base) = Box::leak(Box::new(self.base.load(&self.input)?));
        let base = base.as_ref();
        let answerer = Box::leak(Box::new(Answerer::new(self.base.subject(&self.input, profile, base)?)?));
        let (address, port) = (server.address(), server.port);
        server.serve(answerer, || {
            let is_open = !self.no_open && open_browser(&address);
            let mut lines = vec![format!("The profile is at {address}")];
            if !is_open && (!has_desktop() || variable("SSH_CONNECTION").is_some()) {
                lines.push("To open it on another machine, first run this there:".to_owned());
                lines.push(format!("    {}", tunnel_command(port)));
            }
            lines.push("Ctrl-C stops the server.".to_owned());
            output::lines(&lines);
            if !std::io::stdout().is_terminal() {
                // For a script. One that does not read it still gets its server.
                let _ = output::data(|out| writeln!(out, "{address}"));
            }
        })
    }
}
