//! What goes into a turn.

use std::sync::OnceLock;

use serde_json::Value;

use super::boundary::{CBytes, CText, free, give, parse, rejoin_str, status, value};
use super::status::rejoin_status;
use crate::Prompt;
use crate::access::Actor;

/// What a caller asks of the agent: ACP content blocks, and who is asking.
pub struct rejoin_prompt {
    pub(super) prompt: Prompt,
    text: OnceLock<String>,
    blocks: OnceLock<String>,
    fields: OnceLock<String>,
}

impl From<Prompt> for rejoin_prompt {
    fn from(prompt: Prompt) -> Self {
        Self {
            prompt,
            text: OnceLock::new(),
            blocks: OnceLock::new(),
            fields: OnceLock::new(),
        }
    }
}

/// A prompt of one text block.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_new(
    text: CBytes,
    out: Option<&mut *mut rejoin_prompt>,
) -> rejoin_status {
    give(out, || {
        check!(text);
        Ok(Prompt::new(text).into())
    })
}

/// A prompt from a JSON array of ACP content blocks.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_new_json(
    blocks: CBytes,
    out: Option<&mut *mut rejoin_prompt>,
) -> rejoin_status {
    give(out, || {
        check!(blocks);
        Ok(Prompt::from_blocks(parse(blocks)?)?.into())
    })
}

/// Threads: exclusive. Ownership: takes `prompt`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_free(prompt: Option<Box<rejoin_prompt>>) {
    free(prompt);
}

/// Says who is asking. The default is "local".
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_set_actor(
    prompt: Option<&mut rejoin_prompt>,
    actor: CText,
) -> rejoin_status {
    status(|| {
        check!(prompt, actor);
        *prompt = prompt.prompt.clone().with_actor(Actor::new(actor)).into();
        Ok(())
    })
}

/// Makes the prompt safe to send twice: this actor's key, of 1 to 255 characters, gives the same
/// turn and its answer, also after a restart. With other content it is REJOIN_ERR_INVALID.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_set_retry_key(
    prompt: Option<&mut rejoin_prompt>,
    key: CText,
) -> rejoin_status {
    status(|| {
        check!(prompt, key);
        *prompt = prompt.prompt.clone().with_retry_key(key).into();
        Ok(())
    })
}

/// Adds a field for the agent, such as "_meta".
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_set_field(
    prompt: Option<&mut rejoin_prompt>,
    name: CText,
    json: CBytes,
) -> rejoin_status {
    status(|| {
        check!(prompt, name, json);
        *prompt = prompt.prompt.clone().with_field(name, parse(json)?).into();
        Ok(())
    })
}

/// The text of the text blocks, joined.
/// Threads: any. Ownership: lends the result until `prompt` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_text(prompt: Option<&rejoin_prompt>) -> rejoin_str {
    value(|| {
        check!(prompt);
        Ok(rejoin_str::lend(
            prompt.text.get_or_init(|| prompt.prompt.text()),
        ))
    })
}

/// The content blocks, as a JSON array.
/// Threads: any. Ownership: lends the result until `prompt` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_blocks(prompt: Option<&rejoin_prompt>) -> rejoin_str {
    value(|| {
        check!(prompt);
        Ok(rejoin_str::lend(prompt.blocks.get_or_init(|| {
            Value::from(prompt.prompt.blocks()).to_string()
        })))
    })
}

/// Who is asking.
/// Threads: any. Ownership: lends the result until `prompt` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_actor(prompt: Option<&rejoin_prompt>) -> rejoin_str {
    value(|| {
        check!(prompt);
        Ok(rejoin_str::lend(prompt.prompt.actor().id()))
    })
}

/// Whatever the caller sent beside the blocks, as a JSON object.
/// Threads: any. Ownership: lends the result until `prompt` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_prompt_fields(prompt: Option<&rejoin_prompt>) -> rejoin_str {
    value(|| {
        check!(prompt);
        Ok(rejoin_str::lend(prompt.fields.get_or_init(|| {
            Value::from(prompt.prompt.fields().clone()).to_string()
        })))
    })
}
