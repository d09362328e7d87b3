//! Direct access to the gate's records and its outbox, for the crate that indexes and lists
//! actions. No door needs it.

pub use crate::actions::obstacles::{Obstacle, obstacles};
pub use crate::actions::record::{ActionRecord, step_at};
pub use crate::actions::summary::Detail;
pub use crate::actions::waiting::{is_awaited, name as waiting_key};
pub use crate::controls::outbox::enqueue;
pub use crate::gate::actions::keys as action_keys;
pub use crate::record_keys::{
    ACTIONS as ACTION_KEY_PREFIX, action as action_key, run as run_key, session as session_key,
};
pub use crate::sessions::owners::{Owner, is_owner, owner_of, sessions_of};
pub use crate::sessions::runs::Run;
pub use crate::sessions::tags::{session_of as session_tag, user as user_tag};
