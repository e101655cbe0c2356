//! The web page of `callsite view` and `callsite export --format html`.
//!
//! `page/` holds the JavaScript and the CSS, which `document` packs into one HTML document. The page gets its data
//! from `api`, as the types in `responses`, `listing` and `changes`. `server` delivers that data over HTTP, and
//! `export` embeds it in the document.

mod api;
mod changes;
mod document;
mod export;
mod filters;
mod listing;
mod responses;
mod server;
#[cfg(test)]
mod tests;

pub use api::{Api, PageInput};
pub use export::export;
pub use server::Server;
