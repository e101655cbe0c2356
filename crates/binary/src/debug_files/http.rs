//! The HTTP client settings that all of callsite's requests share.

use std::sync::Arc;
use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

/// Sets the user agent, and TLS with the system's root certificates.
pub fn settings() -> ConfigBuilder<AgentScope> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange. The other provider takes minutes to build"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let user_agent = concat!("callsite/", env!("CARGO_PKG_VERSION"));
    ureq::Agent::config_builder().user_agent(user_agent).tls_config(tls.build())
}
