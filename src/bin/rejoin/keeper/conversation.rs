//! What an editor and its keeper have said, as far as the next keeper must be told it again. It
//! does no I/O. A line that it cannot read passes as it is.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::time::UNIX_EPOCH;

use rejoin::RpcError;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

/// How the keeper begins an update, and the position that it ends one with.
const UPDATE: &[u8] = br#"{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":""#;
const OFFSET: &[u8] = br#""raxol.io":{"offset":"#;
const VENDOR: &str = "raxol.io";
const CLOSED: &str = "_raxol/session.closed";
const CANCEL_REQUEST: &str = "$/cancel_request";
/// Of the one request of our own that may be open.
const OWN_ID: &str = "rejoin/reconnect";

#[derive(Default)]
pub struct Conversation {
    /// The editor's `initialize`.
    hello: Option<Value>,
    speaks_v2: bool,
    /// By the JSON text of their ids.
    requests: BTreeMap<String, Pending>,
    sessions: BTreeMap<String, Attached>,
    /// The keeper's open requests, by the ids that the editor knows.
    questions: BTreeSet<u64>,
    /// Each keeper counts its requests from 0. The editor sees this added, so that its answer to a
    /// dead keeper's question cannot approve another.
    first_id: u64,
    next_id: u64,
    /// The response to our own request, until it is taken.
    own_response: Option<Result<(), String>>,
    /// The session being loaded again, if its history may hold a prompt that the editor has shown.
    skips_prompts_of: Option<String>,
}

enum Pending {
    Hello,
    /// With the session if the request names it, else its result does.
    Attach(Option<String>, Attached),
    Detach(String),
    Prompt(String),
    Other,
}

#[derive(Default)]
struct Attached {
    /// The folders and MCP servers that the editor gave.
    params: Map<String, Value>,
    /// Where the session ended when it gave them.
    given_at: u64,
    /// When it gave them, in Unix milliseconds.
    loaded_at: u64,
    is_offset_aware: bool,
    /// The last that the editor has.
    offset: u64,
    /// A stock editor is not sent its own prompts, so its latest lies after `offset`.
    has_prompted_since: bool,
    /// The keeper has said that it is shutting down, and the editor has not been told.
    is_shut: bool,
    /// The keeper has ended the attach, as for a redaction. A stock editor does not notice that, so
    /// it is attached again before its next prompt.
    is_detached: bool,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subject {
    session_id: Option<String>,
    offset: Option<u64>,
}

fn read<T: Default + for<'a> Deserialize<'a>>(json: Option<&RawValue>) -> T {
    json.and_then(|json| serde_json::from_str(json.get()).ok())
        .unwrap_or_default()
}

impl Conversation {
    /// Returns what the keeper is to get.
    pub fn editor_said<'a>(&mut self, line: &'a [u8]) -> Cow<'a, [u8]> {
        let Ok(message) = serde_json::from_slice::<Message>(line) else {
            return line.into();
        };
        let Some(method) = message.method.as_deref() else {
            let Some((text, id)) = number_in(message.id) else {
                return line.into();
            };
            self.questions.remove(&id);
            return match id.checked_sub(self.first_id) {
                Some(id) => with_number(line, text, id),
                None => Cow::default(),
            };
        };
        let session = read::<Subject>(message.params).session_id;
        let attached = || {
            let params: Map<String, Value> = read(message.params);
            let has_rider = params
                .get("_meta")
                .is_some_and(|meta| meta[VENDOR].is_object());
            Attached {
                loaded_at: UNIX_EPOCH.elapsed().map_or(0, |now| now.as_millis() as u64),
                is_offset_aware: has_rider || method.starts_with("_raxol/"),
                params,
                ..Attached::default()
            }
        };
        let mut load = None;
        let pending = match (method, session) {
            ("initialize", _) => {
                self.hello = Some(read(message.params));
                Pending::Hello
            }
            ("session/new" | "session/fork", _) => Pending::Attach(None, attached()),
            ("session/load" | "session/resume" | "_raxol/session.load", session @ Some(_)) => {
                Pending::Attach(session, attached())
            }
            ("session/close" | "session/delete", Some(session)) => Pending::Detach(session),
            ("_raxol/session.detach", Some(session)) => {
                self.sessions.remove(&session);
                Pending::Other
            }
            ("session/prompt", Some(session)) => {
                if (self.sessions.get(&session)).is_some_and(|own| own.is_detached) {
                    load = self.load_again(&session, true);
                }
                if let Some(attached) = self.sessions.get_mut(&session) {
                    attached.has_prompted_since = true;
                }
                Pending::Prompt(session)
            }
            _ => Pending::Other,
        };
        if let Some(id) = message.id {
            self.requests.insert(id.get().to_owned(), pending);
        }
        load.map_or(line.into(), |load| [&load[..], line].concat().into())
    }

    /// Takes back a line that did not reach the keeper.
    pub fn take_back(&mut self, line: &[u8]) {
        let request = request_id(line).and_then(|id| self.requests.remove(id));
        if matches!(request, Some(Pending::Hello)) {
            self.hello = None;
        }
    }

    /// Appends what the editor is to get to `out`.
    pub fn keeper_said(&mut self, line: &[u8], out: &mut Vec<u8>) {
        if let Some(rest) = line.strip_prefix(UPDATE) {
            if self.note_update(rest).is_none_or(|is_shown| is_shown) {
                out.extend_from_slice(line);
            }
            return;
        }
        let Ok(message) = serde_json::from_slice::<Message>(line) else {
            return out.extend_from_slice(line);
        };
        match (message.method.as_deref(), message.id) {
            (None, Some(id)) if read::<String>(Some(id)) == OWN_ID => {
                let why = |error: Value| error["message"].as_str().unwrap_or_default().to_owned();
                self.own_response = Some(message.error.map(why).map_or(Ok(()), Err));
                self.skips_prompts_of = None;
                return;
            }
            (None, Some(id)) => self.note_response(id, message.result),
            (Some(_), Some(_)) => {
                if let Some((text, id)) = number_in(message.id) {
                    let id = id.saturating_add(self.first_id);
                    self.questions.insert(id);
                    self.next_id = self.next_id.max(id.saturating_add(1));
                    return out.extend_from_slice(&with_number(line, text, id));
                }
            }
            (Some(CANCEL_REQUEST), None) => {
                if let Some(id) = read::<Value>(message.params)["requestId"].as_u64() {
                    let id = id.saturating_add(self.first_id);
                    self.questions.remove(&id);
                    return out.extend(notification(CANCEL_REQUEST, json!({"requestId": id})));
                }
            }
            (Some(CLOSED), None) => {
                let params: Value = read(message.params);
                let session = params["sessionId"].as_str().unwrap_or_default();
                match self.sessions.get_mut(session) {
                    Some(attached) if params["reason"] == "shutdown" => {
                        attached.is_shut = true;
                        return;
                    }
                    Some(attached) if params["reason"] == "failed" && !attached.is_offset_aware => {
                        attached.is_detached = true;
                    }
                    _ => drop(self.sessions.remove(session)),
                }
            }
            (Some("_raxol/session.record"), None) => {
                let Subject { session_id, offset } = read(message.params);
                if let Some(attached) = session_id.and_then(|id| self.sessions.get_mut(&id)) {
                    attached.offset = attached.offset.max(offset.unwrap_or(0));
                }
            }
            _ => {}
        }
        out.extend_from_slice(line);
    }

    /// Returns whether the editor is to see it. This is every update's path, so it parses nothing.
    fn note_update(&mut self, rest: &[u8]) -> Option<bool> {
        let session = str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()?;
        let attached = self.sessions.get_mut(session)?;
        // The position is the frame's last object, and holds no other.
        let start = (memchr::memrchr(b'{', rest)?).checked_sub(VENDOR.len() + 3)?;
        let position = rest[start..].strip_prefix(OFFSET)?;
        let digits = &position[..memchr::memchr(b',', position)?];
        attached.offset = (attached.offset).max(str::from_utf8(digits).ok()?.parse().ok()?);
        attached.has_prompted_since = false;
        let is_from_user = || memchr::memmem::find(position, br#""taint":"user""#).is_some();
        Some(self.skips_prompts_of.as_deref() != Some(session) || !is_from_user())
    }

    fn note_response(&mut self, id: &RawValue, result: Option<&RawValue>) {
        let Some(pending) = self.requests.remove(id.get()).filter(|_| result.is_some()) else {
            return;
        };
        match pending {
            Pending::Hello => self.speaks_v2 = read::<Value>(result)["protocolVersion"] == 2,
            Pending::Attach(session, mut attached) => {
                let (result, meta) = (read::<Value>(result), attached.params.get("_meta"));
                let is_attached = meta.is_none_or(|meta| meta[VENDOR]["historyPolicy"] != "none");
                // History precedes the response to a load, and follows that to a new session.
                if session.is_some() || attached.params.contains_key("sessionId") {
                    attached.offset = result["_meta"][VENDOR]["highWatermark"]
                        .as_u64()
                        .unwrap_or(0);
                    attached.given_at = attached.offset;
                }
                let session = session.or_else(|| result["sessionId"].as_str().map(Into::into));
                self.sessions
                    .extend(session.filter(|_| is_attached).map(|id| (id, attached)));
            }
            Pending::Detach(session) => drop(self.sessions.remove(&session)),
            Pending::Prompt(_) | Pending::Other => {}
        }
    }

    /// The keeper has gone. Returns the lines that withdraw its questions.
    pub fn lose_keeper(&mut self) -> Vec<u8> {
        (self.first_id, self.own_response) = (self.next_id, None);
        let withdrawal = |id| notification(CANCEL_REQUEST, json!({"requestId": id}));
        std::mem::take(&mut self.questions)
            .into_iter()
            .flat_map(withdrawal)
            .collect()
    }

    /// The `initialize` for a new keeper, and whether the response is ours and not the editor's.
    pub fn hello_again(&self) -> Option<(Vec<u8>, bool)> {
        let unanswered = (self.requests.iter()).find(|(_, own)| matches!(own, Pending::Hello));
        let id = unanswered.map_or_else(|| json!(OWN_ID).to_string(), |(id, _)| id.clone());
        Some((
            request(&id, "initialize", self.hello.as_ref()?),
            unanswered.is_none(),
        ))
    }

    pub fn sessions(&self) -> Vec<String> {
        self.sessions.keys().cloned().collect()
    }

    /// The request that attaches again: after what the editor has, or else at the tip.
    pub fn load_again(&mut self, session: &str, at_tip: bool) -> Option<Vec<u8>> {
        let attached = self.sessions.get_mut(session)?;
        (attached.is_shut, attached.is_detached) = (false, false);
        let is_prompting = |own: &Pending| matches!(own, Pending::Prompt(id) if id == session);
        let has_shown = attached.has_prompted_since || self.requests.values().any(is_prompting);
        self.skips_prompts_of =
            (has_shown && !attached.is_offset_aware && !self.speaks_v2).then(|| session.into());
        let mut params = attached.params.clone();
        params.retain(|name, _| !matches!(name.as_str(), "replayFrom" | "cursorId"));
        let mut params = Value::from(params);
        if !params["_meta"].is_object() {
            params["_meta"] = json!({});
        }
        let mut rider = match at_tip {
            true => json!({"historyPolicy": "tip"}),
            false => json!({"fromOffset": attached.offset.saturating_add(1)}),
        };
        rider["setupAsOf"] = attached.given_at.into();
        rider["loadedAt"] = attached.loaded_at.into();
        rider["stock"] = (!attached.is_offset_aware).into();
        if let Some(token) = params["_meta"][VENDOR].get("capability") {
            rider["capability"] = token.clone();
        }
        (params["_meta"][VENDOR], params["sessionId"]) = (rider, session.into());
        let method = if self.speaks_v2 {
            "session/resume"
        } else {
            "session/load"
        };
        Some(request(&json!(OWN_ID).to_string(), method, &params))
    }

    pub fn take_own_response(&mut self) -> Option<Result<(), String>> {
        self.own_response.take()
    }

    /// Returns the line that tells the editor.
    pub fn give_up(&mut self, session: &str, reason: &str) -> Vec<u8> {
        self.sessions.remove(session);
        notification(CLOSED, json!({"sessionId": session, "reason": reason}))
    }

    /// The answers that a keeper still owed when it went. `spares_hello` if the next one has that.
    pub fn fail_requests(&mut self, why: &str, spares_hello: bool) -> Vec<u8> {
        let mut lines = Vec::new();
        self.requests.retain(|id, pending| {
            let is_spared = spares_hello && matches!(pending, Pending::Hello);
            if !is_spared {
                lines.extend(failure(id, why));
            }
            is_spared
        });
        lines
    }

    /// No keeper follows. Returns the notices that were held back in case one did.
    pub fn end(&mut self) -> Vec<u8> {
        let shut = self.sessions.iter().filter(|(_, own)| own.is_shut);
        let shut = Vec::from_iter(shut.map(|(id, _)| id.clone()));
        shut.iter()
            .flat_map(|id| self.give_up(id, "shutdown"))
            .collect()
    }
}

/// The error response to a line, if it is a request.
pub fn refusal(line: &[u8], why: &str) -> Vec<u8> {
    request_id(line)
        .map(|id| failure(id, why))
        .unwrap_or_default()
}

fn request_id(line: &[u8]) -> Option<&str> {
    let message: Message = serde_json::from_slice(line).ok()?;
    message.method.and(message.id).map(RawValue::get)
}

fn number_in(id: Option<&RawValue>) -> Option<(&str, u64)> {
    id.and_then(|id| Some((id.get(), id.get().parse().ok()?)))
}

/// `old` is a slice of `line`, whose other bytes stay as they are.
fn with_number<'a>(line: &'a [u8], old: &str, new: u64) -> Cow<'a, [u8]> {
    let (new, start) = (new.to_string(), old.as_ptr().addr() - line.as_ptr().addr());
    match new == old {
        true => line.into(),
        false => [&line[..start], new.as_bytes(), &line[start + old.len()..]]
            .concat()
            .into(),
    }
}

fn notification(method: &str, params: Value) -> Vec<u8> {
    format!(
        "{}\n",
        json!({"jsonrpc": "2.0", "method": method, "params": params})
    )
    .into()
}

fn request(id: &str, method: &str, params: &Value) -> Vec<u8> {
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"{method}\",\"params\":{params}}}\n")
        .into()
}

fn failure(id: &str, why: &str) -> Vec<u8> {
    let error = json!({"code": RpcError::INTERNAL, "message": why, "data": {"reason": "closed"}});
    format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"error\":{error}}}\n").into()
}
