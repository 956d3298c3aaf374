//! The streaming agent, written with the official Rust SDK. It stores nothing.

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, InitializeRequest, InitializeResponse, NewSessionRequest,
    NewSessionResponse, PromptRequest, PromptResponse, SessionNotification, SessionUpdate,
    StopReason, TextContent,
};
use agent_client_protocol::{Agent, Error, Stdio, on_receive_request};

use crate::harness::Result;
use crate::harness::workload::text;

pub const ROLE: &str = "sdk";

pub fn serve() -> Result<()> {
    let agent = Agent
        .v1()
        .on_receive_request(
            async |request: InitializeRequest, responder, _| {
                responder.respond(InitializeResponse::new(request.protocol_version))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |_: NewSessionRequest, responder, _| {
                responder.respond(NewSessionResponse::new("s"))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder, connection| {
                let [ContentBlock::Text(count)] = &request.prompt[..] else {
                    return Err(Error::invalid_params());
                };
                for number in 0..count.text.parse().map_err(Error::into_internal_error)? {
                    let chunk =
                        ContentChunk::new(ContentBlock::Text(TextContent::new(text(number))));
                    let update = SessionUpdate::AgentMessageChunk(chunk);
                    connection.send_notification(SessionNotification::new(
                        request.session_id.clone(),
                        update,
                    ))?;
                }
                responder.respond(PromptResponse::new(StopReason::EndTurn))
            },
            on_receive_request!(),
        );
    Ok(futures_executor::block_on(agent.connect_to(Stdio::new()))?)
}
