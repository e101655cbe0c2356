//! The settings of every request that callsite makes.

use std::sync::Arc;
use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

pub fn settings() -> ConfigBuilder<AgentScope> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange. The other provider takes minutes to build"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let name = concat!("callsite/", env!("CARGO_PKG_VERSION"));
    ureq::Agent::config_builder().user_agent(name).tls_config(tls.build())
}
