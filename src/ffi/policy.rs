//! An attach policy made of a C callback, and the grants that it hands out.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use super::boundary::{CBytes, CText, c_string, free, give, nullable, rejoin_str, status, value};
use super::params::Params;
use super::status::{Failure, Result, outcome_of, rejoin_status};
use super::user_data::UserData;
use crate::BoxError;
use crate::access::{AccessRequest, Actor, Grant, Operation, Policy, Scope, Transport};

/// How a client is connected. It comes from the connection, never from the client.
pub type rejoin_transport = i32;
/// Anything that is not listed. The default policy denies it.
pub const REJOIN_TRANSPORT_UNKNOWN: rejoin_transport = 0;
/// A subscription in this process.
pub const REJOIN_TRANSPORT_PROCESS: rejoin_transport = 1;
/// Descriptors that the host trusts, such as its standard input and output.
pub const REJOIN_TRANSPORT_STDIO: rejoin_transport = 2;
pub const REJOIN_TRANSPORT_UNIX: rejoin_transport = 3;
pub const REJOIN_TRANSPORT_WEBSOCKET: rejoin_transport = 4;

/// What a grant allows. Each scope includes those before it.
pub type rejoin_scope = i32;
/// Read history and live records.
pub const REJOIN_SCOPE_ATTACH: rejoin_scope = 1;
/// Also answer permission requests.
pub const REJOIN_SCOPE_APPROVE: rejoin_scope = 2;
/// Also prompt, cancel, configure, close and delete.
pub const REJOIN_SCOPE_CONTROL: rejoin_scope = 3;

pub(super) fn transport_from(transport: rejoin_transport) -> Result<Transport> {
    Ok(match transport {
        REJOIN_TRANSPORT_UNKNOWN => Transport::Unknown,
        REJOIN_TRANSPORT_PROCESS => Transport::Process,
        REJOIN_TRANSPORT_STDIO => Transport::Stdio,
        REJOIN_TRANSPORT_UNIX => Transport::Unix { uid: None },
        REJOIN_TRANSPORT_WEBSOCKET => Transport::WebSocket,
        other => return Err(Failure::invalid(format!("{other} is not a transport"))),
    })
}

pub(super) fn scope_from(scope: rejoin_scope) -> Result<Scope> {
    Ok(match scope {
        REJOIN_SCOPE_ATTACH => Scope::Attach,
        REJOIN_SCOPE_APPROVE => Scope::Approve,
        REJOIN_SCOPE_CONTROL => Scope::Control,
        other => return Err(Failure::invalid(format!("{other} is not a scope"))),
    })
}

/// What a policy decides on. Only the library makes these, and a later release may add fields at
/// the end.
#[repr(C)]
pub struct rejoin_access_request {
    /// The session as the client named it; it need not exist. It is NULL for "create", "list" and
    /// "administer". A grant for those gives rights over all sessions, unless it is a tenant's.
    session_id: *const c_char,
    /// Who the host says that the client is, or NULL.
    actor: *const c_char,
    /// The token that the client brought, or NULL.
    token: *const c_char,
    /// The first offset that the client wants.
    first_offset: u64,
    /// The user id of a Unix socket's peer, or -1.
    uid: i64,
    transport: rejoin_transport,
    /// What the client asks to do, such as "create", "list", "attach" or "prompt". For the named
    /// session's owner, call the method "info".
    operation: *const c_char,
}

/// A policy's yes.
pub struct rejoin_grant(pub(super) Grant);

/// Admits a request by storing a grant, which the library takes, and returning REJOIN_OK. Anything
/// else denies, and so does taking longer than the limit policy_timeout. It runs on a thread of its
/// own, perhaps on several at once.
pub type rejoin_policy_callback = Option<
    extern "C-unwind" fn(
        user_data: *mut c_void,
        request: &rejoin_access_request,
        grant: &mut Option<Box<rejoin_grant>>,
    ) -> rejoin_status,
>;

pub(super) struct CallbackPolicy {
    pub(super) callback: extern "C-unwind" fn(
        *mut c_void,
        &rejoin_access_request,
        &mut Option<Box<rejoin_grant>>,
    ) -> rejoin_status,
    pub(super) data: UserData,
}

thread_local! {
    /// The request that this thread's callback is deciding on.
    static JUDGED: RefCell<Option<AccessRequest>> = const { RefCell::new(None) };
}

/// Adds what a tenant's token is checked against, and a callback has no way to pass on: the
/// operation and the stored owner. Outside a policy there is neither, so such a token is refused.
pub(super) fn as_judged(request: AccessRequest) -> AccessRequest {
    let judged = JUDGED.with_borrow(Clone::clone);
    match judged.filter(|judged| judged.session() == request.session()) {
        Some(judged) => request
            .with_operation(judged.operation())
            .finding_owner(move || Ok(judged.owner().cloned())),
        None => request,
    }
}

impl Policy for CallbackPolicy {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        // C would judge only the part before a NUL.
        let whole = |text: Option<&str>| {
            text.map(CString::new)
                .transpose()
                .map_err(|_| "the request holds a NUL")
        };
        let (session_id, token) = (whole(request.session())?, whole(request.capability())?);
        let actor = whole(request.actor().map(Actor::id))?;
        let (transport, uid) = match request.transport() {
            Transport::Process => (REJOIN_TRANSPORT_PROCESS, None),
            Transport::Stdio => (REJOIN_TRANSPORT_STDIO, None),
            Transport::Unix { uid } => (REJOIN_TRANSPORT_UNIX, uid),
            Transport::WebSocket => (REJOIN_TRANSPORT_WEBSOCKET, None),
            Transport::Unknown => (REJOIN_TRANSPORT_UNKNOWN, None),
        };
        JUDGED.set(Some(request.clone()));
        let operation = c_string(request.operation().as_str());
        let request = rejoin_access_request {
            session_id: nullable(&session_id),
            actor: nullable(&actor),
            token: nullable(&token),
            first_offset: request.first_offset().get(),
            uid: uid.map_or(-1, i64::from),
            transport,
            operation: operation.as_ptr(),
        };
        let mut grant = None;
        let outcome = outcome_of(|| (self.callback)(self.data.get(), &request, &mut grant));
        JUDGED.take();
        outcome?;
        Ok(grant.ok_or("the policy gave no grant")?.0)
    }
}

/// A grant for the session that was asked for. `provenance` says what vouches for it.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_new(
    session_id_or_null: CText,
    actor: CText,
    scope: rejoin_scope,
    provenance: CText,
    out: Option<&mut *mut rejoin_grant>,
) -> rejoin_status {
    give(out, || {
        check!(actor, provenance);
        let session_id = session_id_or_null.optional("session_id")?;
        Ok(rejoin_grant(Grant::new(
            session_id,
            Actor::new(actor),
            scope_from(scope)?,
            provenance,
        )))
    })
}

/// Threads: exclusive. Ownership: takes `grant`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_free(grant: Option<Box<rejoin_grant>>) {
    free(grant);
}

/// Ends the grant, and any subscription that holds it, at this time.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_set_expiry(
    grant: Option<&mut rejoin_grant>,
    unix_ms: u64,
) -> rejoin_status {
    status(|| {
        check!(grant);
        let expiry = UNIX_EPOCH.checked_add(Duration::from_millis(unix_ms));
        grant.0 = grant
            .0
            .clone()
            .with_expiry(expiry.ok_or_else(|| Failure::invalid("the expiry is too far off"))?);
        Ok(())
    })
}

/// Marks its holder as a guest, as a token does. A guest's load changes no session's folder or MCP
/// servers, and a guest is not sent what an agent asks of its owner.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_set_guest(grant: Option<&mut rejoin_grant>) -> rejoin_status {
    status(|| {
        check!(grant);
        grant.0.is_guest = true;
        Ok(())
    })
}

/// Narrows a grant by what a JSON object has. "tenant" holds it to one owner's sessions, and makes
/// the sessions that its holder creates that owner's. "folder" is where those work. "except" lists
/// operations that it does not allow, whatever its scope.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_set_options(
    grant: Option<&mut rejoin_grant>,
    options: CBytes,
) -> rejoin_status {
    status(|| {
        check!(grant, options);
        let options = Params::parse(options, &["tenant", "folder", "except"])?;
        let (tenant, folder) = (
            options.present("tenant")?,
            options.present::<PathBuf>("folder")?,
        );
        let except: Vec<Operation> = options.present("except")?.unwrap_or_default();
        let narrowed = tenant.into_iter().fold(grant.0.clone(), Grant::for_tenant);
        let narrowed = folder.into_iter().fold(narrowed, Grant::in_folder);
        grant.0 = except.into_iter().fold(narrowed, Grant::except);
        Ok(())
    })
}

/// When it ends, in Unix milliseconds, or REJOIN_FOREVER.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_expiry(grant: Option<&rejoin_grant>) -> u64 {
    value(|| {
        check!(grant);
        let expiry = grant
            .0
            .expiry()
            .map(|expiry| expiry.duration_since(UNIX_EPOCH).unwrap_or_default());
        Ok(expiry
            .and_then(|expiry| expiry.as_millis().try_into().ok())
            .unwrap_or(u64::MAX))
    })
}

/// Who holds it.
/// Threads: any. Ownership: lends the result until `grant` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_actor(grant: Option<&rejoin_grant>) -> rejoin_str {
    value(|| {
        check!(grant);
        Ok(rejoin_str::lend(grant.0.actor().id()))
    })
}

/// What it allows.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_grant_scope(grant: Option<&rejoin_grant>) -> rejoin_scope {
    value(|| {
        check!(grant);
        Ok(match grant.0.scope() {
            Scope::Attach => REJOIN_SCOPE_ATTACH,
            Scope::Approve => REJOIN_SCOPE_APPROVE,
            Scope::Control => REJOIN_SCOPE_CONTROL,
        })
    })
}
