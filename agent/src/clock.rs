//! The gateway's real clocks.

use std::path::Path;

use edgecep_core::{Micros, SECOND, Timestamp};
use rustix::time::{ClockId, clock_gettime};

/// 2020-01-01. A clock that shows an earlier time has not been set.
const EARLIEST: Timestamp = Timestamp(1_577_836_800 * SECOND);

fn read(clock: ClockId) -> Micros {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND + time.tv_nsec as Micros / 1000
}

/// Time since the system started, suspension included. Nothing can step it.
pub fn uptime() -> Micros {
    read(ClockId::Boottime)
}

pub fn wall() -> Timestamp {
    Timestamp(read(ClockId::Realtime))
}

pub fn is_plausible(time: Timestamp) -> bool {
    time >= EARLIEST
}

/// A board without a real-time clock starts from a plausible but stale time, until its time service has answered.
pub fn is_set(time: Timestamp) -> bool {
    let timesync = Path::new("/run/systemd/timesync");
    is_plausible(time)
        && (!timesync.exists() || timesync.join("synchronized").exists() || Path::new("/sys/class/rtc/rtc0").exists())
}

/// Tells one start of the system from another.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
