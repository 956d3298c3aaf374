//! The flags of `serve` that bound each tenant.

use clap::Args;
use rejoin::Limits;

use crate::library_args::size;

#[derive(Args, Default)]
pub struct TenantLimits {
    /// The most sessions that one tenant may store [default: 10000]
    #[arg(long, value_name = "N")]
    tenant_sessions: Option<usize>,
    /// The most turns that one tenant may have running or waiting on this host [default: 256]
    #[arg(long, value_name = "N")]
    tenant_turns: Option<usize>,
    /// The size at which a tenant gets no further session or turn [default: 10GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    tenant_size: Option<u64>,
}

impl TenantLimits {
    pub fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.sessions_per_owner = self.tenant_sessions.unwrap_or(limits.sessions_per_owner);
        limits.turns_per_owner = self.tenant_turns.unwrap_or(limits.turns_per_owner);
        limits.bytes_per_owner = self.tenant_size.unwrap_or(limits.bytes_per_owner);
        limits
    }
}
