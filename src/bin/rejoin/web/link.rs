//! Where a running gateway says that it is, and how a link to it is shown.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use qrcode::render::unicode::Dense1x2;
use qrcode::{EcLevel, QrCode};
use rejoin::web::Folder;

/// It is written before the lock on it is taken, and so is never read stale.
const URL_LOCK: &str = "url.lock";
const URL: &str = "url";

/// Others find the URL for as long as the file is open.
pub fn publish(folder: &Folder, url: &str) -> Result<File> {
    folder.replace(URL, url.as_bytes())?;
    let lock = folder.open(URL_LOCK)?;
    lock.lock()?;
    Ok(lock)
}

pub fn published(folder: &Folder) -> Option<String> {
    folder
        .is_held(URL_LOCK)
        .then(|| fs::read_to_string(folder.path(URL)).ok())?
}

/// The link alone goes to stdout, and the QR code only to a terminal.
pub fn show(link: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        let code = QrCode::with_error_correction_level(link, EcLevel::L)?;
        let mut picture = code.render::<Dense1x2>();
        // The ink is the light part, which is right on a dark terminal that takes no colours.
        picture
            .dark_color(Dense1x2::Light)
            .light_color(Dense1x2::Dark);
        for line in picture.build().lines() {
            writeln!(
                out,
                "{}",
                console::style(line).color256(231).on_color256(16)
            )?;
        }
    }
    writeln!(out, "{link}")?;
    if ["://127.", "://localhost", "://[::1]"]
        .iter()
        .any(|local| link.contains(local))
    {
        crate::report::note(
            "Only this machine can open that. For a phone or a guest, run `rejoin web --public-url URL` behind a tunnel or a proxy.",
        );
    }
    Ok(())
}
