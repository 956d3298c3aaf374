//! Which host serves a request. The methods themselves do not know whether there are several.

#[cfg(feature = "s3")]
pub(super) use super::forwarding::route;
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
