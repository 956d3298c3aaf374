//! Each place where AWS's tools find credentials and settings.

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::server::{Answer, Pairs, SECRET, keyed, lookup, serve, variables};
use crate::replica::s3::place::Setup;
use crate::replica::s3::{BucketCredentials, Source};
use crate::{Host, Replication};

const PRINTED: &str = r#"{"Version": 1, "AccessKeyId": "printed", "SecretAccessKey": "s", "Token": "t", "Expiration": "2030-01-01T01:00:00+01:00"}"#;

fn home(files: &[(&str, &str)]) -> (TempDir, Pairs) {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    let name = home.path().to_str().unwrap().to_owned();
    for (file, text) in files {
        std::fs::write(home.path().join(file), text.replace("$HOME", &name)).unwrap();
    }
    (
        home,
        vec![("PATH", format!("{name}:/usr/bin:/bin")), ("HOME", name)],
    )
}

fn with(pairs: &Pairs, more: &[(&'static str, &str)]) -> Pairs {
    let more = more
        .iter()
        .map(|(name, value)| (*name, (*value).to_owned()));
    pairs.iter().cloned().chain(more).collect()
}

fn found(pairs: &Pairs) -> Result<BucketCredentials, String> {
    let fetched = Source::Found(variables(pairs)).fetch();
    fetched
        .map(|(own, _)| own)
        .map_err(|error| error.to_string())
}

fn printed() -> BucketCredentials {
    let expiry = humantime::parse_rfc3339("2030-01-01T00:00:00Z").unwrap();
    BucketCredentials::new("printed", "s", Some("t")).expiring(expiry)
}

fn address(pairs: &Pairs) -> String {
    let variables = variables(pairs);
    let (bucket, _) = Setup::read(&variables).unwrap().bucket("s3://b/p").unwrap();
    bucket.base_url().to_string()
}

#[test]
fn the_buckets_own_variables_come_first_and_credentials_are_not_mixed() {
    let aws = keyed("http://aws.test");
    assert_eq!(
        found(&aws),
        Ok(BucketCredentials::new("key", SECRET, Some(SECRET)))
    );
    let half = with(&aws, &[("REJOIN_STORE_ACCESS_KEY_ID", "own")]);
    assert!(
        found(&half)
            .unwrap_err()
            .ends_with("REJOIN_STORE_SECRET_ACCESS_KEY")
    );
    let own = with(
        &half,
        &[
            ("REJOIN_STORE_SECRET_ACCESS_KEY", "s"),
            ("REJOIN_STORE_ENDPOINT_URL", "http://own.test"),
        ],
    );
    assert_eq!(found(&own), Ok(BucketCredentials::new("own", "s", None)));
    assert_eq!(address(&own), "http://own.test/b/");
}

#[test]
fn a_profile_gives_its_key_and_its_place_however_its_files_were_saved() {
    let config = "# Mine\n[default]\nregion = eu-west-1\n\n[profile work]\nendpoint_url = http://work.test\ns3 =\n  addressing_style = virtual\n";
    let keys = "[default]\naws_access_key_id=plain\naws_secret_access_key = a/b+c=\n[work]\nAWS_ACCESS_KEY_ID = work\naws_secret_access_key = s\n";
    let savings: [fn(&str) -> String; 2] = [str::to_owned, |text| {
        format!("\u{feff}{}", text.replace('\n', " \r\n"))
    }];
    for saved in savings {
        let (_home, plain) = home(&[
            (".aws/config", &saved(config)),
            (".aws/credentials", &saved(keys)),
        ]);
        assert_eq!(
            found(&plain),
            Ok(BucketCredentials::new("plain", "a/b+c=", None))
        );
        assert_eq!(address(&plain), "https://b.s3.eu-west-1.amazonaws.com/");
        let beside_a_key = with(
            &keyed("http://aws.test"),
            &[("HOME", &plain[1].1), ("REJOIN_STORE_PROFILE", "work")],
        );
        for work in [with(&plain, &[("AWS_PROFILE", "work")]), beside_a_key] {
            assert_eq!(found(&work), Ok(BucketCredentials::new("work", "s", None)));
            assert_eq!(address(&work), "http://b.work.test/");
        }
        let error = found(&with(&plain, &[("AWS_PROFILE", "wrok")])).unwrap_err();
        assert!(
            error.contains("AWS_PROFILE names the profile \"wrok\""),
            "{error}"
        );
    }
}

#[test]
fn the_files_are_read_as_awss_tools_read_them() {
    let (key, there) = (
        "aws_access_key_id = k\naws_secret_access_key = s#1\n",
        "endpoint_url = http://there.test\n",
    );
    for config in [
        format!("[profile w] # mine\n{there}{key}"),
        format!("[profile \"w\"]\n{there}  # a note = 1\n  ; another\n{key}"),
        format!("[profile w]\nfolder = C:\\x\\\n{there}{key}"),
        format!("[profile w]\n{there}{key}").replace('\n', "\n\t"),
        format!("[profile w]\n{there}{key}").replace(" = ", ": "),
        format!("[profile o]\ncredential_process = a\n  --b\n[profile w]\n{there}{key}"),
        format!("[profile w]\n{there}sqs =\n  endpoint_url = http://sqs.test\n{key}"),
        format!("[profile w]\ns3 =\n  max_queue_size = 1\n  {there}{key}"),
        format!(
            "[profile w]\nservices = l\nendpoint_url = http://all.test\n{key}[services l]\ns3 =\n  {there}"
        ),
    ] {
        let (_home, pairs) = home(&[(".aws/config", &config)]);
        for variable in ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"] {
            let pairs = with(&pairs, &[(variable, "w")]);
            let expected = BucketCredentials::new("k", "s#1", None);
            assert_eq!(found(&pairs), Ok(expected), "{config}");
            assert_eq!(address(&pairs), "http://there.test/b/", "{config}");
        }
    }
    for (config, cause) in [
        ("[default]\n\nhunter2\n", "cannot be read at line 3"),
        ("[default]\nservices = l\n", "names the services \"l\""),
    ] {
        let (_home, pairs) = home(&[(".aws/config", config)]);
        let error = found(&pairs).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn awss_key_goes_where_the_profile_points_and_the_buckets_own_does_not() {
    let config = "[default]\nendpoint_url = http://there.test\nca_bundle = ~/ca.pem\n";
    let (home, pairs) = home(&[(".aws/config", config)]);
    let aws = with(&pairs, &[("AWS_ACCESS_KEY_ID", "k")]);
    assert_eq!(address(&aws), "http://there.test/b/");
    assert_eq!(
        Setup::read(&variables(&aws)).unwrap().bundle(),
        Some(home.path().join("ca.pem"))
    );
    let own = with(&pairs, &[("REJOIN_STORE_ACCESS_KEY_ID", "k")]);
    assert_eq!(address(&own), "https://b.s3.us-east-1.amazonaws.com/");
}

#[test]
fn a_profiles_web_identity_goes_to_the_profiles_endpoint() {
    let (sts, requests) = serve(|_| Answer::error(400, "InvalidIdentityToken"));
    let config = format!(
        "[default]\nendpoint_url = {sts}\nrole_arn = r\nweb_identity_token_file = $HOME/token\n"
    );
    let (_home, pairs) = home(&[(".aws/config", &config), ("token", "t")]);
    // If the setting were missed, the request would still stay on loopback.
    let error = found(&with(&pairs, &[("https_proxy", &sts)])).unwrap_err();
    assert!(error.contains("InvalidIdentityToken"), "{error}");
    assert_eq!(requests.recv().unwrap().method, "POST");
}

#[test]
fn a_program_prints_them_and_its_failure_quotes_nothing() {
    let config = "[default]\ncredential_process = cat \"$HOME/my key\"\n[profile bad]\ncredential_process = echo hunter2; exit 3\n[profile sso]\nsso_account_id = 1\n";
    let aws = "#!/bin/sh\n[ \"$*\" = 'configure export-credentials --format=process --profile=sso' ] && cat \"$HOME/my key\"\n";
    let (home, pairs) = home(&[(".aws/config", config), ("my key", PRINTED), ("aws", aws)]);
    std::fs::set_permissions(home.path().join("aws"), PermissionsExt::from_mode(0o700)).unwrap();
    assert_eq!(found(&pairs), Ok(printed()));
    // Another test's child may hold the new script open for a moment.
    crate::replica::tests::hosts::eventually(|| {
        found(&with(&pairs, &[("AWS_PROFILE", "sso")])) == Ok(printed())
    });
    let error = found(&with(&pairs, &[("AWS_PROFILE", "bad")])).unwrap_err();
    assert!(
        error.contains("\"bad\": it failed with exit status: 3") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn a_web_identity_is_exchanged_with_the_token_that_its_file_has_now() {
    let (sts, requests) = serve(|_| {
        Answer::ok(
            r#"<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
            <SessionToken>t</SessionToken><SecretAccessKey>s</SecretAccessKey><Expiration>2030-01-01T00:00:00Z</Expiration>
            <AccessKeyId>printed</AccessKeyId></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"#,
        )
    });
    let (home, pairs) = home(&[]);
    let file = home.path().join("token");
    let pairs = with(
        &pairs,
        &[
            ("AWS_ENDPOINT_URL_STS", &sts),
            ("AWS_ROLE_ARN", "arn:role"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", file.to_str().unwrap()),
        ],
    );
    for token in ["first", "second"] {
        std::fs::write(&file, format!("{token}\n")).unwrap();
        assert_eq!(found(&pairs), Ok(printed()));
        let form = String::from_utf8(requests.recv().unwrap().body).unwrap();
        assert!(
            form.contains("RoleArn=arn%3Arole")
                && form.ends_with(&format!("WebIdentityToken={token}")),
            "{form}"
        );
    }
}

#[test]
fn a_containers_service_gets_its_token_but_not_in_the_clear_over_a_network() {
    let (url, requests) = serve(|_| Answer::ok(PRINTED));
    let at = |url: &str| {
        vec![
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{url}/v1")),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod".into()),
        ]
    };
    assert_eq!(found(&at(&url)), Ok(printed()));
    assert_eq!(
        requests.recv().unwrap().header("authorization"),
        Some("pod")
    );
    assert!(
        found(&at("http://elsewhere.test"))
            .unwrap_err()
            .contains("must be https://")
    );
}

#[test]
fn an_instances_service_is_asked_only_when_that_is_wanted() {
    let (url, requests) =
        serve(
            |request| match (request.path(), request.header("x-aws-ec2-metadata-token")) {
                ("/latest/api/token", _) if request.method == "PUT" => Answer::ok("pass"),
                ("/latest/meta-data/iam/security-credentials/", Some("pass")) => {
                    Answer::ok("role\n")
                }
                ("/latest/meta-data/iam/security-credentials/role", Some("pass")) => {
                    Answer::ok(PRINTED)
                }
                _ => Answer::error(401, ""),
            },
        );
    let pairs = vec![
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", url.clone()),
        ("AWS_ENDPOINT_URL", url),
    ];
    let settings = Replication::with_variables("s3://bucket", lookup(&pairs)).unwrap();
    let error = Host::builder().replicate(settings).in_memory().unwrap_err();
    assert!(
        error.to_string().contains("there are no credentials") && requests.is_empty(),
        "{error}"
    );
    assert_eq!(
        Source::Instance(variables(&pairs)).fetch().unwrap().0,
        printed()
    );
}

#[test]
fn the_style_of_an_address_suits_its_store_unless_it_is_chosen() {
    for (endpoint, style, expected) in [
        ("https://t3.storage.dev", "", "https://b.t3.storage.dev/"),
        (
            "https://fly.storage.tigris.dev/",
            "auto",
            "https://b.fly.storage.tigris.dev/",
        ),
        ("https://minio.test:9000", "", "https://minio.test:9000/b/"),
        ("", "path", "https://s3.us-east-1.amazonaws.com/b/"),
    ] {
        assert_eq!(
            address(&with(
                &keyed(endpoint),
                &[("REJOIN_STORE_ADDRESSING_STYLE", style)]
            )),
            expected
        );
    }
}
