//! Every bound and timeout, as a setting.

use std::time::Duration;

/// The bounds of a [`Host`](crate::Host) and of the servers in front of it. Past one, the answer is
/// [`Error::Limit`](crate::Error::Limit) with the field's name, and the connection and session
/// carry on.
///
/// ```
/// let mut limits = rejoin::Limits::default();
/// limits.turn_threads = 64;
/// ```
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Limits {
    /// The size of one line or record: 64 MiB. A record is never larger than 1 GiB.
    pub message_bytes: usize,
    /// The size of one message on a network connection that holds no grant: 64 KiB.
    pub guest_message_bytes: usize,
    /// The nesting of JSON arrays and objects: 128, which is also the most.
    pub json_depth: usize,
    /// Connections to one server: 1,024. A WebSocket listener leaves a sixteenth of them to the
    /// other transports.
    pub connections: usize,
    /// Network connections to one listener that hold no grant: 128.
    pub guest_connections: usize,
    /// Sessions that one connection is attached to: 16,384.
    pub attaches_per_connection: usize,
    /// Unanswered requests on one connection: 16,384.
    pub requests_per_connection: usize,
    /// Prompts and calls that one session's agent has not taken yet: 1,024.
    pub waiting_prompts: usize,
    /// The size of those prompts and calls: 128 MiB. The last one may pass it.
    pub waiting_bytes: usize,
    /// Agents that hold a thread, abandoned ones included: 4,096. One that is
    /// [suspended](crate::Agent::suspend) holds none, and is never refused one.
    pub agent_threads: usize,
    /// Threads that sync and allocate for all sessions, while there is that much to do: 32. As many
    /// again do the syncs that nobody waits for.
    pub disk_threads: usize,
    /// How soon a record that nobody waits for is on disk, while up to about 50 sessions stream:
    /// 100 ms. A host starts 1,000 such syncs a second, so twice the time holds for twice as many.
    pub sync_within: Duration,
    /// The same, however many sessions stream: 1 s. To keep it, a host syncs faster.
    pub busy_sync_within: Duration,
    /// Turn threads in the host, abandoned ones included: 8,192.
    pub turn_threads: usize,
    /// The stack of a turn thread: 2 MiB.
    pub turn_stack_bytes: usize,
    /// Policies that are running or hung: 64.
    pub policy_threads: usize,
    /// Sessions in memory at once: 16,384. Each takes a descriptor and two maps.
    pub loaded_sessions: usize,
    /// Sessions kept in memory though nothing uses them: 128.
    pub idle_sessions: usize,
    /// How long an unused session stays in memory: 60 s.
    pub idle_timeout: Duration,
    /// How long a session is quiet before its records are [packed](crate::Host::pack) in the
    /// background: 30 s. A busy one has its full segments packed as often. `None` turns that off.
    pub pack_after: Option<Duration>,
    /// How long a cancelled turn may take to stop. `None`, the default, leaves it to
    /// [`AgentFactory::cancel_grace`](crate::AgentFactory::cancel_grace).
    pub cancel_grace: Option<Duration>,
    /// How long a permission request waits before it is denied: 24 h.
    pub approval_timeout: Duration,
    /// How long a policy may take before its request is denied: 5 s.
    pub policy_timeout: Duration,
    /// How long a network connection may go without a grant, its handshake included: 10 s.
    pub guest_timeout: Duration,
    /// How often a WebSocket peer is pinged: 30 s. One that is silent for three intervals is
    /// dropped.
    pub ping_interval: Duration,
    /// Unread changes that a [`Feed`](crate::Feed) keeps: 16,384, which take about 1 MiB.
    pub feed_changes: usize,
    /// The stored sessions of one [`Owner`](crate::Owner): 10,000.
    pub sessions_per_owner: usize,
    /// One owner's turns in this host that run, wait or were abandoned: 256. Whatever this says,
    /// an owner gets at most half of `turn_threads`, and half of `agent_threads`.
    pub turns_per_owner: usize,
    /// The records in one owner's sessions: 10 GiB. At that size it gets no further session or
    /// turn. A turn that is running goes on.
    pub bytes_per_owner: u64,
    /// Owners that have [metrics](crate::Metrics::owners) of their own: 100. The rest share one entry.
    pub metered_owners: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: 64 << 20,
            guest_message_bytes: 64 << 10,
            json_depth: 128,
            connections: 1024,
            guest_connections: 128,
            attaches_per_connection: 16_384,
            requests_per_connection: 16_384,
            waiting_prompts: 1024,
            waiting_bytes: 128 << 20,
            agent_threads: 4096,
            disk_threads: 32,
            sync_within: Duration::from_millis(100),
            busy_sync_within: Duration::from_secs(1),
            turn_threads: 8192,
            turn_stack_bytes: 2 << 20,
            policy_threads: 64,
            loaded_sessions: 16_384,
            idle_sessions: 128,
            idle_timeout: Duration::from_secs(60),
            pack_after: Some(Duration::from_secs(30)),
            cancel_grace: None,
            approval_timeout: Duration::from_secs(24 * 60 * 60),
            policy_timeout: Duration::from_secs(5),
            guest_timeout: Duration::from_secs(10),
            ping_interval: Duration::from_secs(30),
            feed_changes: 16_384,
            sessions_per_owner: 10_000,
            turns_per_owner: 256,
            bytes_per_owner: 10 << 30,
            metered_owners: 100,
        }
    }
}
