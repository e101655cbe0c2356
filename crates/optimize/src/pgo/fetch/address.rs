//! The address of a server, which may hold secrets.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use std::fmt;
use std::net::IpAddr;
use ureq::http::Uri;

/// It is shown without its password and its query, which may hold a token.
#[derive(Clone)]
pub struct Address {
    origin: String,
    pub(super) is_local: bool,
    pub(super) path: String,
    pub(super) query: Vec<String>,
    pub(super) login: Option<(String, String)>,
}

impl Address {
    pub fn is_one(text: &str) -> bool {
        ["http://", "https://"].iter().any(|scheme| text.to_lowercase().starts_with(scheme))
    }

    pub fn parse(text: &str) -> Result<Self> {
        const FORM: &str = "an address must look like https://HOST[:PORT][/PATH]";
        ensure!(Self::is_one(text.trim()), FORM);
        let url: Uri = text.trim().parse().context(FORM)?;
        let (scheme, authority) = url.scheme_str().zip(url.authority()).context(FORM)?;
        let (login, place) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let host = authority.host().trim_matches(['[', ']']);
        Ok(Self {
            origin: format!("{scheme}://{place}"),
            is_local: host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
            path: url.path().trim_end_matches('/').to_owned(),
            query: url.query().into_iter().flat_map(|query| query.split('&')).map(str::to_owned).collect(),
            login: (!login.is_empty()).then(|| (decoded(user), decoded(password))),
        })
    }

    /// Adds this to the path, unless that ends in it already.
    pub(super) fn ending_in(mut self, path: &str) -> Self {
        self.path = [self.path.strip_suffix(path).unwrap_or(&self.path), path].concat();
        self
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.origin, self.path)
    }
}
