//! What is stored, as types of its own: one module for each format version.
//!
//! The order and types of their fields never change. A version names what it keeps of the one before, and
//! [`migrate`] turns the older into the newest as it is read.

pub mod migrate;
pub mod v1;
mod v2;

pub use self::v2::*;

/// The version of the journal, checkpoint and outbox that this release writes. It reads all earlier ones.
pub const FORMAT_VERSION: u8 = 2;
