//! A reply's way out: through the text filters, to the client.

pub(crate) mod delivery;
pub(crate) mod outlet;
pub(crate) mod own_values;
pub(crate) mod text_filter;
