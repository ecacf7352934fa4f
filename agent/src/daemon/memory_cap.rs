//! The limit that systemd or a container sets on the agent's memory. At it, the kernel kills the agent.

use crate::alert::Notice;
use crate::units::Size;

/// The `MemoryMax` that goes with a figure. The limit also counts the kernel's own memory, and writes not yet synced.
pub fn service_limit_mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20) + 32
}

fn cap() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
    std::fs::read_to_string(format!("/sys/fs/cgroup{group}/memory.max")).ok()?.trim().parse().ok()
}

/// A notice, if the agent may need more than it is allowed.
pub fn check(needed: u64) -> Option<Notice> {
    let (cap, limit) = (Size(cap().filter(|&cap| cap < needed)?), service_limit_mib(needed));
    let message = format!(
        "these rules may take {}, and the system kills the agent at {cap}: lower `memory` under [limits], or raise \
         the system's limit, as with `systemctl set-property edgecep MemoryMax={limit}M`",
        Size(needed)
    );
    Some(Notice::new("memory-capped", message).severity("critical"))
}
