//! The settings of a host.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use super::agent::rejoin_agent;
use super::boundary::{CBytes, CText, duration, free, give, status};
use super::command::CommandLine;
use super::policy::{CallbackPolicy, rejoin_policy_callback};
use super::status::{Failure, rejoin_status};
use super::user_data::{UserData, rejoin_destructor};
use crate::access::{AccessRequest, Grant, Policy, TokenPolicy};
use crate::agents::{ChildAgent, Counter};
use crate::{BoxError, Durability, Host, HostBuilder, Limits};

/// When a record becomes visible.
pub type rejoin_durability = i32;
/// At once. It survives a killed process, and is synced within the limit sync_within.
pub const REJOIN_DURABILITY_DEFAULT: rejoin_durability = 0;
/// Once it is synced.
pub const REJOIN_DURABILITY_STRICT: rejoin_durability = 1;

/// The settings of a host. One may serve for many hosts.
#[derive(Default)]
pub struct rejoin_config {
    agent: Option<AgentSetting>,
    pub(super) policy: Option<PolicySetting>,
    limits: Limits,
    durability: Durability,
    read_only: bool,
    resumes_turns: bool,
    pub(super) merge_replay: bool,
    pub(super) acp_v2: bool,
    #[cfg(feature = "s3")]
    replication: Option<crate::Replication>,
}

enum AgentSetting {
    Callbacks(rejoin_agent),
    Command(CommandLine),
    Counter,
}

#[derive(Clone)]
pub(super) struct PolicySetting(Arc<dyn Policy>);

impl Policy for PolicySetting {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        self.0.authorize(request)
    }
}

impl rejoin_config {
    #[cfg(feature = "s3")]
    fn set_bucket(&mut self, url: &str, options: &str) -> Result<(), Failure> {
        self.replication = Some(super::bucket::replication(url, options)?);
        Ok(())
    }

    #[cfg(not(feature = "s3"))]
    fn set_bucket(&mut self, _url: &str, _options: &str) -> Result<(), Failure> {
        Err(crate::Error::Invalid("this library was built without the feature `s3`".into()).into())
    }

    pub(super) fn builder(&self) -> HostBuilder {
        let builder = Host::builder()
            .limits(self.limits.clone())
            .durability(self.durability)
            .read_only(self.read_only)
            .resume_turns(self.resumes_turns);
        #[cfg(feature = "s3")]
        let builder = (self.replication.iter().cloned()).fold(builder, HostBuilder::replicate);
        let builder = match &self.agent {
            Some(AgentSetting::Callbacks(agent)) => builder.factory(agent.clone()),
            Some(AgentSetting::Command(line)) => {
                builder.factory(ChildAgent::with_limits(line.command(), self.limits.clone()))
            }
            Some(AgentSetting::Counter) => builder.agent("counter", Counter::start),
            None => builder,
        };
        match &self.policy {
            Some(policy) => builder.policy(policy.clone()),
            None => builder,
        }
    }
}

/// The default settings: no agent, the default limits, and a policy that admits this process and
/// this user.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_new(out: Option<&mut *mut rejoin_config>) -> rejoin_status {
    give(out, || Ok(rejoin_config::default()))
}

/// Hosts that were made from it are not affected.
/// Threads: exclusive. Ownership: takes `config`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_free(config: Option<Box<rejoin_config>>) {
    free(config);
}

/// Sets the agent. With none, a host still stores, reads and serves sessions.
/// Threads: exclusive. Ownership: borrows; `agent` is copied as it is now, and the copy shares its
/// user data.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_agent(
    config: Option<&mut rejoin_config>,
    agent: Option<&rejoin_agent>,
) -> rejoin_status {
    status(|| {
        check!(config, agent);
        config.agent = Some(AgentSetting::Callbacks(agent.clone()));
        Ok(())
    })
}

/// Sets the agent to an existing ACP agent, which each host runs as a child process when first
/// needed, and again if it dies. `command` is a JSON object: "argv", an array whose first string is
/// looked up in PATH; perhaps "cwd"; and perhaps "env", an object of variables to set, or to remove
/// if null. The library reaps this child, so do not ignore SIGCHLD or wait for any child.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_command(
    config: Option<&mut rejoin_config>,
    command: CBytes,
) -> rejoin_status {
    status(|| {
        check!(config, command);
        config.agent = Some(AgentSetting::Command(CommandLine::parse(command)?));
        Ok(())
    })
}

/// Sets the reference agent, which needs no model. Its prompts: get, increment, reset, hold,
/// release, stream N [MS].
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_counter_agent(
    config: Option<&mut rejoin_config>,
) -> rejoin_status {
    status(|| {
        check!(config);
        config.agent = Some(AgentSetting::Counter);
        Ok(())
    })
}

/// Sets when a record becomes visible.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_durability(
    config: Option<&mut rejoin_config>,
    durability: rejoin_durability,
) -> rejoin_status {
    status(|| {
        check!(config);
        config.durability = match durability {
            REJOIN_DURABILITY_DEFAULT => Durability::default(),
            REJOIN_DURABILITY_STRICT => Durability::Strict,
            other => return Err(Failure::invalid(format!("{other} is not a durability"))),
        };
        Ok(())
    })
}

/// A read-only host serves sessions as they are. Another process may be writing them meanwhile.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_read_only(
    config: Option<&mut rejoin_config>,
    read_only: bool,
) -> rejoin_status {
    status(|| {
        check!(config);
        config.read_only = read_only;
        Ok(())
    })
}

/// Lets prompts outlive the host: after a crash or rejoin_host_suspend, the next host with this
/// setting goes on with them. A prompt is then on disk when the call that sends it returns. One
/// whose approver was a callback is resumed with one that denies every call. Threads: exclusive.
/// Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_resume_turns(
    config: Option<&mut rejoin_config>,
    resume: bool,
) -> rejoin_status {
    status(|| {
        check!(config);
        config.resumes_turns = resume;
        Ok(())
    })
}

/// Joins adjacent text chunks in the history that stock ACP clients are sent.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_merge_replay(
    config: Option<&mut rejoin_config>,
    merge: bool,
) -> rejoin_status {
    status(|| {
        check!(config);
        config.merge_replay = merge;
        Ok(())
    })
}

/// Speaks version 2 of ACP to clients that ask for it. That version is a preview, and what is sent
/// in it follows the preview until it is frozen.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_acp_v2(
    config: Option<&mut rejoin_config>,
    offer: bool,
) -> rejoin_status {
    status(|| {
        check!(config);
        config.acp_v2 = offer;
        Ok(())
    })
}

/// Keeps sessions in the bucket `s3://BUCKET/PREFIX`, with credentials, region and endpoint from
/// the REJOIN_STORE_* variables, or from where AWS's own tools find them. No process that the library
/// starts inherits the credentials that are used. The options are a JSON object of any of: "mode"
/// ("shared" or "backup"), "leaseMs", "advertise", "cacheBytes" and "instanceRole" (true to ask an EC2
/// instance's metadata service). It fails if the library was built without `s3`.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_bucket(
    config: Option<&mut rejoin_config>,
    url: CText,
    options_json_or_null: CText,
) -> rejoin_status {
    status(|| {
        check!(config, url);
        let options = options_json_or_null.optional("options_json")?;
        config.set_bucket(url, options.unwrap_or("{}"))
    })
}

/// Writes a JSON object and a NUL to `json`, which has `capacity` bytes: "AccessKeyId",
/// "SecretAccessKey", and perhaps "SessionToken" and "Expiration", a time in RFC 3339. It runs on a
/// thread of its own, and may block: before the first request, before the last credentials expire, and
/// when they are refused.
pub type rejoin_credentials_callback = Option<
    extern "C-unwind" fn(
        user_data: *mut c_void,
        json: *mut c_char,
        capacity: usize,
    ) -> rejoin_status,
>;

/// Takes the credentials of the bucket that has been set from this callback alone.
/// Threads: exclusive. Ownership: borrows `config`; takes `user_data`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_bucket_credentials(
    config: Option<&mut rejoin_config>,
    callback: rejoin_credentials_callback,
    user_data: *mut c_void,
    destroy: rejoin_destructor,
) -> rejoin_status {
    let data = UserData::new(user_data, destroy);
    status(|| {
        check!(config, callback);
        #[cfg(feature = "s3")]
        if let Some(bucket) = config.replication.take() {
            config.replication = Some(super::bucket::with_credentials(bucket, callback, data));
            return Ok(());
        }
        drop((config, callback, data));
        Err(Failure::invalid("no bucket has been set"))
    })
}

/// Sets a limit by its name. Sizes and counts: message_bytes, guest_message_bytes, json_depth,
/// connections, guest_connections, attaches_per_connection, requests_per_connection,
/// waiting_prompts, waiting_bytes, agent_threads, disk_threads, turn_threads, turn_stack_bytes,
/// policy_threads, loaded_sessions, idle_sessions, feed_changes, sessions_per_owner,
/// turns_per_owner, bytes_per_owner, metered_owners. Milliseconds: idle_timeout,
/// cancel_grace, approval_timeout, policy_timeout, guest_timeout, ping_interval, sync_within,
/// busy_sync_within, pack_after (REJOIN_FOREVER turns packing off).
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_limit(
    config: Option<&mut rejoin_config>,
    name: CText,
    value: u64,
) -> rejoin_status {
    status(|| {
        check!(config, name);
        let (limits, count, time) = (
            &mut config.limits,
            usize::try_from(value).unwrap_or(usize::MAX),
            duration(value),
        );
        match name {
            "message_bytes" => limits.message_bytes = count,
            "guest_message_bytes" => limits.guest_message_bytes = count,
            "json_depth" => limits.json_depth = count,
            "connections" => limits.connections = count,
            "guest_connections" => limits.guest_connections = count,
            "attaches_per_connection" => limits.attaches_per_connection = count,
            "requests_per_connection" => limits.requests_per_connection = count,
            "waiting_prompts" => limits.waiting_prompts = count,
            "waiting_bytes" => limits.waiting_bytes = count,
            "agent_threads" => limits.agent_threads = count,
            "disk_threads" => limits.disk_threads = count,
            "turn_threads" => limits.turn_threads = count,
            "turn_stack_bytes" => limits.turn_stack_bytes = count,
            "policy_threads" => limits.policy_threads = count,
            "loaded_sessions" => limits.loaded_sessions = count,
            "idle_sessions" => limits.idle_sessions = count,
            "feed_changes" => limits.feed_changes = count,
            "sessions_per_owner" => limits.sessions_per_owner = count,
            "turns_per_owner" => limits.turns_per_owner = count,
            "bytes_per_owner" => limits.bytes_per_owner = value,
            "metered_owners" => limits.metered_owners = count,
            "idle_timeout" => limits.idle_timeout = time,
            "cancel_grace" => limits.cancel_grace = Some(time),
            "pack_after" => limits.pack_after = (value != u64::MAX).then_some(time),
            "approval_timeout" => limits.approval_timeout = time,
            "policy_timeout" => limits.policy_timeout = time,
            "guest_timeout" => limits.guest_timeout = time,
            "ping_interval" => limits.ping_interval = time,
            "sync_within" => limits.sync_within = time,
            "busy_sync_within" => limits.busy_sync_within = time,
            other => return Err(Failure::invalid(format!("there is no limit `{other}`"))),
        }
        Ok(())
    })
}

/// Replaces the policy by one that admits only the holders of tokens, in this process too. The
/// keyring file is read now and for each request, so removing a key shuts out its tokens.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_keyring(
    config: Option<&mut rejoin_config>,
    path: CText,
) -> rejoin_status {
    status(|| {
        check!(config);
        let policy = TokenPolicy::new(path.path("path")?)?;
        config.policy = Some(PolicySetting(Arc::new(policy)));
        Ok(())
    })
}

/// Replaces the policy by your own. It judges every subscription and every client.
/// Threads: exclusive. Ownership: takes `user_data`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_config_set_policy(
    config: Option<&mut rejoin_config>,
    callback: rejoin_policy_callback,
    user_data: *mut c_void,
    destroy: rejoin_destructor,
) -> rejoin_status {
    let data = UserData::new(user_data, destroy);
    status(|| {
        check!(config, callback);
        let policy = CallbackPolicy { callback, data };
        config.policy = Some(PolicySetting(Arc::new(policy)));
        Ok(())
    })
}
