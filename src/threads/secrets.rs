//! Keeps our credentials from child processes. An `env` there would put them in a transcript,
//! which guests read.

use std::collections::BTreeSet;
use std::process::Command;

use parking_lot::Mutex;

pub(crate) const OWN_CREDENTIALS: [&str; 3] = [
    "REJOIN_STORE_ACCESS_KEY_ID",
    "REJOIN_STORE_SECRET_ACCESS_KEY",
    "REJOIN_STORE_SESSION_TOKEN",
];
pub(crate) const BUCKET_VARIABLES: [&str; 7] = [
    OWN_CREDENTIALS[0],
    OWN_CREDENTIALS[1],
    OWN_CREDENTIALS[2],
    "REJOIN_STORE_PROFILE",
    "REJOIN_STORE_REGION",
    "REJOIN_STORE_ENDPOINT_URL",
    "REJOIN_STORE_ADDRESSING_STYLE",
];
pub(crate) const CONTAINER_SECRETS: [&str; 2] = [
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
];
pub(crate) const AWS_CREDENTIALS: [&str; 3] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
];

/// The `AWS_*` secrets that a bucket uses. The set is the process's, as the environment is.
static WITHHELD: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());

pub(crate) fn withhold(names: &[&'static str]) {
    WITHHELD.lock().extend(names);
}

/// `AWS_*` variables that the command sets itself are the child's own, and stay.
pub(crate) fn without_secrets(command: &mut Command) -> &mut Command {
    command.env_remove("REJOIN_TOKEN");
    for name in BUCKET_VARIABLES {
        command.env_remove(name);
    }
    for &name in WITHHELD.lock().iter() {
        if !command.get_envs().any(|(own, _)| own == name) {
            command.env_remove(name);
        }
    }
    command
}
