//! The manual's deployment: three hosts with a wrapped agent behind nginx, with TLS on every link.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use rejoin::crossbeam_channel::{Receiver, Sender, unbounded};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tungstenite::client::IntoClientRequest;

use super::*;
use crate::tls::{CERTIFICATE, TLS, pem_files};
use crate::world::{PATIENCE, Reaped};

const TENANTS: [&str; 4] = ["acme", "globex", "initech", "umbrella"];
/// The server accepts them all. nginx stands before it, and refuses those that have expired.
const KEYS: [&str; 3] = ["tests", "second", "third"];

struct Deployment {
    world: World,
    store: String,
    hosts: [u16; 3],
    metrics: [u16; 3],
    balancer: u16,
    bucket: u16,
}

impl Deployment {
    fn path(&self, name: &str) -> PathBuf {
        self.world.root.path().join(name)
    }

    fn start_nginx(&self) -> Reaped {
        let (root, bucket) = (self.world.root.path().display(), self.bucket);
        let mut balancer = include_str!("../../../examples/deploy/nginx.conf")
            .replace("443", &format!("127.0.0.1:{}", self.balancer))
            .replace("/etc/rejoin", &root.to_string())
            .replace("authority.pem", "cert.pem")
            .replace("hosts.rejoin.internal", "localhost");
        for (number, port) in (5..).zip(self.hosts) {
            balancer = balancer.replace(
                &format!("10.0.0.{number}:7800"),
                &format!("127.0.0.1:{port}"),
            );
        }
        let server = std::env::var("AWS_ENDPOINT_URL").unwrap();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary
            .map(|kind| format!("{kind}_temp_path {root}/{kind};"))
            .concat();
        // Its default user may not exist. Without a master process it stays whoever started it.
        let config = format!(
            "daemon off; master_process off; user root; pid {root}/nginx.pid; events {{}}
            http {{
                access_log off; {temporary} {balancer}
                map $args $key {{ ~X-Amz-Credential=(\\w+) $1; }}
                server {{
                    listen 127.0.0.1:{bucket} ssl;
                    ssl_certificate {root}/cert.pem; ssl_certificate_key {root}/key.pem;
                    if (-f {root}/expired-$key) {{ return 400 '<Error><Code>ExpiredToken</Code></Error>'; }}
                    location / {{ proxy_pass {server}; proxy_set_header Host $http_host; }}
                }}
            }}"
        );
        fs::write(self.path("nginx.conf"), config).unwrap();
        let mut nginx = Command::new("nginx");
        nginx
            .arg("-c")
            .arg(self.path("nginx.conf"))
            .arg("-e")
            .arg(self.path("nginx.log"));
        let nginx = Reaped(nginx.spawn().unwrap());
        eventually(|| TcpStream::connect(("127.0.0.1", bucket)).is_ok());
        nginx
    }

    fn issue(&self, key: &str, life: Duration) {
        let (secret, expiry) = (
            std::env::var("AWS_SECRET_ACCESS_KEY").unwrap(),
            SystemTime::now() + life,
        );
        let expiry = humantime::format_rfc3339(expiry).to_string();
        let printed = json!({"Version": 1, "AccessKeyId": key, "SecretAccessKey": secret, "Expiration": expiry});
        fs::write(self.path("next.json"), printed.to_string()).unwrap();
        fs::rename(self.path("next.json"), self.path("key.json")).unwrap();
    }

    /// With an empty disk.
    fn start_host(&self, number: usize) -> Reaped {
        let address = format!("127.0.0.1:{}", self.hosts[number]);
        let mut serve = self
            .world
            .command(&["serve", "--store", &self.store, "--lease=4"]);
        serve
            .args([
                "--listen",
                &address,
                "--advertise",
                &format!("wss://{address}"),
            ])
            .args(TLS);
        serve.args([
            "--keyring=ring",
            "--metrics",
            &self.metrics[number].to_string(),
        ]);
        serve
            .arg("--")
            .args(this_test_as("scripted::agent"))
            .stdin(Stdio::null());
        serve.env(
            "REJOIN_DIR",
            self.path(&format!("cache-{}", fastrand::u64(..))),
        );
        serve
            .env("REJOIN_STORE_PROFILE", "bucket")
            .env("AWS_CONFIG_FILE", "aws-config");
        serve
            .env("AWS_CA_BUNDLE", "cert.pem")
            .env("SSL_CERT_FILE", "cert.pem");
        let host = Reaped(serve.spawn().unwrap());
        eventually(|| get(self.metrics[number], "/ready").starts_with("HTTP/1.1 200"));
        host
    }

    fn takeovers(&self, number: usize) -> u64 {
        let metrics = get(self.metrics[number], "/metrics");
        let count = metrics
            .lines()
            .find_map(|line| line.strip_prefix("rejoin_takeovers_total "));
        count.unwrap().parse().unwrap()
    }
}

/// Makes one request on a connection of its own, and makes it again until there is a result.
fn call(port: u16, token: &str, method: &str, params: &Value) -> Value {
    let attempt = || -> Option<Value> {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(CERTIFICATE.as_bytes()).unwrap())
            .unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let tls = ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap();
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut request = format!("wss://127.0.0.1:{port}/acp")
            .into_client_request()
            .unwrap();
        (request.headers_mut()).insert("authorization", format!("Bearer {token}").parse().unwrap());
        let (mut socket, _) = tungstenite::client(request, StreamOwned::new(tls, stream)).ok()?;
        let mut response = Value::Null;
        for (method, params) in [
            ("initialize", &json!({"protocolVersion": 1})),
            (method, params),
        ] {
            let request =
                json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
            socket.send(request.to_string().into()).ok()?;
            while response["id"] != method {
                response = rejoin::serde_json::from_slice(&socket.read().ok()?.into_data())
                    .unwrap_or_default();
            }
        }
        assert_ne!(response["error"]["message"], "attach denied");
        response
            .get("error")
            .inspect(|error| println!("{method} is made again after {error}"));
        response.get("result").cloned()
    };
    let mut result = None;
    eventually(|| {
        result = attempt();
        result.is_some()
    });
    result.unwrap()
}

/// Prompts until nobody listens. Returns the session, and the texts of the answers that it was given.
fn work(port: u16, token: &str, answered: &Sender<()>) -> (String, Vec<String>) {
    let keyed = |key: &str| json!({"raxol.io": {"retryKey": key}});
    let new = json!({"cwd": "/", "mcpServers": [], "_meta": keyed("new")});
    let (session, mut answers) = (
        call(port, token, "session/new", &new)["sessionId"].take(),
        Vec::new(),
    );
    for text in (0..).map(|number| format!("answer {number}")) {
        let prompt = json!([{"type": "text", "text": json!([["say", text]]).to_string()}]);
        let params = json!({"sessionId": session, "prompt": prompt, "_meta": keyed(&text)});
        if call(port, token, "session/prompt", &params)["stopReason"] == "end_turn" {
            answers.push(text);
            if answered.send(()).is_err() {
                break;
            }
        }
    }
    (session.as_str().unwrap().to_owned(), answers)
}

fn everyone_goes_on(answered: &[Receiver<()>]) {
    answered
        .iter()
        .for_each(|own| own.try_iter().for_each(drop));
    for own in answered.iter().flat_map(|own| [own; 3]) {
        own.recv().unwrap();
    }
}

#[test]
#[ignore = "needs nginx, and an S3 server with three keys"]
fn every_answer_exists_once_through_kills_a_rolling_restart_and_new_credentials() {
    let site = Deployment {
        world: World::new(),
        store: new_store(),
        hosts: [(); 3].map(|()| free_port()),
        metrics: [(); 3].map(|()| free_port()),
        balancer: free_port(),
        bucket: free_port(),
    };
    pem_files(&site.world, str::to_owned);
    crate::tenants::keygen(&site.world);
    let profile = format!(
        "[profile bucket]\nendpoint_url = https://127.0.0.1:{}\ncredential_process = cat key.json\n",
        site.bucket
    );
    fs::write(site.path("aws-config"), profile).unwrap();
    site.issue(KEYS[0], Duration::from_secs(3600));
    let _nginx = site.start_nginx();
    let mut hosts = [0, 1, 2].map(|number| site.start_host(number));
    let (workers, answered): (Vec<_>, Vec<_>) = (TENANTS.iter())
        .map(|tenant| {
            let (token, port, (tell, told)) = (
                crate::tenants::token(&site.world, tenant),
                site.balancer,
                unbounded(),
            );
            (std::thread::spawn(move || work(port, &token, &tell)), told)
        })
        .unzip();
    everyone_goes_on(&answered);

    let mut takeovers = 0;
    for (round, how) in [Signal::KILL, Signal::TERM].into_iter().enumerate() {
        // No host is told: each finds out by a refusal.
        site.issue(KEYS[round + 1], Duration::from_secs(3600));
        site.world.touch(&format!("expired-{}", KEYS[round]));
        everyone_goes_on(&answered);
        for (number, host) in hosts.iter_mut().enumerate() {
            takeovers += site.takeovers(number);
            signal(host.0.id().into(), how);
            host.0.wait().unwrap();
            everyone_goes_on(&answered);
            *host = site.start_host(number);
        }
    }
    assert!(takeovers >= TENANTS.len() as u64, "{takeovers}");

    drop(answered);
    for worker in workers {
        let (session, answers) = worker.join().unwrap();
        let records = log(&site.store, &session);
        let said = (records.iter().map(|record| &record["payload"])).filter_map(|payload| {
            payload
                .pointer("/update/content/text")
                .or(payload.pointer("/content/text"))?
                .as_str()
        });
        let said: Vec<_> = said
            .filter(|text| answers.iter().any(|own| own == text))
            .collect();
        assert_eq!(said, answers);
        let completed = outcomes(&site.store, &session)
            .into_iter()
            .filter(|own| own == "completed");
        assert_eq!(completed.count(), answers.len());
        println!("{} answers in {session}", answers.len());
    }
    let listed = site.world.ok(&["ls", "--json", "--store", &site.store], "");
    assert_eq!(listed.lines().count(), TENANTS.len());
}
