//! HTTP clients, with their timeouts, proxy and trusted certificates.

use std::path::Path;
use std::time::Duration;

use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use ureq::{Agent, Proxy, ProxyProtocol};

use super::variables::Variables;
use crate::error::{Error, Result};
use crate::transport::websocket::tls::{provider, read_certificates, trusted_roots};

/// For each step of a request, and each read and write of a body.
pub(super) const TIMEOUT: Duration = Duration::from_secs(4);

/// For requests to `url`. `bundle` has the only certificates to trust.
pub(super) fn agent(url: &Uri, variables: &Variables, bundle: Option<&Path>) -> Result<Agent> {
    build(url, proxy(url, variables)?, bundle)
}

/// For a service of the machine itself, which no proxy can reach.
pub(super) fn direct_agent(url: &Uri, bundle: Option<&Path>) -> Result<Agent> {
    build(url, None, bundle)
}

fn build(url: &Uri, proxy: Option<Proxy>, bundle: Option<&Path>) -> Result<Agent> {
    let has_tls_proxy = (proxy.as_ref()).is_some_and(|own| own.protocol() == ProxyProtocol::Https);
    let config = limits().proxy(proxy);
    let config = match is_https(url) || has_tls_proxy {
        true => config.tls_config(tls(bundle)?),
        false => config,
    };
    Ok(config.build().into())
}

fn limits() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .max_idle_connections(64)
        .max_idle_connections_per_host(64)
        .timeout_resolve(Some(TIMEOUT))
        .timeout_connect(Some(TIMEOUT))
        .timeout_send_request(Some(TIMEOUT))
        .timeout_recv_response(Some(TIMEOUT))
        .timeout_per_read(Some(TIMEOUT))
        .timeout_per_write(Some(TIMEOUT))
}

fn tls(bundle: Option<&Path>) -> Result<TlsConfig> {
    let roots = bundle.map_or_else(trusted_roots, read_certificates)?;
    let roots: Vec<_> = (roots.iter())
        .map(|root| Certificate::from_der(root).to_owned())
        .collect();
    Ok(TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(provider())
        .build())
}

fn proxy(url: &Uri, variables: &Variables) -> Result<Option<Proxy>> {
    let names = match is_https(url) {
        true => ["https_proxy", "HTTPS_PROXY"],
        false => ["http_proxy", "HTTP_PROXY"],
    };
    let exempt = variables.first_of(&["no_proxy", "NO_PROXY"]);
    let is_exempt = exempt.is_some_and(|(_, list)| list.split(',').any(|own| covers(own, url)));
    let Some((variable, address)) = variables.first_of(&names).filter(|_| !is_exempt) else {
        return Ok(None);
    };
    let speaks_http =
        |proxy: &Proxy| matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
    // The address may hold a password.
    let flaw = || Error::Invalid(format!("{variable} must be an http:// or https:// URL"));
    let proxy = Proxy::new(address).ok().filter(speaks_http);
    proxy.ok_or_else(flaw).map(Some)
}

/// As AWS's tools read an entry of `NO_PROXY`: a name covers those below it, which ureq's does not.
fn covers(entry: &str, url: &Uri) -> bool {
    let entry = entry.trim().to_lowercase();
    let suffix = format!(".{}", entry.trim_start_matches(['*', '.']));
    let names = [url.host(), url.authority().map(|own| own.as_str())];
    let mut names = names.into_iter().flatten();
    entry == "*"
        || names.any(|name| format!(".{}", name.trim_matches(['[', ']'])).ends_with(&suffix))
}

pub(super) fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// `what` is where the address comes from, since the address itself may be a secret.
pub(super) fn parse_url(url: &str, what: &str) -> Result<Uri> {
    let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
    (url.parse().ok().filter(is_http))
        .ok_or_else(|| Error::Invalid(format!("{what} must be an http:// or https:// URL")))
}
