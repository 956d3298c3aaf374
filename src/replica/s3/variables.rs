//! The environment variables that say how to reach a bucket.

use std::collections::BTreeMap;

use crate::threads::secrets::{AWS_CREDENTIALS, BUCKET_VARIABLES, CONTAINER_SECRETS};

const OTHERS: [&str; 24] = [
    "AWS_CA_BUNDLE",
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_DEFAULT_PROFILE",
    "AWS_DEFAULT_REGION",
    "AWS_EC2_METADATA_SERVICE_ENDPOINT",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_ENDPOINT_URL_STS",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "NO_PROXY",
    "PATH",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];

/// Those that are set and not blank. It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, PartialEq)]
pub(in crate::replica) struct Variables(BTreeMap<&'static str, String>);

impl Variables {
    pub(in crate::replica) fn read(variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let values =
            Self::names().filter_map(|name| Some((name, variable(name)?.trim().to_owned())));
        Self(values.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub(super) fn names() -> impl Iterator<Item = &'static str> {
        let secrets = AWS_CREDENTIALS.into_iter().chain(CONTAINER_SECRETS);
        BUCKET_VARIABLES.into_iter().chain(secrets).chain(OTHERS)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The first that is set, with its name for an error to give.
    pub(super) fn first_of(&self, names: &[&'static str]) -> Option<(&'static str, &str)> {
        names.iter().find_map(|name| Some((*name, self.get(name)?)))
    }
}
