//! `callsite view`, which serves a profile as a web page and opens it in a browser.

use super::base::Base;
use super::input::Input;
use super::output;
use crate::web::{Api, Server};
use anyhow::Result;
use callsite_profile::logging::LogError;
use std::io::IsTerminal;

/// Open the profile in the browser
#[derive(clap::Args)]
pub struct Args {
    /// The port to listen on, at 127.0.0.1 [default: any free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Print the URL without opening a browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    base: Base,
    #[command(flatten)]
    input: Input,
}

/// Reads an environment variable. An empty one counts as unset.
fn env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn has_desktop() -> bool {
    env_var("DISPLAY").or(env_var("WAYLAND_DISPLAY")).is_some()
}

/// Returns whether a browser was started.
fn open_browser(url: &str) -> bool {
    match env_var("BROWSER") {
        Some(browser) => open::with_detached(url, browser).ok_or_log("start $BROWSER").is_some(),
        None => has_desktop() && open::that_detached(url).ok_or_log("start the default browser").is_some(),
    }
}

/// Returns the command that forwards `port` from another machine to this one.
fn tunnel_command(port: u16) -> String {
    let user = env_var("USER").map(|user| user + "@").unwrap_or_default();
    let uname = nix::sys::utsname::uname();
    let host = uname.as_ref().map_or("HOST".into(), |uname| uname.nodename().to_string_lossy());
    format!("ssh -N -L {port}:127.0.0.1:{port} {user}{host}")
}

impl Args {
    pub fn run(self) -> Result<()> {
        let server = Server::bind(self.port.unwrap_or(0))?;
        // The server's threads borrow the profiles and the API until the process ends.
        let (profile, base) = Box::leak(Box::new(self.base.load(&self.input)?));
        let base = base.as_ref();
        let api = Box::leak(Box::new(Api::new(self.base.page_input(&self.input, profile, base)?)?));
        let (url, port) = (server.url(), server.port);
        server.serve(api, || {
            let is_open = !self.no_open && open_browser(&url);
            let mut lines = vec![format!("The profile is at {url}")];
            if !is_open && (!has_desktop() || env_var("SSH_CONNECTION").is_some()) {
                lines.push("To open it on another machine, first run this there:".to_owned());
                lines.push(format!("    {}", tunnel_command(port)));
            }
            lines.push("Ctrl-C stops the server.".to_owned());
            output::lines(&lines);
            if !std::io::stdout().is_terminal() {
                // A script can read the URL here. The server keeps running even if nothing reads it.
                output::data(|out| writeln!(out, "{url}")).ok_or_log("print the URL");
            }
        })
    }
}
