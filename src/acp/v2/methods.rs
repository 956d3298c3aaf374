//! What version 2 does in its own way, once a request has been let through.

use serde_json::{Map, Value, json};

use super::activity::Activity;
use super::commands;
use super::messages::MessageId;
use super::output::Output;
use super::projection::{Opening, Projection, Start};
use super::settings::{Group, Settings};
use crate::acp::connection::Lane;
use crate::acp::fields::set;
use crate::acp::method::Method;
use crate::acp::methods;
use crate::acp::outbox::{Attachment, Audience, Reply};
use crate::acp::projector::Projector;
use crate::acp::request::{Dialect, Request};
use crate::acp::view::View;
use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::session::Session;

pub(super) struct Version2 {
    pub(super) has_replay_from: bool,
}

impl Dialect for Version2 {
    fn serve(&self, request: Request, reply: &mut Reply) -> Result<()> {
        match request.method {
            Method::Configure => set_config_option(request, reply),
            Method::Status => status(request, reply),
            Method::Close | Method::Archive => {
                request.connection.set_closed(&request.session_id()?, true);
                methods::serve(request, reply)
            }
            _ => methods::serve(request, reply),
        }
    }

    fn projector(
        &self,
        _: Method,
        session: &Session,
        attachment: &mut Attachment,
    ) -> Box<dyn Projector> {
        let watermark = attachment.subscription.high_watermark().get();
        // Read after the watermark, or a change just before that would be in neither the response
        // nor the live records.
        let result = attachment.response.result();
        for (name, value) in session.loaded.settings().unwrap_or_default() {
            if name != "_meta" {
                set(result, &name, value);
            }
        }
        let settings = Settings(result.clone());
        let commands = commands::latest(&session.loaded, watermark);
        set(result, "availableCommands", commands);
        let start = Start {
            opening: match (attachment.is_new, self.has_replay_from) {
                (true, _) => Opening::New,
                (false, true) => Opening::Replay,
                (false, false) => Opening::Resume,
            },
            from: attachment.subscription.next_offset().get(),
            watermark,
            settings,
            is_for_owner: attachment.is_for_owner,
        };
        let is_offset_aware = attachment.audience == Audience::OffsetAware;
        let output = Output::new(session.id(), is_offset_aware, attachment.merges);
        Box::new(Projection::new(
            &session.loaded,
            start,
            output,
            View::new(session, attachment),
        ))
    }

    fn setter(
        &self,
        settings: Map<String, Value>,
        params: &mut Map<String, Value>,
    ) -> Result<Option<&'static str>> {
        Ok(to_group(&Settings(settings.into()), params)?.map(|group| group.method))
    }

    fn receipt(&self) -> Option<fn(TurnId) -> Value> {
        Some(|turn| json!({"messageId": MessageId::Prompt(turn).text()}))
    }
}

fn status(request: Request, reply: &mut Reply) -> Result<()> {
    let (host, id) = (request.host().clone(), request.session_id()?);
    reply.rewrite_with(move |result| {
        let mut result = result?;
        if result["status"] == "open"
            && let Some(session) = host.loaded(&id)
        {
            let journal = session.loaded.journal();
            let watermark = journal.high();
            result["state"] = Activity::at(journal, watermark)?.snapshot(journal, watermark);
        }
        Ok(result)
    });
    methods::serve(request, reply)
}

fn set_config_option(mut request: Request, reply: &mut Reply) -> Result<()> {
    methods::strip_setup(&mut request);
    let value = read_choice(&mut request.params)?;
    let id = request.session_id()?;
    request.defer(
        Lane::Session(id.clone()),
        reply,
        move |mut request, reply| {
            let session = request.open_for_agent(&id, &crossbeam_channel::never())?;
            let settings = Settings(session.loaded.settings()?.into());
            let made = to_group(&settings, &mut request.params)?;
            if let Some(group) = made {
                request.name = group.method.to_owned();
            }
            let loaded = std::sync::Arc::clone(&session.loaded);
            reply.rewrite_with(move |result| {
                let mut result = Some(result?).filter(Value::is_object).unwrap_or(json!({}));
                // One choice may have changed other settings too.
                let mut settings = loaded
                    .settings()
                    .map_or(settings, |now| Settings(now.into()));
                settings.note(&result);
                if let Some(group) = made {
                    settings.select(group, &value);
                }
                result["configOptions"] = settings.options().into();
                Ok(result)
            });
            if session.loaded.is_copy() {
                return methods::serve(request, reply);
            }
            request.hand_to_agent(&session, reply)
        },
    )
}

/// If the option stands for a mode or a model, makes the params those of its own method.
fn to_group(
    settings: &Settings,
    params: &mut Map<String, Value>,
) -> Result<Option<&'static Group>> {
    let [option, value] =
        ["configId", "value"].map(|name| params.get(name).cloned().unwrap_or_default());
    let Some((group, is_offered)) = settings.group_of(&option, &value) else {
        return Ok(None);
    };
    if !is_offered {
        return Err(Error::Invalid(format!("{option} has no such value")));
    }
    params.retain(|name, _| name == "sessionId" || name == "_meta");
    params.insert(group.param.to_owned(), value);
    Ok(Some(group))
}

/// Returns the value. Version 1 gives an id no `type`.
pub(super) fn read_choice(params: &mut Map<String, Value>) -> Result<Value> {
    let field = |name| params.get(name).cloned().unwrap_or_default();
    let (option, value) = (field("configId"), field("value"));
    if !option.is_string() {
        return Err(Error::invalid("`configId` must be a string"));
    }
    match (field("type").as_str(), &value) {
        (Some("id"), Value::String(_)) => drop(params.shift_remove("type")),
        (Some("boolean"), Value::Bool(_)) => {}
        _ => {
            return Err(Error::invalid(
                "`type` must be `id` with a string as `value`, or `boolean` with a boolean",
            ));
        }
    }
    Ok(value)
}
