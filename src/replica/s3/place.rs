//! Where a bucket is, by the variables and then the profile.

use std::path::PathBuf;

use rusty_s3::UrlStyle;

use super::profile::{OWN_PROFILE, Profile, expand};
use super::reply::is_plain;
use super::services::{amazon, is_region};
use super::variables::Variables;
use crate::error::{Error, Result};
use crate::threads::secrets::OWN_CREDENTIALS;

/// They refuse the path style for newer buckets.
const TIGRIS: [&str; 2] = [".storage.dev", ".storage.tigris.dev"];

pub(super) struct Setup<'a> {
    pub(super) variables: &'a Variables,
    pub(super) profile: Profile,
}

impl<'a> Setup<'a> {
    pub(super) fn read(variables: &'a Variables) -> Result<Self> {
        // The bucket's own key is not sent where some other key's profile points.
        let has_key = variables.first_of(&OWN_CREDENTIALS).is_some();
        let profile = match has_key && variables.get(OWN_PROFILE).is_none() {
            true => Profile::default(),
            false => Profile::read(variables)?,
        };
        Ok(Self { variables, profile })
    }

    /// With its name, for an error to give.
    fn get(
        &self,
        own: &'static str,
        aws: &[&'static str],
        setting: &'static str,
    ) -> Option<(&str, &str)> {
        let in_profile = self
            .profile
            .get_for("s3", setting)
            .map(|value| (setting, value));
        (self.variables.first_of(&[own])).or(self.first(aws, in_profile))
    }

    /// The bucket's own profile goes before `AWS_*`, and any other after.
    fn first<'b>(
        &'b self,
        aws: &[&'static str],
        in_profile: Option<(&'b str, &'b str)>,
    ) -> Option<(&'b str, &'b str)> {
        (in_profile.filter(|_| self.variables.get(OWN_PROFILE).is_some()))
            .or(self.variables.first_of(aws))
            .or(in_profile)
    }

    pub(super) fn region(&self) -> Result<&str> {
        let aws = ["AWS_REGION", "AWS_DEFAULT_REGION"];
        match self.get("REJOIN_STORE_REGION", &aws, "region") {
            Some((_, region)) if is_region(region) => Ok(region),
            Some((name, _)) => Err(Error::Invalid(format!(
                "{name} is not the name of a region"
            ))),
            None => Ok("us-east-1"),
        }
    }

    pub(super) fn bundle(&self) -> Option<PathBuf> {
        let path = (self.variables.get("AWS_CA_BUNDLE")).or(self.profile.get("ca_bundle"))?;
        Some(expand(self.variables, path))
    }

    /// The endpoint that is set for STS, with the setting's name.
    pub(super) fn sts(&self) -> Option<(&str, &str)> {
        let in_profile = self.profile.get_for("sts", "endpoint_url");
        self.first(
            &["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"],
            in_profile.map(|url| ("endpoint_url", url)),
        )
    }

    /// The bucket, and the prefix of its keys, which is empty or ends with a slash.
    pub(super) fn bucket(&self, url: &str) -> Result<(rusty_s3::Bucket, String)> {
        let ((name, prefix), region) = (split(url)?, self.region()?);
        let aws = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"];
        let custom = self.get("REJOIN_STORE_ENDPOINT_URL", &aws, "endpoint_url");
        let endpoint = custom.map_or_else(|| amazon("s3", region), |(_, url)| url.to_owned());
        let is_tigris = |end| endpoint.trim_end_matches('/').ends_with(end);
        let style = match self.get("REJOIN_STORE_ADDRESSING_STYLE", &[], "addressing_style") {
            Some((_, "path")) => UrlStyle::Path,
            Some((_, "virtual")) => UrlStyle::VirtualHost,
            None | Some((_, "auto")) if TIGRIS.into_iter().any(is_tigris) => UrlStyle::VirtualHost,
            // Amazon's certificate does not cover a bucket with a dot in its name.
            None | Some((_, "auto")) if custom.is_some() || name.contains('.') => UrlStyle::Path,
            None | Some((_, "auto")) => UrlStyle::VirtualHost,
            Some((name, _)) => {
                return Err(Error::Invalid(format!(
                    "{name} must be path, virtual or auto"
                )));
            }
        };
        let bucket =
            |url| rusty_s3::Bucket::new(url, style, name.to_owned(), region.to_owned()).ok();
        let flaw = || {
            let name = custom.map_or("the endpoint", |(name, _)| name);
            let host = match style {
                UrlStyle::Path => "",
                UrlStyle::VirtualHost => " with a host's name",
            };
            Error::Invalid(format!("{name} must be an http:// or https:// URL{host}"))
        };
        Ok((
            endpoint.parse().ok().and_then(bucket).ok_or_else(flaw)?,
            prefix,
        ))
    }
}

/// The bucket and the prefix.
fn split(url: &str) -> Result<(&str, String)> {
    let path = url.strip_prefix("s3://").unwrap_or_default();
    let mut parts = path.trim_end_matches('/').split('/');
    let is_name = |part: &str| !matches!(part, "" | "." | "..") && part.bytes().all(is_plain);
    if path.len() > 512 || !parts.clone().all(is_name) {
        return Err(Error::invalid(
            "a store is s3://BUCKET or s3://BUCKET/PREFIX, in letters, digits and characters of `-_./`",
        ));
    }
    let bucket = parts.next().unwrap_or_default();
    Ok((bucket, parts.flat_map(|part| [part, "/"]).collect()))
}
