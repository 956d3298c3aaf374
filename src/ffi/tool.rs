//! Tool calls: describing one, asking about it and running it.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use super::boundary::{CBytes, CText, c_string, free, give, parse, put, rejoin_str, status, value};
use super::status::{outcome_of, rejoin_status};
use super::work::rejoin_work;
use crate::{Error, ToolCall};

/// A tool call that an agent wants to make.
pub struct rejoin_tool_call {
    call: ToolCall,
    request: OnceLock<String>,
}

impl From<ToolCall> for rejoin_tool_call {
    fn from(call: ToolCall) -> Self {
        Self {
            call,
            request: OnceLock::new(),
        }
    }
}

/// What a tool has to show.
pub struct rejoin_tool_output(String);

/// Runs a tool, on the calling thread. Any status but REJOIN_OK fails the call. `output` lasts
/// until it returns.
pub type rejoin_tool_callback = Option<
    extern "C-unwind" fn(user_data: *mut c_void, output: &mut rejoin_tool_output) -> rejoin_status,
>;

/// A call with a fresh id, whose options are "allow" and "reject". A person is asked only about a
/// sensitive one.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_new(
    title: CBytes,
    sensitive: bool,
    out: Option<&mut *mut rejoin_tool_call>,
) -> rejoin_status {
    give(out, || {
        check!(title);
        let call = ToolCall::new(title);
        Ok(if sensitive { call.sensitive() } else { call }.into())
    })
}

/// A sensitive call with options of your own, from the params of an ACP session/request_permission.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_new_json(
    request: CBytes,
    out: Option<&mut *mut rejoin_tool_call>,
) -> rejoin_status {
    give(out, || {
        check!(request);
        Ok(ToolCall::from_request(parse(request)?)?.into())
    })
}

/// Threads: exclusive. Ownership: takes `call`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_free(call: Option<Box<rejoin_tool_call>>) {
    free(call);
}

/// Sets a field of the ACP tool call, such as "kind", "rawInput" or "locations".
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_set_field(
    call: Option<&mut rejoin_tool_call>,
    name: CText,
    json: CBytes,
) -> rejoin_status {
    status(|| {
        check!(call, name, json);
        *call = call.call.clone().with_field(name, parse(json)?).into();
        Ok(())
    })
}

/// Threads: any. Ownership: lends the result until `call` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_id(call: Option<&rejoin_tool_call>) -> rejoin_str {
    value(|| {
        check!(call);
        Ok(rejoin_str::lend(call.call.id()))
    })
}

/// What it does, for a person.
/// Threads: any. Ownership: lends the result until `call` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_title(call: Option<&rejoin_tool_call>) -> rejoin_str {
    value(|| {
        check!(call);
        Ok(rejoin_str::lend(call.call.title()))
    })
}

/// Whether a person should be asked about it.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_is_sensitive(call: Option<&rejoin_tool_call>) -> bool {
    value(|| {
        check!(call);
        Ok(call.call.is_sensitive())
    })
}

/// The whole ACP permission request, as a JSON object with "toolCall" and "options".
/// Threads: any. Ownership: lends the result until `call` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_call_request(call: Option<&rejoin_tool_call>) -> rejoin_str {
    value(|| {
        check!(call);
        Ok(rejoin_str::lend(
            call.request.get_or_init(|| call.call.request().to_string()),
        ))
    })
}

/// Adds text to what the tool call is closed with.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_tool_output_write(
    output: Option<&mut rejoin_tool_output>,
    text: CBytes,
) -> rejoin_status {
    status(|| {
        check!(output, text);
        output.0.push_str(text);
        Ok(())
    })
}

/// Makes a tool call: announces it, asks the approver, runs `callback` if allowed, and closes the
/// call with its output or error. A denial is REJOIN_ERR_NOT_ALLOWED.
/// Threads: any. Ownership: borrows, `user_data` too.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_work_tool(
    work: Option<&rejoin_work>,
    call: Option<&rejoin_tool_call>,
    callback: rejoin_tool_callback,
    user_data: *mut c_void,
) -> rejoin_status {
    status(|| {
        check!(work, call, callback);
        let mut output = rejoin_tool_output(String::new());
        work.work.tool(&call.call, || {
            outcome_of(|| callback(user_data, &mut output)).map(|()| output.0)
        })?;
        Ok(())
    })
}

/// Only asks the approver: REJOIN_OK allows, and a denial is REJOIN_ERR_NOT_ALLOWED. Either way
/// `option_or_null` gets the id of the option that was picked, or NULL if none was.
/// Threads: any. Ownership: gives `option_or_null`, for rejoin_string_free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_work_approve(
    work: Option<&rejoin_work>,
    call: Option<&rejoin_tool_call>,
    mut option_or_null: Option<&mut *mut c_char>,
) -> rejoin_status {
    put(option_or_null.as_deref_mut(), ptr::null_mut());
    status(|| {
        check!(work, call);
        let approval = work.work.approve(&call.call)?;
        if let Some((out, option)) = option_or_null.zip(approval.option()) {
            *out = c_string(option).into_raw();
        }
        if approval.is_allowed() {
            Ok(())
        } else {
            Err(Error::NotAllowed.into())
        }
    })
}
