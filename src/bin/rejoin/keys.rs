//! `rejoin keygen` and `token`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rejoin::access::{Actor, Keyring, PrivateKey, TokenBuilder};
use rejoin::{Error, SessionId};
use serde_json::json;

use crate::args::{Keygen, Token};
use crate::sessions;

pub fn generate(args: &Keygen) -> Result<()> {
    ensure!(
        std::path::absolute(&args.key)? != std::path::absolute(&args.keyring)?,
        "--key and --keyring must be two files"
    );
    let mut ring = if args.keyring.exists() {
        Keyring::load(&args.keyring)?
    } else {
        Keyring::default()
    };
    let key = PrivateKey::generate()?;
    ring.insert(&args.kid, &key.public_key())?;
    key.save(&args.key)?;
    // A key that is in no ring would only be in the way of the next attempt.
    ring.save(&args.keyring)
        .inspect_err(|_| drop(std::fs::remove_file(&args.key)))?;
    crate::report::note(&format!(
        "wrote {}, and added {:?} to {}",
        args.key.display(),
        args.kid,
        args.keyring.display()
    ));
    Ok(())
}

fn session_named(dir: &Path, name: &str) -> Result<SessionId> {
    match sessions::resolve(&sessions::read_only(dir)?, name) {
        // The key may be kept on another machine than the sessions.
        Err(error) if matches!(error.downcast_ref(), Some(Error::UnknownSession)) => {
            crate::report::note(&format!(
                "warning: no such session is in {}; the id is taken as it is",
                dir.display()
            ));
            Ok(name.parse()?)
        }
        found => found,
    }
}

pub fn issue(dir: &Path, args: &Token) -> Result<()> {
    let actor = Actor::new(&args.actor);
    let (builder, mut line) = match &args.tenant {
        Some(tenant) => (
            TokenBuilder::for_tenant(tenant, actor),
            json!({"tenant": tenant}),
        ),
        None => {
            let session = session_named(dir, args.session.as_deref().unwrap_or_default())?;
            (
                TokenBuilder::new(&session, actor),
                json!({"sessionId": session}),
            )
        }
    };
    let token = builder
        .scope(args.scope)
        .lifetime(Duration::from_secs(args.ttl))
        .archival(args.archival)
        .sign(&args.kid, &PrivateKey::load(&args.key)?)?;
    line["token"] = token.as_str().into();
    let line = if args.json { line.to_string() } else { token };
    Ok(writeln!(io::stdout(), "{line}")?)
}
