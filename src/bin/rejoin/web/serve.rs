//! `rejoin web`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rejoin::web::{self, Address, Folder, Kind, Tokens};
use serde_json::json;
use sha2::{Digest, Sha256};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::link;
use super::notify::{self, Notifier};
use super::starter::KeeperStarter;
use crate::hosting;
use crate::keeper::eventually;
use crate::web_args::Web;

const USUAL_ADDRESS: &str = "127.0.0.1:7800";
/// A `web` that a person started holds it, and one that `share` started then makes way.
const WANTED_LOCK: &str = "wanted.lock";
/// Digests of the running server's flags, one to a line. Its command may hold a secret.
const FLAGS: &str = "flags";
const TICK: Duration = Duration::from_millis(500);
pub const PATIENCE: Duration = Duration::from_secs(15);

pub fn run(dir: &Path, args: &Web) -> Result<()> {
    let folder = Folder::of(dir);
    if let Some(command) = args.notify.as_deref().filter(|_| args.notify_test) {
        let url = link::published(&folder).or(args.public_url.clone());
        return notify::test(command, &url.unwrap_or(format!("http://{USUAL_ADDRESS}/")));
    }
    let stop = hosting::signals(&[SIGTERM, SIGINT, SIGHUP])?;
    hosting::prepare_process();
    if args.for_shares {
        return serve_shares(dir, &folder, || stop.recv_timeout(TICK).is_ok());
    }
    let (wanted, serving) = (
        folder.open(WANTED_LOCK)?,
        folder.open(Folder::SERVING_LOCK)?,
    );
    // Whoever looks at a lock holds it for an instant.
    if !eventually(TICK, || wanted.try_lock().is_ok()) {
        return pair_with_running(&folder, args);
    }
    anyhow::ensure!(
        eventually(PATIENCE, || serving.try_lock().is_ok()),
        "the server that `rejoin share` started does not make way"
    );
    let listen = args
        .listen
        .as_deref()
        .map_or(USUAL_ADDRESS.to_owned(), hosting::on_loopback_if_bare);
    let address = Address::bind(&listen, args.tls.load()?, args.public_url.as_deref())?;
    let (url, bound) = (address.url().to_owned(), address.local_addr()?);
    let start = |command: &str| Notifier::start(command, &url, &folder);
    let notifier = args.notify.as_deref().map(start).transpose()?;
    let notify = move |event| notifier.iter().for_each(|notifier| notifier.send(&event));
    let _listener = web::listen(dir, address, KeeperStarter::new(dir)?, notify)?;
    folder.replace(FLAGS, digests(args).join("\n").as_bytes())?;
    let _published = link::publish(&folder, &url)?;
    crate::report::note(&format!("listening on {bound}"));
    show_pairing(&folder, &url, args.json)?;
    let _signal = stop.recv();
    Ok(())
}

fn pair_with_running(folder: &Folder, args: &Web) -> Result<()> {
    eventually(PATIENCE, || link::published(folder).is_some());
    let url =
        link::published(folder).context("another `rejoin web` is running, but does not serve")?;
    let running = std::fs::read_to_string(folder.path(FLAGS)).unwrap_or_default();
    let is_in_force = |flag: &String| running.lines().any(|own| own == flag);
    anyhow::ensure!(
        digests(args).iter().all(is_in_force),
        "`rejoin web` is running already, at {url}; end it to change its flags"
    );
    crate::report::note("`rejoin web` is running already.");
    show_pairing(folder, &url, args.json)
}

/// Of each flag that is given and that says how to serve.
fn digests(args: &Web) -> Vec<String> {
    let file = |path: &Option<PathBuf>| {
        let path = std::path::absolute(path.as_ref()?).ok()?;
        Some(path.display().to_string())
    };
    let flags = [
        (
            "listen",
            args.listen.as_deref().map(hosting::on_loopback_if_bare),
        ),
        ("public-url", args.public_url.clone()),
        ("notify", args.notify.clone()),
        ("tls-cert", file(&args.tls.tls_cert)),
        ("tls-key", file(&args.tls.tls_key)),
    ];
    let digest = |(name, value): (&str, Option<String>)| {
        Some(hex::encode(Sha256::digest(format!("{name}={}", value?))))
    };
    flags.into_iter().filter_map(digest).collect()
}

fn show_pairing(folder: &Folder, url: &str, as_json: bool) -> Result<()> {
    let code = Tokens(folder.clone()).new_code()?;
    let link = format!("{url}#pair={code}");
    if as_json {
        return Ok(writeln!(
            io::stdout(),
            "{}",
            json!({"url": url, "link": link, "code": code})
        )?);
    }
    link::show(&link)?;
    crate::report::note(&format!(
        "The link, or the code {code}, pairs one device within five minutes. For another, run `rejoin web` again."
    ));
    Ok(())
}

fn serve_shares(dir: &Path, folder: &Folder, is_told_to_stop: impl Fn() -> bool) -> Result<()> {
    rustix::process::setsid().context("cannot detach")?;
    let serving = folder.open(Folder::SERVING_LOCK)?;
    // Whoever looks at a lock holds it for an instant.
    if !eventually(TICK, || serving.try_lock().is_ok()) {
        return Ok(());
    }
    let address = Address::bind(USUAL_ADDRESS, None, None)
        .or_else(|_| Address::bind("127.0.0.1:0", None, None))?;
    let url = address.url().to_owned();
    let _listener = web::listen(dir, address, KeeperStarter::new(dir)?, drop)?;
    let _published = link::publish(folder, &url)?;
    let has_guests = || {
        let holders = Tokens(folder.clone()).holders().unwrap_or_default();
        holders.iter().any(|holder| holder.kind == Kind::Share)
    };
    while !is_told_to_stop() && has_guests() && !folder.is_held(WANTED_LOCK) {}
    Ok(())
}
