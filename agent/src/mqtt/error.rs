//! Why a broker says no, and why a connection ends.

use std::fmt;

/// A reason code of MQTT 5 that means failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

/// What a failure says of the message that met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// Nothing: the broker is busy, or over a quota.
    Temporary,
    TooLarge,
    /// The broker will not have its topic or its payload.
    Denied,
    /// No answer came in time. The line may be too slow for it.
    Stalled,
    Unexplained,
}

impl Reason {
    pub const TAKEN_OVER: Reason = Reason(0x8E);
    pub const TOO_LARGE: Reason = Reason(0x95);

    fn meaning(self) -> (Objection, &'static str) {
        match self.0 {
            0x87 => (Objection::Denied, "not authorized"),
            0x89 => (Objection::Temporary, "the broker is busy"),
            0x8B => (Objection::Temporary, "the broker is shutting down"),
            0x8D => (Objection::Stalled, "the keep-alive ran out"),
            0x8E => (Objection::Temporary, "another client has connected with the same client id"),
            0x90 => (Objection::Denied, "the topic is not valid there"),
            0x93 | 0x96 | 0x9F => (Objection::Temporary, "the rate is too high"),
            0x95 => (Objection::TooLarge, "the message is too large"),
            0x97 => (Objection::Temporary, "a quota is exceeded"),
            0x98 | 0xA0 => (Objection::Temporary, "the broker's own policy"),
            0x99 => (Objection::Denied, "the payload is not valid there"),
            0x9A => (Objection::Unexplained, "the broker keeps no retained messages"),
            0x9B => (Objection::Unexplained, "the broker offers only QoS 0"),
            0x9C | 0x9D => (Objection::Temporary, "the broker has moved"),
            _ => (Objection::Unexplained, "an error"),
        }
    }

    pub fn objection(self) -> Objection {
        self.meaning().0
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, code 0x{:02X}", self.meaning().1, self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkError {
    /// The broker hung up, and did not say why.
    Closed,
    Ended(Reason),
    Stalled,
    /// The broker offers only QoS 0.
    CannotAcknowledge,
    /// Nothing that the agent would act on: the network, TLS, a login, a malformed packet.
    Other(String),
}

impl LinkError {
    pub fn objection(&self) -> Objection {
        match self {
            LinkError::Closed | LinkError::Other(_) => Objection::Unexplained,
            LinkError::Ended(reason) => reason.objection(),
            LinkError::Stalled => Objection::Stalled,
            LinkError::CannotAcknowledge => Objection::Temporary,
        }
    }
}

impl From<String> for LinkError {
    fn from(text: String) -> LinkError {
        LinkError::Other(text)
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LinkError::Closed => f.write_str("the broker closed the connection"),
            LinkError::Ended(reason) => write!(f, "the broker ended the connection ({reason})"),
            LinkError::Stalled => f.write_str("the connection has stalled: the broker does not answer"),
            LinkError::CannotAcknowledge => f.write_str(
                "the broker offers only QoS 0, so it cannot acknowledge alerts: give [upstream] another `url`",
            ),
            LinkError::Other(text) => f.write_str(text),
        }
    }
}

impl std::error::Error for LinkError {}
