//! Serving the page and its answers, and nothing else: on loopback, under a path that cannot be guessed.

use super::answerer::{Answerer, Filters};
use super::document::document;
use anyhow::{Context, Result};
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header, uri::Authority};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::{Router, routing::get};
use std::net::{Ipv4Addr, TcpListener};
use tokio::signal::unix::{SignalKind, signal};

type Shared = &'static Answerer<'static>;

pub struct Server {
    listener: TcpListener,
    pub port: u16,
    secret: String,
}

impl Server {
    /// 0 is any free port.
    pub fn bind(port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| {
            format!("cannot listen on port {port}. Choose another with --port, or leave that out")
        })?;
        listener.set_nonblocking(true)?;
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow::anyhow!("there are no random numbers: {error}"))?;
        Ok(Self { port: listener.local_addr()?.port(), listener, secret: hex::encode(secret) })
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}/{}/", self.port, self.secret)
    }

    /// Until Ctrl-C. `announce` is called once that would be heard.
    pub fn serve(self, answerer: Shared, announce: impl FnOnce()) -> Result<()> {
        let page = format!("/{}/", self.secret);
        let to_page = Redirect::temporary(&page);
        let routes = Router::new()
            .route(page.trim_end_matches('/'), get(async || to_page))
            .route(&page, get(async || Html(document(&[]))))
            .route(&format!("{page}api/{{*path}}"), get(answer))
            .fallback(async || {
                (
                    StatusCode::NOT_FOUND,
                    "Open the whole address that `callsite view` printed. It changes at each start.",
                )
            })
            .layer(middleware::from_fn(guard))
            .with_state(answerer);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let served = runtime.block_on(async {
            let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
            announce();
            tokio::select! {
                served = axum::serve(tokio::net::TcpListener::from_std(self.listener)?, routes).into_future() => served,
                _ = interrupt.recv() => Ok(()),
                _ = terminate.recv() => Ok(()),
            }
        });
        runtime.shutdown_background();
        Ok(served?)
    }
}

/// Another site can point a name of its own at loopback. The port is free, since `ssh -L` may change it.
async fn guard(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if !host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host())) {
        return (StatusCode::FORBIDDEN, "callsite answers only to 127.0.0.1 and localhost.").into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn answer(
    State(answerer): State<Shared>,
    Path(path): Path<String>,
    Query(filters): Query<Filters>,
) -> Response {
    match tokio::task::spawn_blocking(move || answerer.answer(&path, &filters)).await {
        Ok(Ok(json)) => ([(header::CONTENT_TYPE, "application/json")], String::from(Box::<str>::from(json)))
            .into_response(),
        Ok(Err(error)) => (StatusCode::BAD_REQUEST, format!("{error:#}")).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
