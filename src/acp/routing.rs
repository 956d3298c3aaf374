//! Which host serves a request. The methods themselves do not know whether there are several.

#[cfg(feature = "s3")]
pub(super) use super::forwarding::{route, route_now};
#[cfg(not(feature = "s3"))]
use {super::outbox::Reply, super::request::Request, crate::error::Result};

#[cfg(not(feature = "s3"))]
pub(super) fn route(
    request: Request,
    reply: &mut Reply,
    serve_here: fn(Request, &mut Reply) -> Result<()>,
) -> Result<()> {
    serve_here(request, reply)
}

#[cfg(not(feature = "s3"))]
pub(super) fn route_now(
    request: Request,
    mut reply: Reply,
    serve_here: fn(Request, &mut Reply) -> Result<()>,
) {
    serve_here(request, &mut reply).unwrap_or_else(|error| reply.send(Err(error)));
}
