//! Format version 2. The engine's own records are those of [`edgecep_core::snapshot`].

use std::num::NonZeroU64;

use edgecep_core::snapshot::Bounded;
use edgecep_core::{Micros, PackedValues};
use serde::{Deserialize, Serialize};

pub use super::v1::{Birth, Boot, Header, JournalPosition, OutboxEntry, OutboxProgress, Session, Sources};
use crate::{config, decode};

/// A record of the journal: everything that can decide an alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record<'a> {
    Reading(#[serde(borrow)] Reading<'a>),
    /// Only time passes.
    Advance,
    WallClock {
        time: Micros,
        is_set: bool,
    },
    SourceLost {
        since: Micros,
    },
    SourceRestored,
    /// With a length of 0, it ends a shelf.
    Shelve {
        rule: String,
        key: String,
        length: Bounded,
        reason: String,
    },
    /// The readings before it came in this delivery, which the broker may repeat.
    Delivery(u64),
    /// The source broker has kept no session, so it has no backlog and will repeat nothing.
    NewSession,
    Subscribed(Vec<String>),
    Birth(Birth),
    /// The configuration from here on. It has a frame to itself.
    Rules(Sources),
    Boot(Boot),
    SourceStalled,
    BacklogLost,
    /// The broker will repeat none but so many of the latest deliveries.
    Confirmed {
        unconfirmed: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading<'a> {
    pub input: u8,
    pub key: &'a str,
    pub stamp: Option<Micros>,
    pub retained: bool,
    pub lossy: bool,
    pub unique: Option<NonZeroU64>,
    pub digest: u32,
    pub is_followed: bool,
    pub values: PackedValues<'a>,
}

/// A frame of the checkpoint, behind the number of the first journal frame that is not covered.
#[derive(Serialize, Deserialize)]
pub enum Piece<'a> {
    Rules(Sources),
    Session(Session),
    Shelves(Vec<Shelf>),
    /// Hashes of the latest values of inputs' `unique` fields.
    Unique(Vec<u64>),
    Birth(Birth),
    Engine(#[serde(serialize_with = "as_bytes")] &'a [u8]),
    End,
}

/// Serde would otherwise write a slice one byte at a time.
fn as_bytes<S: serde::Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

#[derive(Serialize, Deserialize)]
pub struct Shelf {
    pub rule: String,
    pub key: String,
    pub until: Bounded,
    pub reason: String,
    pub has_ended: bool,
}

impl<'a> From<decode::Decoded<'a>> for Reading<'a> {
    #[inline]
    fn from(
        decode::Decoded { input, key, stamp, retained, unique, lossy, digest, is_followed, values }: decode::Decoded<
            'a,
        >,
    ) -> Self {
        Reading { input, key, stamp: stamp.map(|stamp| stamp.0), retained, lossy, unique, digest, is_followed, values }
    }
}

impl<'a> From<Reading<'a>> for decode::Decoded<'a> {
    #[inline]
    fn from(Reading { input, key, stamp, retained, lossy, unique, digest, is_followed, values }: Reading<'a>) -> Self {
        decode::Decoded {
            input,
            key,
            stamp: stamp.map(edgecep_core::Timestamp),
            retained,
            unique,
            lossy,
            digest,
            is_followed,
            values,
        }
    }
}

impl From<&config::Sources> for Sources {
    fn from(sources: &config::Sources) -> Sources {
        let files = sources.files.iter().map(|file| (file.path.clone(), file.text.clone())).collect();
        Sources { files, host_name: sources.host_name.clone() }
    }
}

impl From<Sources> for config::Sources {
    fn from(Sources { files, host_name }: Sources) -> config::Sources {
        let files = files.into_iter().map(|(path, text)| config::SourceFile { path, text }).collect();
        config::Sources { files, host_name }
    }
}

impl From<decode::Birth> for Birth {
    fn from(decode::Birth { device, names, datatypes }: decode::Birth) -> Birth {
        Birth { device, names, datatypes }
    }
}

impl From<Birth> for decode::Birth {
    fn from(Birth { device, names, datatypes }: Birth) -> decode::Birth {
        decode::Birth { device, names, datatypes }
    }
}
