//! A gateway whose time, disk and brokers are simulated, around the real pipeline and store.

mod disk;
mod world;

pub use self::world::World;
