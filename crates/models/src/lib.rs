//! The model gateway. It stands between an agent and its model provider, and has the gate judge
//! each tool call in a reply before the client gets it.
//!
//! [`call`] serves a request, and [`list_models`] lists the models that an agent may use. The
//! formats of the providers' APIs are in `wardkey_protocols`. Admission, the processors' phases and
//! the calls to providers are in `wardkey_runtime`.
//!
//! - `gateway` is the entry point, and picks a handler by the request's route.
//! - `request` reads a request into a neutral conversation, and renders it for the provider.
//! - `continuity` finds a request's session, its run, and which of its words are the user's.
//! - `exchange` admits the request, calls the provider, and puts the reply's calls to the gate.
//! - `reply` passes the reply's text through the filters, and writes it to the client.
//! - `texts` serves embeddings and moderations, which have no conversation.
//! - `model_list` serves the list of models.

mod continuity;
mod exchange;
mod gateway;
mod model_list;
mod reply;
mod request;
mod texts;

use wardkey_runtime::Failure;

pub use gateway::call;
pub use model_list::list_models;

type Result<T> = std::result::Result<T, Failure>;
