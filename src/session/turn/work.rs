//! What a turn's work can do, and the fence that takes it away.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::{Child, Command as Process};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::{Receiver, select};
use serde::Serialize;
use serde_json::{Value, json};

use super::approver::Patience;
use super::group::ProcessGroup;
use super::state::{Message, TurnEvent, TurnState};
use crate::error::{BoxError, Error, Result};
use crate::id::{Offset, TurnId};
use crate::session::prompt::{Answer, CancelReason};
use crate::session::records::log::Log;
use crate::session::records::scratch::with_json;
use crate::session::subscribe::registry::{FORM, Reach, Subscribers};
use crate::session::tool_call::{Approval, ToolCall};
use crate::threads;

pub(crate) type Job = Box<dyn FnOnce(&Work) -> Result<Answer, BoxError> + Send>;

/// A running turn, as its work sees it. Clone it for helper threads.
///
/// A thread cannot be killed, so a cancel fences it: every call here returns [`Error::Cancelled`]
/// from then on, those that were blocked included, and `?` unwinds the work. An update sent between
/// the cancel and the turn's answer is still journaled, so that work can close its tool calls.
///
/// ```
/// use std::time::Duration;
/// use rejoin::{Answer, BoxError, ToolCall, Work};
///
/// // For `turn.start(deploy)`.
/// fn deploy(work: &Work) -> Result<Answer, BoxError> {
///     work.think("The tests pass.")?;
///     let url = work.tool(&ToolCall::new("Deploy").sensitive(), || Ok("https://example.com".into()))?;
///     work.sleep(Duration::from_secs(5))?;
///     Ok(format!("It is live at {url}.").into())
/// }
/// ```
#[derive(Clone)]
pub struct Work {
    pub(crate) turn: Arc<TurnState>,
    pub(crate) log: Arc<Log>,
    pub(crate) subscribers: Arc<Subscribers>,
    pub(crate) approval_timeout: Duration,
}

impl Work {
    /// The turn's id.
    pub fn id(&self) -> TurnId {
        self.turn.id
    }

    /// Streams a chunk of the agent's message.
    #[inline]
    pub fn say(&self, text: &str) -> Result<Offset> {
        self.emit(|log, turn| log.chunk(turn, "agent_message_chunk", text))
    }

    /// Streams a chunk of the agent's reasoning.
    pub fn think(&self, text: &str) -> Result<Offset> {
        self.emit(|log, turn| log.chunk(turn, "agent_thought_chunk", text))
    }

    /// Streams any ACP session update: an object with a `sessionUpdate` member.
    pub fn update(&self, update: &impl Serialize) -> Result<Offset> {
        with_json(update, |update| self.update_json(update, None))
    }

    /// Streams an update that is JSON text already, with the `_meta` object of its notification.
    #[inline]
    pub fn update_json(&self, update: &str, meta: Option<&str>) -> Result<Offset> {
        self.emit(|log, turn| log.update(turn, update, meta))
    }

    /// Appends a record of your own kind, as [`Context::append`](crate::Context::append) does. It
    /// belongs to this turn, and once that is cancelled or over nothing is written.
    pub fn append(&self, kind: &str, payload: &str) -> Result<Offset> {
        self.emit(|log, turn| {
            self.check()
                .and_then(|()| log.custom(turn, kind, payload, false))
        })
    }

    pub(crate) fn keep_late_answer(&self, answer: Answer) {
        self.turn.late_answer.get_or_init(|| answer);
    }

    #[inline]
    fn emit(&self, write: impl FnOnce(&Log, Option<TurnId>) -> Result<Offset>) -> Result<Offset> {
        let mut writing = self.turn.writing.lock();
        if writing.is_sealed {
            return Err(Error::Cancelled);
        }
        match write(&self.log, Some(self.turn.id)) {
            Ok(_) if self.turn.is_fenced() => Err(Error::Cancelled),
            Err(error @ Error::Io { .. }) => {
                // A transcript with a hole in it must not end as if it were whole.
                writing.storage_failure.get_or_insert_with(|| error.clone());
                drop(writing);
                self.turn.abort(error.clone());
                Err(error)
            }
            written => written,
        }
    }

    /// Makes a tool call: announces it, asks the approver, runs it if allowed, and closes it with
    /// its output or error. A denial is [`Error::NotAllowed`] and the tool's own error is
    /// [`Error::ToolFailed`]. The turn can go on after either; with `?` it fails.
    pub fn tool(
        &self,
        call: &ToolCall,
        run: impl FnOnce() -> Result<String, BoxError>,
    ) -> Result<String> {
        self.check()?;
        let announced = self.update(&call.announcement());
        let result = announced.and_then(|_| self.approve(call)).and_then(|approval| {
            if !approval.is_allowed() {
                return Err(Error::NotAllowed);
            }
            self.update(
                &json!({"sessionUpdate": "tool_call_update", "toolCallId": call.id(), "status": "in_progress"}),
            )?;
            self.store_first_call()?;
            let output = catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
                drop(self.close_tool(call, "failed", "the tool panicked"));
                resume_unwind(panic)
            });
            output.map_err(|error| match Error::from_agent(&*error, Error::ToolFailed) {
                kept @ (Error::ToolFailed(_) | Error::Cancelled) => kept,
                other => Error::ToolFailed(other.to_string()),
            })
        });
        match &result {
            Ok(output) => self.close_tool(call, "completed", output),
            Err(Error::ToolFailed(why)) => self.close_tool(call, "failed", why),
            Err(error) => self.close_tool(call, "failed", &error.to_string()),
        }?;
        result
    }

    /// Or after a power cut, the turn could be resumed as one that had run no tool.
    fn store_first_call(&self) -> Result<()> {
        let tracking = &self.turn.tracking;
        if tracking.first_turn.is_some() && !tracking.has_stored_a_call.load(Ordering::SeqCst) {
            self.log.journal.sync()?;
            tracking.has_stored_a_call.store(true, Ordering::SeqCst);
            self.check()?;
        }
        Ok(())
    }

    fn close_tool(&self, call: &ToolCall, status: &str, text: &str) -> Result<Offset> {
        let content = json!([{"type": "content", "content": {"type": "text", "text": text}}]);
        let id = call.id();
        self.update(
            &json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status, "content": content}),
        )
    }

    /// Asks the turn's approver, on this thread. What is decided about a sensitive call is on disk
    /// when this returns.
    pub fn approve(&self, call: &ToolCall) -> Result<Approval> {
        self.approve_until(call, &crossbeam_channel::never())
    }

    /// Like `approve`, but the question is withdrawn, and denied, when `withdrawn` disconnects.
    pub fn approve_until(&self, call: &ToolCall, withdrawn: &Receiver<()>) -> Result<Approval> {
        // A turn is fenced before it is sealed, so these checks also keep records from following
        // its last.
        let mut writing = self.turn.writing.lock();
        self.check()?;
        let mut request = None;
        if call.is_sensitive() {
            request = Some(
                self.log
                    .permission_requested(Some(self.id()), call.request())?,
            );
            writing.questions.extend(request);
        }
        drop(writing);

        let patience = Patience {
            stops: [self.cancelled(), withdrawn],
            deadline: threads::after(self.approval_timeout),
        };
        let (approval, actor) = self
            .turn
            .approver
            .decide(call, request, &self.subscribers, &patience)
            .unzip();
        let approval = approval.unwrap_or_else(|| patience.undecided());

        let mut writing = self.turn.writing.lock();
        // The end of the turn resolves its open questions.
        self.check()?;
        if let Some(request) = request {
            self.log
                .permission_resolved(Some(self.id()), request, &approval, actor.as_ref())?;
            writing.questions.retain(|open| *open != request);
            drop(writing);
            self.log.journal.sync()?;
            self.check()?;
        }
        Ok(approval)
    }

    /// Calls a method of a controlling client, such as `fs/read_text_file`. `sessionId` is set in
    /// `params`, or left out if it is given as null, and then no guest is asked. It fails with
    /// [`Error::NoClient`] at once if no attached client offers the method, and as soon as that
    /// client leaves.
    pub fn request(&self, method: &str, params: Value) -> Result<Value> {
        self.request_until(method, params, Reach::Present, &crossbeam_channel::never())
    }

    pub(crate) fn request_until(
        &self,
        method: &str,
        params: Value,
        reach: Reach,
        withdrawn: &Receiver<()>,
    ) -> Result<Value> {
        self.check()?;
        let form = (method == FORM).then(|| self.open_form()).transpose()?;
        let stops = [self.cancelled(), withdrawn];
        let result = self.subscribers.request(method, params, reach, stops);
        if let Some(form) = form {
            self.close_form(form);
        }
        result
    }

    /// The record is how other processes know that the turn waits.
    fn open_form(&self) -> Result<Offset> {
        let mut writing = self.turn.writing.lock();
        self.check()?;
        let form = self.log.form_opened(self.id())?;
        writing.forms.push(form);
        Ok(form)
    }

    /// If it cannot be written, the person's answer still counts, and the turn's end closes the form.
    fn close_form(&self, form: Offset) {
        let mut writing = self.turn.writing.lock();
        if !writing.is_sealed && self.log.form_closed(self.id(), form).is_ok() {
            writing.forms.retain(|open| *open != form);
        }
    }

    /// Sends a message to [`Agent::message`](crate::Agent::message). It waits while 64 are unread.
    ///
    /// The agent gets it before its next prompt, but perhaps after this turn is answered. If the
    /// answer counts on what the agent does with it, wait for a reply with [`recv`](Self::recv).
    pub fn send(&self, message: impl Any + Send) -> Result<()> {
        let (count, unread) = &self.turn.channels().to_agent;
        select! {
            send(count, ()) -> _ => {}
            recv(self.cancelled()) -> _ => return Err(Error::Cancelled),
        }
        let event = TurnEvent::Message {
            turn: self.id(),
            message: Box::new(message),
            unread: unread.clone(),
        };
        // Under this lock, the message is either ahead of a cancel or not sent at all.
        let _control = self.turn.control.lock();
        self.check()?;
        self.turn.events.send(event);
        Ok(())
    }

    /// Waits for a message from [`RunningTurn::send`](crate::RunningTurn::send).
    pub fn recv(&self) -> Result<Message> {
        let message = select! {
            recv(self.messages()) -> message => message.ok(),
            recv(self.cancelled()) -> _ => None,
        };
        self.check().and(message.ok_or(Error::Cancelled))
    }

    /// The channel behind `recv`, for a `select!` of your own.
    pub fn messages(&self) -> &Receiver<Message> {
        &self.turn.channels().to_work.1
    }

    /// Sleeps, unless the turn is cancelled.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        if self.turn.fenced.wait_for(duration) {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Fails if the turn is cancelled or over.
    pub fn check(&self) -> Result<()> {
        if self.turn.is_fenced() {
            Err(Error::Cancelled)
        } else {
            Ok(())
        }
    }

    /// Disconnects when the turn is cancelled or over, for a `select!` of your own.
    pub fn cancelled(&self) -> &Receiver<()> {
        self.turn.fenced.channel()
    }

    /// Disconnects when the turn has been answered: for work that winds down after a cancel, the
    /// end of its grace.
    pub fn answered(&self) -> &Receiver<()> {
        self.turn.answered.channel()
    }

    /// Why the turn was cancelled, if it was.
    pub fn cancel_reason(&self) -> Option<CancelReason> {
        self.turn.cancel_reason.get().copied()
    }

    /// Runs `hook` on another thread if the turn is cancelled, to unblock what the library cannot.
    /// If it is cancelled already, the hook runs now. It is kept until the turn ends; for one that
    /// holds a socket, use [`on_cancel_scoped`](Self::on_cancel_scoped).
    pub fn on_cancel(&self, hook: impl FnOnce() + Send + 'static) {
        self.on_cancel_scoped(hook).id = None;
    }

    /// Like [`on_cancel`](Self::on_cancel), until the guard is dropped. That drops the hook too.
    ///
    /// ```
    /// use std::io::Read;
    /// use std::net::{Shutdown, TcpStream};
    ///
    /// fn read_reply(work: &rejoin::Work, mut socket: TcpStream) -> Result<String, rejoin::BoxError> {
    ///     let other = socket.try_clone()?;
    ///     let _guard = work.on_cancel_scoped(move || drop(other.shutdown(Shutdown::Both)));
    ///     let mut reply = String::new();
    ///     socket.read_to_string(&mut reply)?;
    ///     work.check()?;
    ///     Ok(reply)
    /// }
    /// ```
    pub fn on_cancel_scoped(&self, hook: impl FnOnce() + Send + 'static) -> CancelGuard {
        let mut control = self.turn.control.lock();
        let mut id = None;
        if self.turn.is_fenced() {
            drop(control);
            hook();
        } else {
            id = Some(control.hooks.add(Box::new(hook)));
        }
        CancelGuard {
            turn: Arc::clone(&self.turn),
            id,
        }
    }

    /// Starts a process in the turn's process group, all of which is killed if the turn is
    /// cancelled or fails, or if we die meanwhile. What is still running when the turn is answered
    /// is left to run.
    ///
    /// It starts with no signal blocked. One that you start yourself on a thread of the library's
    /// inherits that thread's mask, which blocks SIGTERM and SIGINT.
    pub fn spawn(&self, command: &mut Process) -> Result<Child> {
        let failed = |error| Error::io("start a process", error);
        self.check()?;
        // The lock is not held while a process starts, or a slow start would hold up a cancel.
        let fresh = if self.turn.control.lock().group.is_none() {
            Some(ProcessGroup::new().map_err(failed)?)
        } else {
            None
        };
        let group = {
            let mut control = self.turn.control.lock();
            if control.group.is_none() && !self.turn.is_fenced() {
                control.group = fresh.map(Arc::new);
            }
            control.group.clone().ok_or(Error::Cancelled)?
        };
        let mut child = group.spawn(command).map_err(failed)?;
        if let Err(cancelled) = self.check() {
            group.kill();
            drop(child.wait());
            return Err(cancelled);
        }
        Ok(child)
    }
}

impl fmt::Debug for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Work").field(&self.id()).finish()
    }
}

/// Removes a [cancel hook](Work::on_cancel_scoped) when it is dropped, unless that has been
/// started.
#[must_use = "dropping the guard removes the hook"]
pub struct CancelGuard {
    turn: Arc<TurnState>,
    id: Option<u64>,
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        let _dropped_outside_the_lock = self
            .id
            .and_then(|id| self.turn.control.lock().hooks.remove(id));
    }
}

impl fmt::Debug for CancelGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CancelGuard").field(&self.turn.id).finish()
    }
}
