//! Requests to profiling services, for `pgo fetch` and `record --push`.

mod address;
pub(crate) mod pyroscope;
pub(crate) mod request;

pub use address::Address;

/// Returns an environment variable unless it is empty. It is trimmed, because secrets often end in a newline.
pub(crate) fn env_var(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    if value.is_empty() { None } else { Some(value) }
}
