//! A status in Prometheus's text format. No label holds a key, so sensors cannot multiply the series.

use std::fmt::Write;

use super::{Pool, RuleStatus, Status};

struct Exposition(String);

fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

// Writing to a string cannot fail.
impl Exposition {
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, u64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP edgecep_{name} {help}\n# TYPE edgecep_{name} {kind}");
        for (labels, value) in samples {
            let _ = if labels.is_empty() {
                writeln!(self.0, "edgecep_{name} {value}")
            } else {
                writeln!(self.0, "edgecep_{name}{{{labels}}} {value}")
            };
        }
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, help, [(String::new(), value)]);
    }
}

pub fn render(status: &Status) -> String {
    let mut out = Exposition(String::new());
    out.family("build_info", "The agent's version.", [(label("version", &status.version), 1)]);
    out.single("uptime_seconds", "Time since the agent started.", status.uptime_seconds as u64);
    let links = [("source", &status.source), ("upstream", &status.upstream)];
    out.family(
        "connected",
        "Whether a broker is connected.",
        links.map(|(name, link)| (label("link", name), link.connected.into())),
    );
    out.single("disk_failed", "Whether the state directory cannot be written.", status.disk_fault.is_some().into());
    out.single("messages_total", "Messages on the topics of inputs.", status.traffic.messages);
    out.single("readings_total", "Readings decoded.", status.traffic.readings);
    out.single(
        "repeated_messages_total",
        "Messages that the source sent again, and that were not counted again.",
        status.traffic.repeats,
    );
    out.single("delivered_total", "Alerts and notices that upstream has acknowledged.", status.outbox.delivered);
    out.single("outbox_waiting", "Alerts and notices that upstream has yet to acknowledge.", status.outbox.waiting);
    out.single("outbox_bytes", "The size of the outbox.", status.outbox.bytes);
    out.single("outbox_limit_bytes", "The size at which the outbox gives up its oldest alerts.", status.outbox.limit);
    out.family(
        "troubles_total",
        "Losses and bad input, by the code of their notice.",
        status.troubles.iter().map(|(code, count)| (label("code", code), *count)),
    );

    let mut by_rule = |name, help, value: fn(&RuleStatus) -> u64| {
        out.family(name, help, status.rules.iter().map(|rule| (label("rule", &rule.name), value(rule))))
    };
    by_rule("rule_seen_total", "Readings that a rule has seen.", |rule| rule.counts.seen);
    by_rule("rule_fired_total", "A rule's alerts, other than cleared.", |rule| rule.counts.fired);
    by_rule("rule_late_total", "Readings that came too late for a rule.", |rule| rule.counts.late);
    by_rule("rule_dropped_total", "Runs that a rule dropped, and windows that it thinned.", |rule| rule.counts.dropped);
    by_rule("rule_alarms", "A rule's raised alarms.", |rule| rule.raised);

    let shared = [("keys", status.keys), ("held", status.held)].map(|(name, pool)| (label("pool", name), pool));
    let of_rules = status.rules.iter().flat_map(|rule| {
        rule.pools.iter().map(|(name, pool)| (format!("{},{}", label("pool", name), label("rule", &rule.name)), *pool))
    });
    let pools: Vec<_> = shared.into_iter().chain(of_rules).collect();
    let mut by_pool = |name, help, value: fn(&Pool) -> u32| {
        out.family(name, help, pools.iter().map(|(labels, pool)| (labels.clone(), value(pool).into())))
    };
    by_pool("pool_used", "Items of a pool in use.", |pool| pool.used);
    by_pool("pool_peak", "The most items of a pool that have been in use.", |pool| pool.peak);
    by_pool("pool_capacity", "The size of a pool.", |pool| pool.capacity);
    out.0
}
