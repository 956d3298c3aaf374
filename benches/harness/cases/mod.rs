//! Every case, with the contenders that need no other crate.

pub mod append;
mod attach;
#[cfg(feature = "capi")]
mod c_api;
#[cfg(target_os = "linux")]
mod create;
pub mod delivery;
mod holds;
mod hosting;
mod neighbours;
pub mod replay;
pub mod sessions;
pub mod spread;
pub mod stdio;
pub mod streams;
pub mod strict;
mod tenants;

use super::Case;

pub fn all() -> Vec<Case> {
    let mut cases = vec![
        append::throughput(),
        append::batched(),
        spread::case(),
        append::busy(),
        append::trickle(),
        delivery::fan_out(),
        delivery::parked(),
        delivery::spinning(),
        stdio::over_a_socket(),
        neighbours::delivery(),
        neighbours::cancel(),
        tenants::case(),
        replay::in_process(),
        replay::packed(),
        replay::cold(),
        replay::over_a_socket(),
        stdio::burst(),
        strict::case(),
        attach::case(),
        attach::packed(),
        holds::case(),
        sessions::listed(),
        sessions::listed_for_a_tenant(),
        #[cfg(feature = "capi")]
        c_api::case(),
        stdio::wrapping(),
    ];
    if cfg!(target_os = "linux") {
        cases.extend([
            append::after_a_stream(),
            hosting::clients(),
            hosting::idle(),
            sessions::loaded(),
            streams::thousand(),
            streams::while_packing(),
            streams::ten_thousand(),
        ]);
    }
    #[cfg(target_os = "linux")]
    cases.push(create::case());
    #[cfg(feature = "s3")]
    cases.extend(append::replicated());
    cases
}
