//! The real pipeline, store and catching up in virtual time, with a disk and brokers that misbehave on demand.

mod broker;
mod disk;
mod world;

pub use self::world::World;
