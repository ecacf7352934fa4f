//! MQTT, over rumqttc's codecs and one `poll` of the agent's own.
//!
//! rumqttc's event loop is not used. It flushes each acknowledgement by itself, where the agent sends
//! one batch after one write to its journal. And it can only buffer a large message whole or drop the
//! connection, where the agent must skip it and stay small.

pub mod catch_up;
mod codec;
mod connection;
pub mod filters;
mod identity;
mod link;
mod listener;
mod tls;

pub use self::codec::{Codec, ENDED, Incoming, Outgoing, Publish, Verdict};
pub use self::connection::{CLOSED, Connection};
pub use self::identity::{check_credentials, client_stem};
pub use self::link::{Endpoint, Link};
pub use self::listener::listen;

/// Says which filters a broker refused, if any.
pub fn refused_subscription(filters: &[String], refusals: &[Option<String>]) -> Option<String> {
    let refused: Vec<_> = filters
        .iter()
        .zip(refusals)
        .filter_map(|(filter, refusal)| Some(format!("`{filter}` ({})", refusal.as_ref()?)))
        .collect();
    (!refused.is_empty()).then(|| format!("the broker refused the subscription to {}", refused.join(", ")))
}
