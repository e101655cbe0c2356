//! The HTTP server of `callsite view`. It serves the page and its API and nothing else, on the loopback interface,
//! under a random path that other users of the machine cannot guess.

use super::api::Api;
use super::document::document;
use super::filters::Filters;
use anyhow::{Context, Result, anyhow};
use oxhttp::model::uri::Authority;
use oxhttp::model::{Body, HeaderValue, Method, Request, Response, StatusCode, header};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use std::net::{Ipv4Addr, TcpListener};
use std::panic::{AssertUnwindSafe, catch_unwind};

const TOKEN_BYTES: usize = 16;

pub struct Server {
    /// Holds the port while the profile loads. oxhttp binds its own socket, and cannot report which port it got.
    reservation: TcpListener,
    pub port: u16,
    /// The first component of every path that is served.
    token: String,
}

impl Server {
    /// Reserves `port`, or any free port if it is 0.
    pub fn bind(port: u16) -> Result<Self> {
        let reservation =
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| cannot_listen(port))?;
        let mut token = [0; TOKEN_BYTES];
        getrandom::fill(&mut token)
            .map_err(|error| anyhow!("cannot get random bytes for the URL: {error}"))?;
        Ok(Self { port: reservation.local_addr()?.port(), reservation, token: hex::encode(token) })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.token)
    }

    /// Serves until SIGINT or SIGTERM arrives. Calls `on_ready` once both requests and these signals are handled.
    ///
    /// Each connection has its own thread, so a slow report does not hold up the others.
    /// The threads end with the process.
    pub fn serve(self, api: &'static Api<'static>, on_ready: impl FnOnce()) -> Result<()> {
        let Self { reservation, port, token } = self;
        let mut signals = Signals::new([SIGINT, SIGTERM])?;
        let server = oxhttp::Server::new(move |request| handle(request, &token, api));
        drop(reservation);
        server.bind((Ipv4Addr::LOCALHOST, port)).spawn().with_context(|| cannot_listen(port))?;
        on_ready();
        signals.forever().next();
        Ok(())
    }
}

fn cannot_listen(port: u16) -> String {
    format!("cannot listen on port {port}. Choose another with --port, or leave that out")
}

pub(super) fn handle(request: &Request<Body>, token: &str, api: &Api) -> Response<Body> {
    let mut response = if has_loopback_host(request) {
        route(request, token, api)
    } else {
        text_response(StatusCode::FORBIDDEN, "callsite answers only to 127.0.0.1 and localhost.")
    };
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    if request.method() == Method::HEAD {
        *response.body_mut() = Body::empty();
    }
    response
}

/// Guards against DNS rebinding, in which another site points its own name at the loopback address.
/// Any port is accepted, because `ssh -L` may forward from a different one.
fn has_loopback_host(request: &Request<Body>) -> bool {
    let Some(host) = request.headers().get(header::HOST) else { return false };
    Authority::try_from(host.as_bytes())
        .is_ok_and(|authority| ["127.0.0.1", "localhost", "[::1]"].contains(&authority.host()))
}

fn route(request: &Request<Body>, token: &str, api: &Api) -> Response<Body> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response =
            text_response(StatusCode::METHOD_NOT_ALLOWED, "callsite answers only GET requests.");
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    let uri = request.uri();
    match uri.path().strip_prefix(&format!("/{token}")) {
        // The page's requests are relative to its own URL, so that URL must end with a slash.
        Some("") => redirect(&format!("/{token}/")),
        Some("/") => response(StatusCode::OK, "text/html; charset=utf-8", document(&[])),
        // The page asks this while it waits for a report, to tell a slow report from a server that has stopped.
        Some("/ping") => text_response(StatusCode::OK, "callsite is running."),
        Some(path) => match path.strip_prefix("/api/") {
            Some(path) => {
                api_response(api, path, &Filters::from_query_string(uri.query().unwrap_or_default()))
            }
            None => not_found(),
        },
        None => not_found(),
    }
}

fn api_response(api: &Api, path: &str, filters: &Filters) -> Response<Body> {
    // Without a response, the page would conclude that the server has stopped.
    match catch_unwind(AssertUnwindSafe(|| api.get(path, filters))) {
        Ok(Ok(json)) => response(StatusCode::OK, "application/json", Box::<str>::from(json).into_string()),
        Ok(Err(error)) => text_response(StatusCode::BAD_REQUEST, &format!("{error:#}")),
        Err(_) => text_response(
            StatusCode::INTERNAL_SERVER_ERROR,
            "A bug in callsite stopped this report. The terminal that runs `callsite view` shows the details.",
        ),
    }
}

fn redirect(path: &str) -> Response<Body> {
    Response::builder()
        .status(StatusCode::TEMPORARY_REDIRECT)
        .header(header::LOCATION, path)
        .body(Body::empty())
        .expect("a hexadecimal token is valid in a header")
}

fn not_found() -> Response<Body> {
    let advice = "Open the whole address that `callsite view` printed. It changes at each start.";
    text_response(StatusCode::NOT_FOUND, advice)
}

fn text_response(status: StatusCode, text: &str) -> Response<Body> {
    response(status, "text/plain; charset=utf-8", text.to_owned())
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<Body> {
    let mut response = Response::new(Body::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
