//! `cargo bench`: rejoin beside what the standard library and the kernel offer. `benches/peers`
//! adds other libraries.

#[path = "../harness/mod.rs"]
mod harness;

fn main() -> harness::Result<()> {
    // `cargo test --all-targets` runs this too, unoptimized and without the flag.
    if std::env::args().any(|argument| argument == "--bench" || argument == harness::child::FLAG) {
        harness::run(harness::cases::all())?;
    }
    Ok(())
}
