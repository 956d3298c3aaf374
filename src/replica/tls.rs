//! TLS for an `https://` endpoint.

use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::error::Result;
use crate::transport::websocket::tls::{provider, trusted_roots};

pub(super) fn config() -> Result<TlsConfig> {
    let roots: Vec<_> = (trusted_roots()?.iter())
        .map(|root| Certificate::from_der(root).to_owned())
        .collect();
    Ok(TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(provider()?)
        .build())
}
