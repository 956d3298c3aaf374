//! A host, and what it does to stored sessions.

use std::ffi::c_char;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::boundary::{CBytes, CText, before_first_thread, give, give_string, put, status};
use super::config::rejoin_config;
use super::methods::{self, Handle};
use super::open_hosts::OpenHost;
use super::status::{Failure, Result, rejoin_status};
use super::user_data::may_wait;
use crate::{Host, HostBuilder, Server, threads};

/// A set of sessions and the agent that serves them.
pub struct rejoin_host {
    pub(super) open: Arc<OpenHost>,
}

impl rejoin_host {
    fn new(
        config: Option<&rejoin_config>,
        open: impl FnOnce(HostBuilder) -> crate::Result<Host>,
    ) -> Result<Self> {
        before_first_thread()?;
        let default = rejoin_config::default();
        let config = config.unwrap_or(&default);
        let host = open(config.builder())?;
        Ok(Self {
            open: OpenHost::new(
                Server::new(host)
                    .merge_replay(config.merge_replay)
                    .acp_v2(config.acp_v2),
            )?,
        })
    }

    pub(super) fn host(&self) -> &Host {
        self.open.server.host()
    }
}

/// Opens a host that keeps its sessions in `directory`, which is created if need be.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_new(
    config_or_null: Option<&rejoin_config>,
    directory: CText,
    out: Option<&mut *mut rejoin_host>,
) -> rejoin_status {
    give(out, || {
        let directory = directory.path("directory")?;
        rejoin_host::new(config_or_null, |builder| builder.open(directory))
    })
}

/// Opens a host that keeps its sessions in memory.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_new_in_memory(
    config_or_null: Option<&rejoin_config>,
    out: Option<&mut *mut rejoin_host>,
) -> rejoin_status {
    give(out, || {
        rejoin_host::new(config_or_null, HostBuilder::in_memory)
    })
}

/// Cancels and answers every turn, syncs, and wakes every blocked read, wait and serve. It takes at
/// most about twice the cancel grace, and may be repeated. From an agent's or a turn's callback it
/// is REJOIN_ERR_WOULD_DEADLOCK. REJOIN_ERR_IO means that the host is closed, but that a session's
/// last records did not reach the disk.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_close(host: Option<&rejoin_host>) -> rejoin_status {
    status(|| {
        check!(host);
        host.open.close()
    })
}

/// Like rejoin_host_close, but a host that resumes turns leaves them to the next one.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_suspend(host: Option<&rejoin_host>) -> rejoin_status {
    status(|| {
        check!(host);
        host.open.end_by(Host::suspend)
    })
}

/// Closes the host and frees it; from a callback, the closing goes on in the background. Its other
/// handles stay valid until they are freed, and report REJOIN_ERR_CLOSED.
/// Threads: exclusive. Ownership: takes `host`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_free(host: Option<Box<rejoin_host>>) {
    status(|| {
        let Some(host) = host else { return Ok(()) };
        let result = host.open.close();
        if host.open.closed.load(SeqCst) {
            return result;
        }
        // Dropping it would not do: a listener may hold the host too.
        threads::spawn("close", move || drop(host.open.close()))?;
        Ok(())
    });
}

/// Cancels a session's turns, closes its subscriptions and removes it for good, damaged or not.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_delete(
    host: Option<&rejoin_host>,
    session_id: CText,
) -> rejoin_status {
    status(|| {
        check!(host, session_id);
        may_wait()?;
        Ok(host.host().delete(&session_id.parse()?)?)
    })
}

/// Checks every record of a session, and counts them. It writes nothing.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_verify(
    host: Option<&rejoin_host>,
    session_id: CText,
    records_or_null: Option<&mut u64>,
) -> rejoin_status {
    status(|| {
        check!(host, session_id);
        put(
            records_or_null,
            host.host().verify(&session_id.parse()?, |_, _| {})?,
        );
        Ok(())
    })
}

/// Rebuilds a damaged session from the records that can be read, counts those that cannot, and
/// keeps the damaged files aside. A session that is whole is left alone.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_repair(
    host: Option<&rejoin_host>,
    session_id: CText,
    lost_or_null: Option<&mut u64>,
) -> rejoin_status {
    status(|| {
        check!(host, session_id);
        may_wait()?;
        let repair = host.host().repair(&session_id.parse()?, |_, _| {})?;
        let lost = repair.iter().flat_map(|repair| &repair.lost);
        put(
            lost_or_null,
            lost.map(|range| range.end().get() - range.start().get() + 1)
                .sum(),
        );
        Ok(())
    })
}

/// Calls a method by its name, with a JSON object of params, and gives a JSON object. It waits for
/// the disk, unlike rejoin_queue_call, and asks no policy. docs/c-json.md has the methods, such
/// as create, list, search, transcript, fork, export, import, prune and steer.
/// Threads: any. Ownership: gives `out`, for rejoin_string_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_call(
    host: Option<&rejoin_host>,
    method: CText,
    params: CBytes,
    out: Option<&mut *mut c_char>,
) -> rejoin_status {
    give_string(out, || {
        check!(host, method, params);
        may_wait()?;
        let (result, handle) = methods::prepare(method, params)?.make(host.host())?;
        if let Some(Handle::Turn(_, turn)) = handle {
            turn.detach();
        }
        Ok(result)
    })
}

/// The host's counters, as a JSON object of numbers.
/// Threads: any. Ownership: gives `out`, for rejoin_string_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_stats(
    host: Option<&rejoin_host>,
    out: Option<&mut *mut c_char>,
) -> rejoin_status {
    give_string(out, || {
        check!(host);
        serde_json::to_string(&host.host().stats()).map_err(Failure::invalid)
    })
}

/// The host's counters and histograms, in Prometheus's text format.
/// Threads: any. Ownership: gives `out`, for rejoin_string_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_host_metrics(
    host: Option<&rejoin_host>,
    out: Option<&mut *mut c_char>,
) -> rejoin_status {
    give_string(out, || {
        check!(host);
        Ok(host.host().metrics().to_string())
    })
}
