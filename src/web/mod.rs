//! The web page: its files, the answers that it asks for, and the two ways that they reach it.

mod answerer;
mod answers;
mod changes;
mod document;
mod export;
mod server;
#[cfg(test)]
mod tests;

pub use answerer::{Answerer, Subject};
pub use export::export;
pub use server::Server;
