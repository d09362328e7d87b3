//! Passes a reply through the text filters, and writes it to the client.

pub(crate) mod delivery;
pub(crate) mod outlet;
pub(crate) mod own_values;
pub(crate) mod text_filter;
