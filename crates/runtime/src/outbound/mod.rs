//! The user's own services that Wardkey calls: HTTP processors, webhooks and the recipients of
//! notices.

pub(crate) mod endpoint;
pub(crate) mod http_processor;
pub(crate) mod recipient;
pub(crate) mod webhook;
