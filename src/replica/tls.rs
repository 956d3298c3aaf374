//! TLS for an `https://` endpoint.

use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::error::{Error, Result};
use crate::transport::websocket::tls::provider;

/// It trusts the system's roots, or those in `SSL_CERT_FILE`.
pub(super) fn config() -> Result<TlsConfig> {
    let found = rustls_native_certs::load_native_certs();
    let roots = found.certs.iter();
    let roots: Vec<_> = roots
        .map(|root| Certificate::from_der(root).to_owned())
        .collect();
    if roots.is_empty() {
        return Err(Error::invalid(
            "no certificate is trusted; install the system's, or set SSL_CERT_FILE",
        ));
    }
    Ok(TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(provider()?)
        .build())
}
