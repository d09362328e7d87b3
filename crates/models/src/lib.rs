//! The model gateway: three protocols, one conversation model, and the gate before every tool call.
//!
//! A request is tied to its conversation (`continuity/`), is admitted (`admission.rs`), passes its pipeline (`context.rs`) and goes upstream. The reply
//! is taken apart into text, which flows on through the filters, and calls, which wait for the gate
//! (`attempt.rs`, `calls.rs`). A protocol only says where those are in its JSON.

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
