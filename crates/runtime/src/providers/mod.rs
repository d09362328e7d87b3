//! Calling model providers: their addresses, routes, errors and prices.

pub(crate) mod error;
pub(crate) mod prices;
pub(crate) mod route;
pub(crate) mod upstream;
