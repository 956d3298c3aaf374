//! Where the gateway listens, and the names under which a browser may reach it.

use std::net::{IpAddr, SocketAddr, TcpListener};

use tungstenite::http::Uri;
use tungstenite::http::uri::Authority;

use crate::error::{Error, Result};
use crate::transport::TlsIdentity;

/// A bound socket that is safe to serve.
#[derive(Debug)]
pub struct Address {
    pub(super) socket: TcpListener,
    pub(super) tls: Option<TlsIdentity>,
    /// Each is `SCHEME://HOST[:PORT]`, as a browser spells it.
    pub(super) origins: Vec<String>,
    url: String,
}

impl Address {
    /// `public_url` is where a proxy or a tunnel shows it, or the name in its certificate.
    pub fn bind(address: &str, tls: Option<TlsIdentity>, public_url: Option<&str>) -> Result<Self> {
        let failed = |error| Error::io(format!("listen on {address}"), error);
        let socket = TcpListener::bind(address).map_err(failed)?;
        let bound = socket.local_addr().map_err(failed)?;
        if !bound.ip().is_loopback() && tls.is_none() {
            return Err(Error::Invalid(format!(
                "{address} is not a loopback address, so it needs --tls-cert and --tls-key; or listen on loopback, behind a proxy or a tunnel"
            )));
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let public = public_url.map(read_public_url).transpose()?;
        let mut origins = Vec::from_iter(public.iter().map(|(origin, _)| origin.clone()));
        origins.extend(own_hosts(bound).map(|host| origin(scheme, &host, Some(bound.port()))));
        let url = match public {
            Some((origin, path)) => format!("{origin}{path}/"),
            None if bound.ip().is_unspecified() => {
                let why = format!(
                    "{address} has no one name; give the one in the certificate as --public-url"
                );
                return Err(Error::Invalid(why));
            }
            None => format!("{}/", origins[0]),
        };
        Ok(Self {
            socket,
            tls,
            origins,
            url,
        })
    }

    /// The page's, ending in a slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The one that was bound.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }
}

/// Whether a `Host` header names one of these origins. It may spell out a scheme's usual port.
pub(super) fn is_own_host(origins: &[String], header: &str) -> bool {
    let Ok(named) = header.parse::<Authority>() else {
        return false;
    };
    let (host, port) = (named.host().to_ascii_lowercase(), named.port_u16());
    let is_own = |scheme: &&str| origins.contains(&origin(scheme, &host, port));
    !header.contains('@') && ["http", "https"].iter().any(is_own)
}

fn own_hosts(bound: SocketAddr) -> impl Iterator<Item = String> {
    let own = match bound.ip() {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => format!("[{ip}]"),
    };
    [own, "localhost".to_owned()].into_iter()
}

fn origin(scheme: &str, host: &str, port: Option<u16>) -> String {
    match (scheme, port) {
        ("http", Some(80)) | ("https", Some(443)) | (_, None) => format!("{scheme}://{host}"),
        (_, Some(port)) => format!("{scheme}://{host}:{port}"),
    }
}

/// Its origin, and its path with no slash at the end.
fn read_public_url(text: &str) -> Result<(String, String)> {
    let invalid = || {
        Error::invalid(
            "--public-url must be https://HOST[:PORT][/PATH]; http is for localhost only",
        )
    };
    let url: Uri = text.trim().parse().map_err(|_| invalid())?;
    let host = url.host().ok_or_else(invalid)?.to_ascii_lowercase();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host == "localhost" || address.is_ok_and(|ip| ip.is_loopback());
    match url.scheme_str() {
        Some(scheme)
            if url.query().is_none() && (scheme == "https" || (scheme == "http" && is_local)) =>
        {
            let path = url.path().trim_end_matches('/');
            Ok((origin(scheme, &host, url.port_u16()), path.to_owned()))
        }
        _ => Err(invalid()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_compared_by_name_and_port() {
        let origins = ["https://laptop.example", "http://[::1]:7800"].map(str::to_owned);
        for own in ["laptop.example", "Laptop.Example:443", "[::1]:7800"] {
            assert!(is_own_host(&origins, own), "{own}");
        }
        for other in [
            "laptop.example:80",
            "[::1]",
            "a@laptop.example",
            "example",
            "",
        ] {
            assert!(!is_own_host(&origins, other), "{other}");
        }
    }
}
