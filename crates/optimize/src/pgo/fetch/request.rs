//! One request with its retries. Its secrets are in no message, and no redirect is followed.

use super::Address;
use anyhow::{Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use callsite_formats::import::read_to_limit;
use std::io::Read;
use std::time::{Duration, Instant, SystemTime};
use ureq::http::{self, StatusCode};

const ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Of the text that comes with an error.
const QUOTED_BYTES: u64 = 64 << 10;
const QUOTED_CHARACTERS: usize = 200;

pub(super) struct Request {
    address: Address,
    headers: Vec<(&'static str, String)>,
    secrets: Vec<String>,
    /// Makes it a POST.
    body: Option<Vec<u8>>,
}

struct Failure {
    error: anyhow::Error,
    /// How long the server asks to wait, if trying again is worth it.
    retry: Option<Duration>,
}

impl Request {
    pub fn to(address: Address) -> Self {
        let login = address.login.clone();
        let request = Self { address, headers: Vec::new(), secrets: Vec::new(), body: None };
        let Some((user, password)) = login else { return request };
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        let mut request = request.secret("Authorization", "Basic ", encoded);
        request.secrets.push(if password.is_empty() { user } else { password });
        request
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn secret(mut self, header: &'static str, prefix: &str, secret: String) -> Self {
        self.secrets.push(secret.clone());
        self.header(header, [prefix, &secret].concat())
    }

    pub fn posting(self, content_type: &str, body: Vec<u8>) -> Self {
        Self { body: Some(body), ..self.header("Content-Type", content_type) }
    }

    /// A server may repeat what it was sent.
    pub fn without_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }

    pub fn send(&self, timeout: Duration, say: fn(&str)) -> Result<Vec<u8>> {
        let (started, mut attempt) = (Instant::now(), 1);
        loop {
            let Failure { error, retry } = match self.attempt(timeout.saturating_sub(started.elapsed())) {
                Ok(body) => return Ok(body),
                Err(failure) => failure,
            };
            let reason = match started.elapsed() >= timeout {
                true => format!("no whole answer came within {}", humantime::format_duration(timeout)),
                false => self.without_secrets(&format!("{error:#}")),
            };
            let failure = format!("{}: {reason}", self.address);
            let pause = retry.map(|asked| asked.max(FIRST_PAUSE * (1 << (attempt - 1))));
            let time_left = timeout.saturating_sub(started.elapsed());
            match pause.filter(|pause| attempt < ATTEMPTS && *pause < time_left) {
                Some(pause) => {
                    say(&format!("{failure}. Trying again in {}.", humantime::format_duration(pause)));
                    std::thread::sleep(pause);
                }
                None => return Err(anyhow!(failure)),
            }
            attempt += 1;
        }
    }

    fn attempt(&self, timeout: Duration) -> Result<Vec<u8>, Failure> {
        let mut response = self.ask(timeout).map_err(|error| {
            use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol};
            let is_passing = matches!(error, Io(_) | Protocol(_) | HostNotFound | ConnectionFailed);
            Failure { error: error.into(), retry: is_passing.then_some(Duration::ZERO) }
        })?;
        let (status, mut body) = (response.status(), Vec::new());
        if status.is_success() {
            let read = read_to_limit(response.body_mut().as_reader(), &mut body);
            return read.map(|()| body).map_err(|error| Failure {
                retry: error.is::<std::io::Error>().then_some(Duration::ZERO),
                error: error.context("its answer cannot be used"),
            });
        }
        // The status says enough if its text cannot be read.
        let _ = response.body_mut().as_reader().take(QUOTED_BYTES).read_to_end(&mut body);
        let text = self.without_secrets(&String::from_utf8_lossy(&body));
        let detail = match Vec::from_iter(text.split_whitespace()).join(" ") {
            _ if status.is_redirection() => ", and callsite follows no redirect".to_owned(),
            text if text.is_empty() => text,
            text => format!(": {}", String::from_iter(text.chars().take(QUOTED_CHARACTERS))),
        };
        let asked = response.headers().get("Retry-After").and_then(|value| value.to_str().ok());
        let asked = asked.and_then(|text| pause_asked_by(text, SystemTime::now()));
        let is_passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
            || status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
        Err(Failure {
            error: anyhow!("it answered {status}{detail}"),
            retry: is_passing.then(|| asked.unwrap_or_default()),
        })
    }

    fn ask(&self, timeout: Duration) -> Result<http::Response<ureq::Body>, ureq::Error> {
        let settings =
            callsite_binary::debug_files::http::settings().max_redirects(0).http_status_as_error(false);
        let settings = if self.address.is_local { settings.proxy(None) } else { settings };
        let agent = settings.timeout_global(Some(timeout)).build().new_agent();
        let url = format!("{}?{}", self.address, self.address.query.join("&"));
        let request = http::Request::builder().uri(url.trim_end_matches('?'));
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        match &self.body {
            Some(body) => agent.run(request.method("POST").body(&body[..])?),
            None => agent.run(request.body(())?),
        }
    }
}

/// `Retry-After` is a number of seconds, or a date.
fn pause_asked_by(retry_after: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || {
        Some(httpdate::parse_http_date(retry_after).ok()?.duration_since(now).ok()?.as_secs_f64().ceil()
            as u64)
    };
    retry_after.parse().ok().or_else(until_date).map(Duration::from_secs)
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    let now = humantime::parse_rfc3339("2026-11-06T08:49:30.25Z").unwrap();
    let seconds = |text| pause_asked_by(text, now).map(|pause| pause.as_secs());
    assert_eq!(seconds("120"), Some(120));
    assert_eq!(seconds("Fri, 06 Nov 2026 08:49:37 GMT"), Some(7));
    assert_eq!(
        ["Fri, 06 Nov 2026 08:49:00 GMT", "Fri, 66 Nov 2026 08:49:37 GMT", "soon", ""].map(seconds),
        [None; 4]
    );
}
