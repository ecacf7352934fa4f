//! How a running agent is doing: for `edgecep status`, the heartbeat, the metrics and the live page.

pub mod control;
mod http;
mod metrics;
mod server;
mod text;

use std::collections::BTreeMap;

use edgecep_core::{LatestValue, SECOND, Usage};
use serde::{Deserialize, Serialize};

pub use self::server::{Question, serve};
use crate::durable::{DurablePipeline, RecentAlert, Traffic};
use crate::pipeline::RuleCounts;
use crate::units::{Plain, Rfc3339};

/// Longer lists are cut, so that a report stays small and quick to make.
pub const MAX_LISTED: usize = 1000;
pub const MAX_VALUES: usize = 32;
const MAX_IN_HEARTBEAT: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub gateway: String,
    pub version: String,
    pub time: String,
    pub uptime_seconds: i64,
    pub source: LinkStatus,
    pub upstream: LinkStatus,
    /// It has subscribed, and read the source's backlog.
    pub listening: bool,
    pub disk_fault: Option<String>,
    pub traffic: Traffic,
    pub outbox: OutboxStatus,
    pub keys: Pool,
    pub held: Pool,
    pub troubles: BTreeMap<String, u64>,
    pub rules: Vec<RuleStatus>,
    pub alarms_raised: usize,
    pub alarms: Vec<Alarm>,
    pub shelves: Vec<ShelfStatus>,
    pub unseen_fields: Vec<String>,
    pub recent: Vec<RecentAlert>,
    pub sensors: Vec<Sensor>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub url: String,
    pub connected: bool,
    /// For how long it has been connected, or not.
    pub for_seconds: i64,
    pub fault: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutboxStatus {
    pub waiting: u64,
    pub bytes: u64,
    pub limit: u64,
    pub delivered: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pool {
    pub used: u32,
    pub peak: u32,
    pub capacity: u32,
}

impl From<Usage> for Pool {
    fn from(Usage { used, peak, capacity }: Usage) -> Pool {
        Pool { used, peak, capacity }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleStatus {
    pub name: String,
    pub counts: RuleCounts,
    pub raised: u64,
    /// Only those that the rule has.
    pub pools: BTreeMap<String, Pool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alarm {
    pub rule: String,
    pub key: String,
    pub severity: String,
    pub shelved: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShelfStatus {
    pub rule: String,
    pub key: String,
    pub seconds_left: i64,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sensor {
    pub key: String,
    pub quiet_seconds: u64,
    pub values: BTreeMap<String, String>,
}

impl Status {
    /// All but the sensors and the recent alerts, which only the page needs.
    pub fn of(
        durable: &DurablePipeline,
        started: i64,
        source: LinkStatus,
        upstream: LinkStatus,
        delivered: u64,
    ) -> Status {
        let (pipeline, outbox) = (&durable.state.pipeline, &durable.store.outbox);
        let (book, engine) = (pipeline.book(), pipeline.engine());
        let present = engine.site_time(embassy_time::Instant::from_micros(durable.now() as u64));
        let usages = book.config.rule_names().zip(pipeline.rule_counts()).zip(engine.rule_usage());
        let mut rules: Vec<_> = usages
            .map(|((name, counts), usage)| {
                let pools = [("runs", usage.runs), ("run_readings", usage.run_readings), ("points", usage.points)];
                let pools = pools
                    .into_iter()
                    .filter(|(_, pool)| pool.capacity > 0)
                    .map(|(name, pool)| (name.into(), pool.into()))
                    .collect();
                RuleStatus { name: name.into(), counts, raised: 0, pools }
            })
            .collect();
        engine.alarms().for_each(|(rule, _)| rules[usize::from(rule)].raised += 1);
        let alarms = pipeline.alarms().take(MAX_LISTED).map(|(rule, key)| Alarm {
            rule: rule.name.value.clone(),
            key: key.into(),
            severity: rule.severity.clone(),
            shelved: pipeline.shelves().until(&rule.name, key).is_some_and(|end| end > present),
        });
        let shelves = pipeline.shelves().list.iter().filter(|shelf| shelf.until > present).map(|shelf| ShelfStatus {
            rule: shelf.rule.clone(),
            key: shelf.key.clone(),
            seconds_left: (shelf.until.0 - present.0) / SECOND,
            reason: shelf.reason.clone(),
        });
        let published = rules
            .iter()
            .zip(&book.config.rules)
            .filter(|(_, rule)| rule.audience == crate::config::rule::Audience::Everyone);
        Status {
            gateway: book.config.gateway.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            time: Rfc3339(durable.wall()).to_string(),
            uptime_seconds: (durable.now() - started) / SECOND,
            source,
            upstream,
            listening: engine.is_listening(),
            disk_fault: durable.store.fault.clone(),
            traffic: durable.traffic,
            outbox: OutboxStatus { waiting: outbox.waiting(), bytes: outbox.bytes(), limit: outbox.limit, delivered },
            keys: engine.key_usage().into(),
            held: engine.held_usage().into(),
            troubles: pipeline.troubles().into_iter().map(|(code, count)| (code.into(), count)).collect(),
            alarms_raised: published.map(|(rule, _)| rule.raised as usize).sum(),
            rules,
            alarms: alarms.collect(),
            shelves: shelves.collect(),
            unseen_fields: if durable.state.decoder.workspace.survey.has_seen_messages() {
                durable.state.decoder.workspace.survey.findings(book)
            } else {
                Vec::new()
            },
            recent: Vec::new(),
            sensors: Vec::new(),
        }
    }

    pub fn with_sensors(self, durable: &DurablePipeline) -> Status {
        let (compiled, engine) = (&durable.book().compiled, durable.state.pipeline.engine());
        let behind = (durable.now() - durable.state.pipeline.now()) * i64::from(engine.is_listening());
        let sensors = engine.sensors().take(MAX_LISTED).map(|(key, quiet, values)| {
            // Where rules read a field through different inputs, the newest counts.
            let mut newest_last: Vec<_> = values.collect();
            newest_last.sort_by_key(|latest| latest.time);
            let named = |latest: LatestValue<'_>| {
                (compiled.field_infos[usize::from(latest.field)].name.clone(), Plain(latest.value).to_string())
            };
            let values = BTreeMap::from_iter(newest_last.into_iter().map(named)).into_iter().take(MAX_VALUES).collect();
            Sensor { key: key.into(), quiet_seconds: (quiet.as_micros() + behind as u64) / SECOND as u64, values }
        });
        Status { sensors: sensors.collect(), recent: durable.router.recent.iter().cloned().collect(), ..self }
    }

    /// What keeps the agent from doing its whole job.
    pub fn faults(&self) -> Vec<String> {
        let links = [("source", &self.source), ("upstream", &self.upstream)]
            .into_iter()
            .filter(|(_, link)| !link.connected || link.fault.is_some());
        let links = links.map(|(name, link)| format!("{name}: {}", link.fault.as_deref().unwrap_or("not connected")));
        links.chain(self.disk_fault.iter().map(|fault| format!("disk: {fault}"))).collect()
    }

    /// The retained status message. `state` is `online`, or `stopped` after a clean stop.
    pub fn heartbeat(&self, state: &str) -> String {
        let heartbeat = serde_json::json!({
            "gateway": self.gateway,
            "status": state,
            "version": self.version,
            "time": self.time,
            "uptime_seconds": self.uptime_seconds,
            "source_connected": self.source.connected,
            "disk_fault": self.disk_fault,
            "messages": self.traffic.messages,
            "readings": self.traffic.readings,
            "sensors": self.keys.used,
            "alerts": self.rules.iter().map(|rule| rule.counts.fired).sum::<u64>(),
            "outbox_waiting": self.outbox.waiting,
            "troubles": self.troubles,
            "alarms_raised": self.alarms_raised,
            "alarms": self.alarms[..self.alarms.len().min(MAX_IN_HEARTBEAT)],
        });
        heartbeat.to_string()
    }
}

/// What the broker publishes in the agent's name if it dies.
pub fn last_will(gateway: &str) -> String {
    serde_json::json!({ "gateway": gateway, "status": "offline" }).to_string()
}
