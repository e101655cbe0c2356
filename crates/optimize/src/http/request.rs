//! Sends one HTTP request, with retries. It follows no redirect, and its secrets appear in no message.

use super::Address;
use base64::prelude::{BASE64_STANDARD, Engine};
use callsite_formats::import::read_to_limit;
use callsite_profile::logging::LogError;
use std::io::{ErrorKind, Read};
use std::time::{Duration, Instant, SystemTime};
use ureq::http::{self, StatusCode};

const MAX_ATTEMPTS: u32 = 4;
/// The wait before the first retry. It doubles for each further retry.
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
/// How much of an error response's body is read.
const MAX_ERROR_BODY_BYTES: u64 = 64 << 10;
/// How much of an error response's body a message quotes.
const MAX_QUOTED_CHARS: usize = 200;

pub(crate) struct Request {
    address: Address,
    headers: Vec<(&'static str, String)>,
    /// The strings that `redact` removes.
    secrets: Vec<String>,
    /// The body of a POST request. A request without one is a GET.
    body: Option<Vec<u8>>,
}

/// Why a request failed, after any retries.
#[derive(Debug)]
pub(crate) struct RequestError {
    /// The server's address and the reason, without secrets.
    message: String,
    pub kind: FailureKind,
}

/// What a failure means for other requests to the same endpoint.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    /// Every further request would fail too. The server is unreachable, refuses the credentials or redirects, or the
    /// time is up.
    Fatal,
    /// The server answered 400, so it objects to what this request asks for.
    BadRequest,
    /// Another request may succeed.
    Other,
}

impl std::fmt::Display for RequestError {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for RequestError {}

/// Why one attempt failed.
struct AttemptError {
    reason: String,
    kind: FailureKind,
    /// The least time to wait before a retry, or `None` if a retry is pointless.
    retry_after: Option<Duration>,
}

impl Request {
    /// Starts a GET request. Any credentials in the address become an `Authorization` header.
    pub fn new(address: Address) -> Self {
        let credentials = address.credentials.clone();
        let request = Self { address, headers: Vec::new(), secrets: Vec::new(), body: None };
        let Some((user, password)) = credentials else { return request };
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        let mut request = request.secret_header("Authorization", "Basic ", encoded);
        // A user name without a password is usually a token.
        request.secrets.push(if password.is_empty() { user } else { password });
        request
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Adds a header whose value is `prefix` followed by `secret`, and keeps the secret out of messages.
    pub fn secret_header(mut self, name: &'static str, prefix: &str, secret: String) -> Self {
        let value = format!("{prefix}{secret}");
        self.secrets.push(secret);
        self.header(name, value)
    }

    /// Makes this a POST request.
    pub fn post(self, content_type: &str, body: Vec<u8>) -> Self {
        Self { body: Some(body), ..self.header("Content-Type", content_type) }
    }

    /// Removes this request's secrets from text that a server sent, because a server may echo them.
    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }

    /// Returns the body of the response. `timeout` covers all attempts, and `note` tells the user of each retry.
    pub fn send(&self, timeout: Duration, note: fn(&str)) -> Result<Vec<u8>, RequestError> {
        let started = Instant::now();
        let time_left = || timeout.saturating_sub(started.elapsed());
        let mut attempts = 0;
        loop {
            let error = match self.attempt(time_left()) {
                Ok(body) => return Ok(body),
                Err(error) => error,
            };
            attempts += 1;
            if time_left().is_zero() {
                let timeout = humantime::format_duration(timeout);
                let message = format!("{}: no whole answer came within {timeout}", self.address);
                return Err(RequestError { message, kind: FailureKind::Fatal });
            }
            let message = format!("{}: {}", self.address, self.redact(&error.reason));
            let backoff = INITIAL_BACKOFF * (1 << (attempts - 1));
            match error.retry_after.map(|requested| requested.max(backoff)) {
                Some(delay) if attempts < MAX_ATTEMPTS && delay < time_left() => {
                    note(&format!("{message}. Trying again in {}.", humantime::format_duration(delay)));
                    std::thread::sleep(delay);
                }
                _ => return Err(RequestError { message, kind: error.kind }),
            }
        }
    }

    /// Sends the request once, for a caller that retries by itself. An error has the message, and the least time to wait
    /// before a retry, which is `None` if a retry is pointless.
    pub fn send_once(&self, timeout: Duration) -> Result<(), (String, Option<Duration>)> {
        let started = Instant::now();
        self.attempt(timeout).map(drop).map_err(|error| {
            let retry_after = error.retry_after.or((started.elapsed() >= timeout).then_some(Duration::ZERO));
            (format!("{}: {}", self.address, self.redact(&error.reason)), retry_after)
        })
    }

    fn attempt(&self, timeout: Duration) -> Result<Vec<u8>, AttemptError> {
        let mut response = self.call(timeout).map_err(transport_error)?;
        if !response.status().is_success() {
            return Err(self.status_error(response));
        }
        let mut body = Vec::new();
        match read_to_limit(response.body_mut().as_reader(), &mut body) {
            Ok(()) => Ok(body),
            Err(error) => Err(AttemptError {
                reason: format!("its answer cannot be used: {error:#}"),
                kind: FailureKind::Other,
                retry_after: error.is::<std::io::Error>().then_some(Duration::ZERO),
            }),
        }
    }

    /// Sends the request once, and returns when the headers of the response have arrived.
    fn call(&self, timeout: Duration) -> Result<http::Response<ureq::Body>, ureq::Error> {
        let mut settings =
            callsite_binary::debug_files::http::settings().max_redirects(0).http_status_as_error(false);
        if self.address.is_loopback {
            settings = settings.proxy(None);
        }
        let agent = settings.timeout_global(Some(timeout)).build().new_agent();
        let url = format!("{}?{}", self.address, self.address.query.join("&"));
        let mut request = http::Request::builder().uri(url.trim_end_matches('?'));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        match &self.body {
            Some(body) => agent.run(request.method("POST").body(&body[..])?),
            None => agent.run(request.body(())?),
        }
    }

    /// Describes a response whose status is not a success.
    fn status_error(&self, mut response: http::Response<ureq::Body>) -> AttemptError {
        let status = response.status();
        let mut body = Vec::new();
        let mut reader = response.body_mut().as_reader().take(MAX_ERROR_BODY_BYTES);
        reader.read_to_end(&mut body).ok_or_log("read the body of an error response");
        drop(reader);
        // The text is redacted before it is shortened, which could otherwise leave half of a secret.
        let text = self.redact(&String::from_utf8_lossy(&body));
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let detail = if status.is_redirection() {
            ", and callsite follows no redirect".to_owned()
        } else if text.is_empty() {
            String::new()
        } else {
            format!(": {}", text.chars().take(MAX_QUOTED_CHARS).collect::<String>())
        };

        let kind = match status {
            StatusCode::BAD_REQUEST => FailureKind::BadRequest,
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                FailureKind::Fatal
            }
            _ if status.is_redirection() => FailureKind::Fatal,
            _ => FailureKind::Other,
        };
        let is_transient = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
            || (status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED);
        let header = response.headers().get("Retry-After").and_then(|value| value.to_str().ok());
        let requested_delay = header.and_then(|text| parse_retry_after(text, SystemTime::now()));
        AttemptError {
            reason: format!("it answered {status}{detail}"),
            kind,
            retry_after: is_transient.then_some(requested_delay.unwrap_or_default()),
        }
    }
}

/// Describes an attempt that got no response.
fn transport_error(error: ureq::Error) -> AttemptError {
    use ureq::Error::{ConnectionFailed, HostNotFound, Io, Protocol};
    let (kind, is_transient) = match &error {
        // A server that is restarting deserves the retries. If they all fail, it is down.
        Io(error) if error.kind() == ErrorKind::ConnectionRefused => (FailureKind::Fatal, true),
        HostNotFound | ConnectionFailed => (FailureKind::Fatal, true),
        Io(_) | Protocol(_) => (FailureKind::Other, true),
        // The rest are the timeout, and faults of the setup such as an invalid header or proxy.
        _ => (FailureKind::Fatal, false),
    };
    let reason = format!("{:#}", anyhow::Error::from(error));
    AttemptError { reason, kind, retry_after: is_transient.then_some(Duration::ZERO) }
}

/// Returns the delay that a `Retry-After` header asks for. Its value is a number of seconds or a date.
fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let delay = httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?;
    Some(Duration::from_secs(delay.as_secs_f64().ceil() as u64))
}

#[test]
fn retry_after_is_seconds_or_a_date() {
    let now = humantime::parse_rfc3339("2026-11-06T08:49:30.25Z").unwrap();
    let seconds = |text| parse_retry_after(text, now).map(|delay| delay.as_secs());
    assert_eq!(seconds("120"), Some(120));
    assert_eq!(seconds("Fri, 06 Nov 2026 08:49:37 GMT"), Some(7));
    assert_eq!(
        ["Fri, 06 Nov 2026 08:49:00 GMT", "Fri, 66 Nov 2026 08:49:37 GMT", "soon", ""].map(seconds),
        [None; 4]
    );
}
