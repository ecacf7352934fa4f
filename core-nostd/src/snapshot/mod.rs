//! An engine's state as a stream of logical records, which another engine can take up.
//!
//! Records hold no pool index and no `usize`. They name keys, inputs and fields, and find a rule or a column
//! by its fingerprint. So a restart, a reload and a move to another machine are all the same three steps:
//! [`Engine::snapshot`](crate::Engine::snapshot), build, [`Engine::restore`](crate::Engine::restore).

mod record;
mod restore;
mod restore_slot;
mod state;
mod write;

pub use self::record::*;
pub use self::restore::Restoring;
pub use self::state::KeyState;
