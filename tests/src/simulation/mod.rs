//! The real pipeline, store and catching up in virtual time, with a disk and brokers that misbehave on demand.

mod broker;
mod disk;
mod upstream;
mod world;

pub use self::upstream::Manners;
pub use self::world::World;
