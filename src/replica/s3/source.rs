//! Where credentials come from, in the order in which AWS's own tools look.

use std::process::Command;
use std::sync::Arc;

use super::credentials::BucketCredentials;
use super::place::Setup;
use super::process;
use super::profile::OWN_PROFILE;
use super::services::{CONTAINER_ADDRESSES, Services};
use super::variables::Variables;
use crate::error::{BoxError, Error, Result};
use crate::threads::secrets::{AWS_CREDENTIALS, CONTAINER_SECRETS, OWN_CREDENTIALS};

const NONE: &str = "there are no credentials: set REJOIN_STORE_ACCESS_KEY_ID and REJOIN_STORE_SECRET_ACCESS_KEY, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; on EC2, ask for the instance's role";

#[derive(Clone)]
pub(in crate::replica) enum Source {
    /// The files that they lead to are read anew each time.
    Found(Variables),
    Instance(Variables),
    Supplied(Arc<dyn Fn() -> Result<BucketCredentials, BoxError> + Send + Sync>),
}

enum Way<'a> {
    Variables([&'static str; 3]),
    Key(BucketCredentials),
    WebIdentity {
        token_file: &'a str,
        role: &'a str,
        session: Option<&'a str>,
    },
    Process(&'a str),
    /// Single sign-on and assumed roles, whose caches and sign-in are that command's.
    AwsCommand,
    Container,
}

impl Source {
    /// It makes no request and runs nothing. Returns the variables that hold its secrets.
    pub(in crate::replica) fn check(&self) -> Result<&'static [&'static str]> {
        let Self::Found(variables) = self else {
            return Ok(&[]);
        };
        Ok(match choose(&Setup::read(variables)?)?.0 {
            Way::Variables(names) => key_in(variables, names).map(|_| match names {
                AWS_CREDENTIALS => &AWS_CREDENTIALS[..],
                _ => &[],
            })?,
            Way::Container => &CONTAINER_SECRETS,
            _ => &[],
        })
    }

    /// Also returns where they came from, in words.
    pub(super) fn fetch(&self) -> Result<(BucketCredentials, String)> {
        let (fetched, origin) = match self {
            Self::Supplied(supply) => (supply().map_err(Error::invalid), "the host".into()),
            Self::Instance(variables) => {
                let setup = Setup::read(variables)?;
                (services(&setup)?.instance(), "the instance's role".into())
            }
            Self::Found(variables) => {
                let setup = Setup::read(variables)?;
                let (way, origin) = choose(&setup)?;
                (follow(way, &setup), origin)
            }
        };
        match fetched {
            Ok(credentials) => Ok((credentials, origin)),
            Err(error) => Err(Error::Invalid(format!(
                "no credentials came from {origin}: {error}"
            ))),
        }
    }
}

fn choose<'a>(setup: &'a Setup<'a>) -> Result<(Way<'a>, String)> {
    let Setup { variables, profile } = setup;
    let key = |names: [&'static str; 3]| {
        (variables.first_of(&names)).map(|_| (Way::Variables(names), names[0].to_owned()))
    };
    let web_identity = |token_file: Option<_>, role: Option<_>, session| {
        Some(Way::WebIdentity {
            token_file: token_file?,
            role: role?,
            session,
        })
    };
    let by_token_file = || {
        let [token_file, role, session] = [
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "AWS_ROLE_ARN",
            "AWS_ROLE_SESSION_NAME",
        ];
        let way = web_identity(
            variables.get(token_file),
            variables.get(role),
            variables.get(session),
        );
        Some((way?, token_file.to_owned()))
    };
    let by_profile = || {
        let get = |setting| profile.get(setting);
        let needs_command = get("role_arn")
            .or(get("sso_account_id"))
            .or(get("login_session"));
        let stored = get("aws_access_key_id").zip(get("aws_secret_access_key"));
        let stored =
            stored.map(|(id, secret)| BucketCredentials::new(id, secret, get("aws_session_token")));
        let way = web_identity(
            get("web_identity_token_file"),
            get("role_arn"),
            get("role_session_name"),
        )
        .or(needs_command.map(|_| Way::AwsCommand))
        .or(stored.map(Way::Key))
        .or(get("credential_process").map(Way::Process));
        Some((way?, format!("the profile {:?}", profile.name)))
    };
    let by_container = || {
        (variables.first_of(&CONTAINER_ADDRESSES)).map(|(name, _)| (Way::Container, name.into()))
    };
    let chosen = key(OWN_CREDENTIALS).or_else(|| match variables.get(OWN_PROFILE) {
        Some(_) => by_profile(),
        None => (key(AWS_CREDENTIALS)
            .or_else(by_token_file)
            .or_else(by_profile))
        .or_else(by_container),
    });
    chosen.ok_or_else(|| Error::invalid(NONE))
}

fn follow(way: Way<'_>, setup: &Setup<'_>) -> Result<BucketCredentials> {
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments);
        process::run(command, setup.variables)
    };
    match way {
        Way::Variables(names) => key_in(setup.variables, names),
        Way::Key(credentials) => Ok(credentials),
        Way::WebIdentity {
            token_file,
            role,
            session,
        } => services(setup)?.web_identity(token_file, role, session),
        Way::Process(line) => run("/bin/sh", &["-c", line]),
        Way::AwsCommand => {
            let profile = format!("--profile={}", setup.profile.name);
            run(
                "aws",
                &[
                    "configure",
                    "export-credentials",
                    "--format=process",
                    &profile,
                ],
            )
        }
        Way::Container => services(setup)?.container(),
    }
}

fn services<'a>(setup: &'a Setup<'a>) -> Result<Services<'a>> {
    Ok(Services {
        variables: setup.variables,
        region: setup.region()?,
        bundle: setup.bundle(),
        sts: setup.sts(),
    })
}

/// A key from one set of variables does not go with a secret or a token from the other.
fn key_in(variables: &Variables, [id, secret, token]: [&str; 3]) -> Result<BucketCredentials> {
    let required = |name| {
        (variables.get(name))
            .ok_or_else(|| Error::Invalid(format!("the bucket needs the variable {name}")))
    };
    Ok(BucketCredentials::new(
        required(id)?,
        required(secret)?,
        variables.get(token),
    ))
}
