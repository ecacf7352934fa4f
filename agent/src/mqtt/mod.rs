//! MQTT, over rumqttc's codecs and one `poll` of the agent's own.
//!
//! rumqttc's event loop is not used. It flushes each acknowledgement by itself, where the agent sends
//! one batch after one write to its journal. And it can only buffer a large message whole or drop the
//! connection, where the agent must skip it and stay small.

pub mod catch_up;
mod codec;
mod connection;
pub mod delivery;
mod error;
pub mod filters;
mod identity;
mod link;
mod listener;
mod subscription;
mod takeovers;
mod tls;

pub use self::codec::{Codec, Incoming, Outgoing, Publish, Terms};
pub use self::connection::Connection;
pub use self::error::{LinkError, Reason};
pub use self::identity::{check_credentials, client_stem};
pub use self::link::{Endpoint, Link};
pub use self::listener::listen;
pub use self::subscription::{Granted, Subscription};
