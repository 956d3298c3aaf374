//! Credentials that a service gives over HTTP: STS, a container's or an instance's.

use std::net::IpAddr;
use std::path::PathBuf;

use ureq::http::{Response, Uri};

use super::credentials::BucketCredentials;
use super::http;
use super::reply::{Reply, is_plain, text_in, why_unreachable};
use super::variables::Variables;
use crate::error::{Error, Result};

const MOST_BYTES: u64 = 1 << 20;
/// The only ones beside loopback to which AWS's tools send a container's token in the clear.
const CONTAINER_HOSTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "fd00:ec2::23"];
pub(super) const CONTAINER_ADDRESSES: [&str; 2] = [
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

pub(super) struct Services<'a> {
    pub(super) variables: &'a Variables,
    pub(super) region: &'a str,
    pub(super) bundle: Option<PathBuf>,
    /// A setting's name and its value.
    pub(super) sts: Option<(&'a str, &'a str)>,
}

impl Services<'_> {
    /// The file is read each time, since its token is replaced too.
    pub(super) fn web_identity(
        &self,
        token_file: &str,
        role: &str,
        session: Option<&str>,
    ) -> Result<BucketCredentials> {
        let url = match self.sts {
            Some((variable, url)) => http::parse_url(url, variable)?,
            None => http::parse_url(&amazon("sts", self.region), "the region's STS")?,
        };
        let agent = http::agent(&url, self.variables, self.bundle.as_deref())?;
        let body = body_of(agent.post(url).send_form([
            ("Action", "AssumeRoleWithWebIdentity"),
            ("Version", "2011-06-15"),
            ("RoleArn", role),
            ("RoleSessionName", session.unwrap_or("rejoin")),
            ("WebIdentityToken", &read_token(token_file)?),
        ]))?;
        let none = || Error::invalid("STS's reply has no credentials");
        let document = roxmltree::Document::parse(&body).map_err(|_| none())?;
        let own = (document.descendants()).find(|node| node.has_tag_name("Credentials"));
        let text = |name| text_in(own?, name);
        let (id, secret) = (text("AccessKeyId").zip(text("SecretAccessKey"))).ok_or_else(none)?;
        BucketCredentials::new(id, secret, text("SessionToken")).until(text("Expiration"))
    }

    pub(super) fn container(&self) -> Result<BucketCredentials> {
        let ([relative, full], variables) = (CONTAINER_ADDRESSES, self.variables);
        let url = match variables.get(relative) {
            Some(path) => {
                http::parse_url(&format!("http://{}{path}", CONTAINER_HOSTS[0]), relative)
            }
            None => http::parse_url(variables.get(full).unwrap_or_default(), full),
        }?;
        if !http::is_https(&url) && !is_containers_own(&url) {
            return Err(Error::Invalid(format!(
                "{full} must be https://, or on loopback or the container service's own address"
            )));
        }
        let token = match variables.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") {
            Some(file) => Some(read_token(file)?),
            None => (variables.get("AWS_CONTAINER_AUTHORIZATION_TOKEN")).map(str::to_owned),
        };
        let request = http::direct_agent(&url, self.bundle.as_deref())?.get(url);
        let request = (token.iter()).fold(request, |own, token| own.header("authorization", token));
        BucketCredentials::from_json(body_of(request.call())?.as_bytes())
    }

    /// By version 2 of the service.
    pub(super) fn instance(&self) -> Result<BucketCredentials> {
        const VARIABLE: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
        let base = (self.variables.get(VARIABLE)).unwrap_or("http://169.254.169.254");
        let base = base.trim_end_matches('/');
        let agent = http::direct_agent(&http::parse_url(base, VARIABLE)?, self.bundle.as_deref())?;
        let asking = agent.put(format!("{base}/latest/api/token"));
        let token = body_of(
            asking
                .header("x-aws-ec2-metadata-token-ttl-seconds", "60")
                .send_empty(),
        )?;
        let get = |role: &str| {
            let url = format!("{base}/latest/meta-data/iam/security-credentials/{role}");
            body_of(
                agent
                    .get(url)
                    .header("x-aws-ec2-metadata-token", token.trim())
                    .call(),
            )
        };
        BucketCredentials::from_json(get(get("")?.trim())?.as_bytes())
    }
}

/// The endpoint of one of AWS's own services.
pub(super) fn amazon(service: &str, region: &str) -> String {
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("https://{service}.{region}.amazonaws.com{country}")
}

pub(super) fn is_region(name: &str) -> bool {
    name.bytes().all(is_plain)
}

fn is_containers_own(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host.parse().is_ok_and(|own: IpAddr| own.is_loopback());
    is_loopback || host == "localhost" || CONTAINER_HOSTS.contains(&host)
}

fn read_token(file: &str) -> Result<String> {
    let token = std::fs::read_to_string(file);
    Ok((token
        .map_err(|error| Error::io(format!("read {file}"), error))?
        .trim())
    .to_owned())
}

fn body_of(response: Result<Response<ureq::Body>, ureq::Error>) -> Result<String> {
    let reply = response.and_then(|response| Reply::read(response, MOST_BYTES));
    match reply.map_err(why_unreachable) {
        Ok(reply) if reply.status == 200 => Ok(String::from_utf8_lossy(&reply.body).into_owned()),
        Ok(reply) => Err(Error::Invalid(format!("it refused ({})", reply.detail()))),
        Err(cause) => Err(Error::Invalid(format!("it does not answer ({cause})"))),
    }
}
