//! The options of a subscription.

use std::time::Duration;

use serde::Deserialize;

use super::boundary::{CBytes, CText, free, give, parse_options, status};
use super::status::rejoin_status;
use crate::access::Actor;
use crate::{Attach, Offset};

/// As the first offset of a subscription: all of history.
#[allow(dead_code, reason = "it is for the header")]
pub const REJOIN_FROM_START: u64 = 1;
/// As the first offset of a subscription: live records only.
pub const REJOIN_FROM_TIP: u64 = u64::MAX;

/// The options of a subscription.
#[derive(Default)]
pub struct rejoin_attach {
    epoch: Option<String>,
    token: Option<String>,
    actor: Option<String>,
    spin: Duration,
    serves: Vec<String>,
    pub(super) is_background: bool,
}

impl rejoin_attach {
    pub(super) fn starting_at(&self, from: u64) -> Attach {
        let attach = if from == REJOIN_FROM_TIP {
            Attach::tip()
        } else {
            Attach::from_offset(Offset::new(from))
        };
        let attach = self
            .epoch
            .iter()
            .fold(attach, |attach, epoch| attach.epoch(epoch.as_str().into()));
        let attach = self.token.iter().fold(attach, Attach::token);
        let methods = self.serves.clone();
        let attach = if methods.is_empty() {
            attach
        } else {
            attach.serving(move |method| methods.iter().any(|served| served == method))
        };
        self.actor
            .iter()
            .map(Actor::new)
            .fold(attach, Attach::actor)
            .spin(self.spin)
    }
}

/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_new(out: Option<&mut *mut rejoin_attach>) -> rejoin_status {
    give(out, || Ok(rejoin_attach::default()))
}

/// Threads: exclusive. Ownership: takes `attach`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_free(attach: Option<Box<rejoin_attach>>) {
    free(attach);
}

/// The epoch in which the reader got its last record. With it, a tail lost to a power cut is
/// REJOIN_ERR_DIVERGED.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_epoch(
    attach: Option<&mut rejoin_attach>,
    epoch: CText,
) -> rejoin_status {
    status(|| {
        check!(attach, epoch);
        attach.epoch = Some(epoch.to_owned());
        Ok(())
    })
}

/// A token for the host's policy.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_token(
    attach: Option<&mut rejoin_attach>,
    token: CText,
) -> rejoin_status {
    status(|| {
        check!(attach, token);
        attach.token = Some(token.to_owned());
        Ok(())
    })
}

/// Who is attaching.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_actor(
    attach: Option<&mut rejoin_attach>,
    actor: CText,
) -> rejoin_status {
    status(|| {
        check!(attach, actor);
        attach.actor = Some(actor.to_owned());
        Ok(())
    })
}

/// Makes a read spin this long before it sleeps, trading a core for latency.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_spin(
    attach: Option<&mut rejoin_attach>,
    microseconds: u64,
) -> rejoin_status {
    status(|| {
        check!(attach);
        attach.spin = Duration::from_micros(microseconds);
        Ok(())
    })
}

/// Sets the options that a JSON object has. "background": true makes rejoin_subscription_new return
/// without waiting for the policy or the disk; the first read then gives REJOIN_EVENT_ATTACHED or
/// the failure. "serves" lists the methods of the agent's requests that this subscriber answers.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_options(
    attach: Option<&mut rejoin_attach>,
    options: CBytes,
) -> rejoin_status {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Options {
        background: Option<bool>,
        serves: Option<Vec<String>>,
    }

    status(|| {
        check!(attach, options);
        let Options { background, serves } = parse_options(options)?;
        if let Some(background) = background {
            attach.is_background = background;
        }
        if let Some(serves) = serves {
            attach.serves = serves;
        }
        Ok(())
    })
}
