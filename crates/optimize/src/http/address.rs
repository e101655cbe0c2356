//! The URL of a server, split so that its secrets can be kept out of messages.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use std::fmt;
use std::net::IpAddr;
use ureq::http::Uri;

/// An HTTP or HTTPS URL. `Display` leaves out its credentials and its query, which may hold a token.
#[derive(Clone)]
pub struct Address {
    /// The scheme, host and port.
    origin: String,
    pub(crate) is_loopback: bool,
    /// The path, without a slash at its end.
    pub(crate) path: String,
    /// The `NAME=VALUE` parameters of the query.
    pub(crate) query: Vec<String>,
    /// The user name and password for HTTP basic authentication.
    pub(crate) credentials: Option<(String, String)>,
}

impl Address {
    /// Whether the text starts with `http://` or `https://`.
    pub fn is_url(text: &str) -> bool {
        ["http://", "https://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme))
    }

    pub fn parse(text: &str) -> Result<Self> {
        const EXPECTED_FORM: &str = "an address must look like https://HOST[:PORT][/PATH]";
        ensure!(Self::is_url(text.trim()), EXPECTED_FORM);
        let url: Uri = text.trim().parse().context(EXPECTED_FORM)?;
        let (scheme, authority) = url.scheme_str().zip(url.authority()).context(EXPECTED_FORM)?;
        let (userinfo, host_and_port) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let host = authority.host().trim_matches(['[', ']']);
        Ok(Self {
            origin: format!("{scheme}://{host_and_port}"),
            is_loopback: host == "localhost"
                || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
            path: url.path().trim_end_matches('/').to_owned(),
            query: url.query().into_iter().flat_map(|query| query.split('&')).map(str::to_owned).collect(),
            credentials: (!userinfo.is_empty()).then(|| (decoded(user), decoded(password))),
        })
    }

    /// Appends `suffix` to the path, unless the path already ends in it.
    pub(crate) fn with_path_suffix(mut self, suffix: &str) -> Self {
        if !self.path.ends_with(suffix) {
            self.path += suffix;
        }
        self
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.origin, self.path)
    }
}
