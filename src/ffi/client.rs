//! A client of a server elsewhere.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use serde_json::{Value, json};

use super::approver::{REJOIN_ALLOW, REJOIN_SELECTED, rejoin_decision};
use super::boundary::{
    CBytes, CText, before_first_thread, duration, free, give, give_string, parse_options, put,
    status,
};
use super::event::{
    REJOIN_EVENT_ANSWER, REJOIN_EVENT_ATTACHED, REJOIN_EVENT_CAUGHT_UP, REJOIN_EVENT_DISCONNECTED,
    REJOIN_EVENT_NONE, REJOIN_EVENT_QUESTION, REJOIN_EVENT_RECORD, REJOIN_EVENT_WITHDRAWN, closed,
    rejoin_event,
};
use super::handoff::Handoff;
use super::prompt::rejoin_prompt;
use super::record::rejoin_record;
use super::status::{Failure, REJOIN_ERR_STATE, Result, rejoin_status, status_of};
use crate::client::{Client, ClientEvent, Endpoint};
use crate::{Answer, Decision, Error, Offset, RecordBuf, threads};

/// A connection to one session of a server. After a lost connection it resumes on its own, so its
/// records have no gap and no duplicate.
pub struct rejoin_client {
    connecting: Arc<Handoff<Client>>,
    client: OnceLock<Client>,
    /// Asks the client's thread to make the descriptor readable at the next event. Dropping it ends
    /// that thread.
    watch: Sender<()>,
    reader: Mutex<Reader>,
}

/// It holds what the latest read lent.
struct Reader {
    record: Option<RecordBuf>,
    details: String,
    next_offset: u64,
    ending: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    cwd: Option<String>,
    session_id: Option<String>,
    from: Option<u64>,
    epoch: Option<String>,
    token: Option<String>,
}

fn endpoint(address: CText, token: Option<&str>) -> Result<Endpoint> {
    let path = address.path("address")?;
    let is_url = memchr::memmem::find(path.as_os_str().as_bytes(), b"://").is_some();
    let endpoint = if is_url {
        check!(address);
        Endpoint::websocket(address)?
    } else {
        Endpoint::unix(path)
    };
    Ok(token.into_iter().fold(endpoint, Endpoint::with_token))
}

/// Waits for an event only when asked to, and takes none, so that the client's own bounded queue
/// is the only one.
fn signal_events(
    events: &Receiver<ClientEvent>,
    watch: &Receiver<()>,
    readiness: &crate::threads::Readiness,
) {
    let mut select = Select::new();
    let has_event = select.recv(events);
    select.recv(watch);
    while watch.recv().is_ok() {
        if select.ready() == has_event {
            readiness.set();
        }
    }
}

fn describe_answer(result: crate::Result<Answer>) -> Value {
    match result {
        Ok(answer) => {
            let mut response = answer.fields().clone();
            response.insert("stopReason".to_owned(), json!(answer.stop_reason()));
            response.into()
        }
        Err(error) => {
            let mut details = json!({"status": status_of(&error), "message": error.to_string()});
            if let Error::Rpc(rpc) = error {
                details["code"] = rpc.code.into();
            }
            json!({"error": details})
        }
    }
}

impl rejoin_client {
    fn attached(&self) -> Result<&Client> {
        self.client.get().ok_or(Failure::Plain(
            REJOIN_ERR_STATE,
            "no read has given REJOIN_EVENT_ATTACHED yet",
        ))
    }

    fn reader(&self) -> Result<MutexGuard<'_, Reader>> {
        self.reader.try_lock().ok_or(Failure::Plain(
            REJOIN_ERR_STATE,
            "another thread is reading from the client",
        ))
    }

    /// The event, and its id if it has one.
    fn next(&self, reader: &mut Reader, timeout_ms: u64) -> Result<(rejoin_event, u64)> {
        reader.record = None;
        reader.details.clear();
        if let Some(ending) = &reader.ending {
            return Err(ending.clone());
        }
        let Some(client) = self.client.get() else {
            let connected = self.connecting.take(duration(timeout_ms))?;
            let client = self.client.get_or_init(|| connected);
            reader.details = json!({"sessionId": client.session()}).to_string();
            return Ok((REJOIN_EVENT_ATTACHED, 0));
        };
        let event = match client.events().recv_timeout(duration(timeout_ms)) {
            Ok(event) => event,
            Err(RecvTimeoutError::Disconnected) => ClientEvent::Closed(Err(Error::Disconnected)),
            Err(RecvTimeoutError::Timeout) => {
                // In this order, so that no wake-up is cleared that is still needed.
                self.connecting.readiness.clear();
                let _asked_already = self.watch.try_send(());
                return Err(Failure::timeout());
            }
        };
        Ok(match event {
            ClientEvent::Record(record) => {
                reader.next_offset = record.as_record().offset().get().saturating_add(1);
                reader.record = Some(record);
                (REJOIN_EVENT_RECORD, 0)
            }
            ClientEvent::CaughtUp => (REJOIN_EVENT_CAUGHT_UP, 0),
            ClientEvent::Question { id, call } => {
                reader.details = call.request().to_string();
                (REJOIN_EVENT_QUESTION, id)
            }
            ClientEvent::Withdrawn(id) => (REJOIN_EVENT_WITHDRAWN, id),
            ClientEvent::Answer { prompt, result } => {
                reader.details = describe_answer(result).to_string();
                (REJOIN_EVENT_ANSWER, prompt)
            }
            ClientEvent::Response { .. } => {
                return Err(Error::invalid("no request was made").into());
            }
            ClientEvent::Accepted { .. } | ClientEvent::Form { .. } => {
                return self.next(reader, timeout_ms);
            }
            ClientEvent::Disconnected => (REJOIN_EVENT_DISCONNECTED, 0),
            ClientEvent::Closed(reason) => {
                let ending = reason.map_or_else(Failure::from, |reason| closed(reason).1);
                return Err(reader.ending.insert(ending).clone());
            }
        })
    }
}

/// Starts to connect to a Unix socket's path or a ws:// URL, and returns at once. The first read
/// gives REJOIN_EVENT_ATTACHED or the failure. `options` is a JSON object: "cwd" creates a session;
/// "sessionId" follows one, perhaps with "from" and "epoch"; "token" goes with either.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_new(
    address: CText,
    options: CBytes,
    out: Option<&mut *mut rejoin_client>,
) -> rejoin_status {
    give(out, || {
        check!(options);
        let options: Options = parse_options(options)?;
        let endpoint = endpoint(address, options.token.as_deref())?;
        let from = Offset::new(options.from.unwrap_or(1).max(1));
        let is_resuming = options.from.is_some() || options.epoch.is_some();
        let connect: Box<dyn FnOnce() -> crate::Result<Client> + Send> =
            match (options.cwd, options.session_id) {
                (Some(cwd), None) if !is_resuming => Box::new(|| Client::create(endpoint, cwd)),
                (None, Some(id)) => {
                    let (id, epoch) = (id.parse()?, options.epoch.as_deref().map(Into::into));
                    Box::new(move || Client::resume(endpoint, &id, from, epoch))
                }
                _ => {
                    return Err(Failure::invalid(
                        "the options need either `cwd`, or `sessionId` with any `from` and `epoch`",
                    ));
                }
            };
        before_first_thread()?;
        let connecting = Arc::new(Handoff::new());
        // Made now, since the client sets it from its first event on.
        connecting.descriptor()?;
        let (watch, watching) = crossbeam_channel::bounded(1);
        let handoff = Arc::clone(&connecting);
        threads::spawn("client-fd", move || match connect() {
            Ok(client) => {
                let events = client.events().clone();
                handoff.put(Ok(client));
                signal_events(&events, &watching, &handoff.readiness);
            }
            Err(error) => handoff.put(Err(error.into())),
        })?;
        Ok(rejoin_client {
            connecting,
            client: OnceLock::new(),
            watch,
            reader: Mutex::new(Reader {
                record: None,
                details: String::new(),
                next_offset: from.get(),
                ending: None,
            }),
        })
    })
}

/// Disconnects, and leaves the session's turns running. It waits until what was sent is written, or
/// until 5 s pass with nothing written.
/// Threads: exclusive. Ownership: takes `client`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_free(client: Option<Box<rejoin_client>>) {
    free(client);
}

/// Waits for the next event, as rejoin_subscription_read does. For an event other than
/// REJOIN_EVENT_RECORD, `record` has only a payload, which is JSON or empty. ATTACHED has
/// "sessionId". QUESTION has the ACP permission request. ANSWER has "stopReason", or an "error"
/// with "status", "message" and perhaps "code". `id_or_null` gets the id of a question or a prompt.
/// Threads: any, one read at a time. Ownership: lends the record's text until the next read or the
/// free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_read(
    client: Option<&rejoin_client>,
    timeout_ms: u64,
    event: Option<&mut rejoin_event>,
    record: Option<&mut MaybeUninit<rejoin_record>>,
    id_or_null: Option<&mut u64>,
) -> rejoin_status {
    status(|| {
        check!(client, event, record);
        *event = REJOIN_EVENT_NONE;
        let reader = &mut *client.reader()?;
        let (found, id) = client.next(reader, timeout_ms)?;
        *event = found;
        put(id_or_null, id);
        record.write(match &reader.record {
            Some(record) => record.as_record().into(),
            None => rejoin_record::of_payload(&reader.details),
        });
        Ok(())
    })
}

/// A descriptor for your own poll loop, used as that of rejoin_subscription_descriptor is.
/// Threads: any. Ownership: lends the descriptor for the life of `client`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_descriptor(
    client: Option<&rejoin_client>,
    descriptor: Option<&mut c_int>,
) -> rejoin_status {
    status(|| {
        check!(client, descriptor);
        *descriptor = client.connecting.descriptor()?;
        Ok(())
    })
}

/// Sends a prompt without waiting, and gives the id that its REJOIN_EVENT_ANSWER will have. While
/// the connection is lost it is REJOIN_ERR_CLOSED, and nothing is kept for later.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_prompt(
    client: Option<&rejoin_client>,
    prompt: Option<&rejoin_prompt>,
    id_or_null: Option<&mut u64>,
) -> rejoin_status {
    status(|| {
        check!(client, prompt);
        put(
            id_or_null,
            client.attached()?.prompt(prompt.prompt.clone())?,
        );
        Ok(())
    })
}

/// Cancels all of the session's turns.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_cancel(client: Option<&rejoin_client>) -> rejoin_status {
    status(|| {
        check!(client);
        Ok(client.attached()?.cancel()?)
    })
}

/// Answers a question. REJOIN_SELECTED picks the option that is named. A late choice is ignored.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_decide(
    client: Option<&rejoin_client>,
    question_id: u64,
    decision: rejoin_decision,
    option_id_or_null: CText,
) -> rejoin_status {
    status(|| {
        check!(client);
        let decision = match (decision, option_id_or_null.optional("option_id")?) {
            (REJOIN_ALLOW, _) => Decision::Allow,
            (REJOIN_SELECTED, Some(option)) => Decision::Select(option.to_owned()),
            (REJOIN_SELECTED, None) => return Err(Failure::Null("option_id")),
            _ => Decision::Deny,
        };
        Ok(client.attached()?.choose(question_id, &decision)?)
    })
}

/// The options with which a later rejoin_client_new goes on after the last record that was read:
/// "sessionId", "from" and "epoch".
/// Threads: any, but not during a read. Ownership: gives `out`, for rejoin_string_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_client_position(
    client: Option<&rejoin_client>,
    out: Option<&mut *mut c_char>,
) -> rejoin_status {
    give_string(out, || {
        check!(client);
        let (from, client) = (client.reader()?.next_offset, client.attached()?);
        let (id, epoch) = (client.session(), client.epoch());
        Ok(json!({"sessionId": id, "from": from, "epoch": epoch.as_str()}).to_string())
    })
}
