//! `[source]` and `[upstream]`.

use std::path::PathBuf;

use edgecep_core::{Micros, SECOND};

use super::Sources;
use super::table::{self, Parsed, Table};
use super::template::{Placeholder, TopicTemplate};
use super::tree::{Item, Node};
use crate::units::MINUTE;

const CONNECTION: [&str; 11] = [
    "url",
    "client_id",
    "protocol",
    "keep_alive",
    "username",
    "password_file",
    "password_env",
    "ca_file",
    "cert_file",
    "key_file",
    "alpn",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    V5,
    V311,
}

/// How to reach a broker. It names where secrets are, and holds none.
#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub host: String,
    pub port: u16,
    pub tls: Option<Tls>,
    pub client_id: Option<String>,
    /// Without one, MQTT 5 is tried first.
    pub protocol: Option<Protocol>,
    pub keep_alive: Micros,
    pub username: Option<String>,
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Secret {
    File(PathBuf),
    Variable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    /// Without one, the system's authorities are trusted.
    pub ca_file: Option<PathBuf>,
    /// A certificate chain and its private key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub alpn: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Source {
    pub broker: Broker,
    /// Where alerts also go on the source broker.
    pub alert_topic: Option<TopicTemplate>,
}

#[derive(Clone, Debug)]
pub struct Upstream {
    pub broker: Broker,
    pub topic: TopicTemplate,
    pub shadow_topic: TopicTemplate,
    pub status_topic: Option<String>,
    pub heartbeat: Micros,
    /// Alerts a second.
    pub max_rate: Option<u32>,
    pub outbox_size: u64,
}

impl Broker {
    pub fn from_url(url: &str) -> Result<Broker, String> {
        if url.contains('@') {
            return Err(
                "a broker's URL cannot hold a user or password: use `username`, and `password_file` or `password_env`"
                    .into(),
            );
        }
        let malformed = || "a broker's URL looks like mqtt://host:1883, or mqtts://host:8883 for TLS".to_owned();
        let (scheme, address) = url.trim().trim_end_matches('/').split_once("://").ok_or_else(malformed)?;
        let (tls, default_port) = match scheme.to_ascii_lowercase().as_str() {
            "mqtt" | "tcp" => (None, 1883),
            "mqtts" | "ssl" | "tls" => (Some(Tls { ca_file: None, identity: None, alpn: Vec::new() }), 8883),
            _ => return Err(malformed()),
        };
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0).ok_or_else(malformed)?),
            None => (address, default_port),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        if host.is_empty() || host.contains(['/', '?', ' ']) {
            return Err(malformed());
        }
        Ok(Broker {
            host: host.into(),
            port,
            tls,
            client_id: None,
            protocol: None,
            keep_alive: 30 * SECOND,
            username: None,
            password: None,
        })
    }

    /// Without a `url`, the table's settings amend `inherited`.
    fn read(table: Table<'_>, sources: &Sources, inherited: Broker) -> Parsed<Broker> {
        let url = table
            .get("url", |node| Broker::from_url(&table::text(node)?).map_err(|message| node.span.error(message)))?;
        let mut broker = url.unwrap_or(inherited);
        let path = |key| table.get(key, |node| Ok(sources.resolve(&table::text(node)?)));
        broker.client_id = table.get("client_id", |node| Ok(table::name(node)?.value))?;
        let protocol = table.get("protocol", |node| match node.value {
            Item::Number(5.0) => Ok(Some(Protocol::V5)),
            _ => table::choice(&[("auto", None), ("5", Some(Protocol::V5)), ("3.1.1", Some(Protocol::V311))])(node),
        })?;
        broker.protocol = protocol.unwrap_or(broker.protocol);
        let keep_alive = table.get("keep_alive", |node| {
            Some(table::duration(node)?)
                .filter(|length| (SECOND..=20 * MINUTE).contains(length))
                .ok_or_else(|| node.span.error("`keep_alive` is from 1s to 20m"))
        })?;
        broker.keep_alive = keep_alive.unwrap_or(broker.keep_alive);
        broker.username = table.get("username", table::text)?.or(broker.username);
        if let Some(file) = path("password_file")? {
            table.forbid(&["password_env"], "cannot go with `password_file`")?;
            broker.password = Some(Secret::File(file));
        }
        broker.password = table.get("password_env", table::text)?.map(Secret::Variable).or(broker.password);
        if broker.username.is_none() {
            table.forbid(&["password_file", "password_env"], "needs a `username`")?;
        }
        let Some(tls) = &mut broker.tls else {
            table.forbid(&["ca_file", "cert_file", "key_file", "alpn"], "needs a URL that begins with mqtts://")?;
            return Ok(broker);
        };
        tls.ca_file = path("ca_file")?.or(tls.ca_file.take());
        match path("cert_file")?.zip(path("key_file")?) {
            Some(identity) => tls.identity = Some(identity),
            None => {
                table.forbid(&["cert_file", "key_file"], "is half of a pair: set both `cert_file` and `key_file`")?
            }
        }
        tls.alpn = table.get("alpn", table::list(table::text))?.unwrap_or(std::mem::take(&mut tls.alpn));
        Ok(broker)
    }
}

impl std::fmt::Display for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let scheme = if self.tls.is_some() { "mqtts" } else { "mqtt" };
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        write!(f, "{scheme}://{open}{}{close}:{}", self.host, self.port)
    }
}

pub const DEFAULT_URL: &str = "mqtt://localhost:1883";

impl Source {
    pub fn read(node: &Node, sources: &Sources) -> Parsed<Source> {
        let table = Table::new(node, "[source]", &[&CONNECTION[..], &["alert_topic"]].concat())?;
        let default = Broker::from_url(DEFAULT_URL).map_err(|message| node.span.error(message))?;
        Ok(Source {
            broker: Broker::read(table, sources, default)?,
            alert_topic: table.get("alert_topic", TopicTemplate::read)?,
        })
    }
}

impl Upstream {
    pub fn read(node: &Node, sources: &Sources, source: &Source, gateway: &str) -> Parsed<Upstream> {
        let own = ["topic", "shadow_topic", "status_topic", "heartbeat", "max_rate", "outbox_size"];
        let table = Table::new(node, "[upstream]", &[&CONNECTION[..], &own].concat())?;
        let template = |key, default| match table.node(key) {
            Some(node) => TopicTemplate::read(node),
            None => TopicTemplate::parse(default).map_err(|message| node.span.error(message)),
        };
        let topic = template("topic", "alerts/{gateway}/{rule}/{key}")?;
        let status_topic = match table.node("status_topic").map(|node| &node.value) {
            Some(Item::Bool(false)) => None,
            _ => Some(
                template("status_topic", "edgecep/{gateway}/status")?
                    .render(|part| if part == Placeholder::Gateway { gateway } else { "status" }),
            ),
        };
        if status_topic.as_ref().is_some_and(|status| topic.covers(gateway, status)) {
            let span = table.node("status_topic").or(table.node("topic")).unwrap_or(node).span;
            return Err(span
                .error("the status message would appear among the alerts")
                .help("set `status_topic` to a topic of its own"));
        }
        let mut broker = Broker::read(table, sources, source.broker.clone())?;
        let is_same_broker = (&broker.host, broker.port) == (&source.broker.host, source.broker.port);
        if is_same_broker && broker.client_id.is_some() && broker.client_id == source.broker.client_id {
            table.forbid(
                &["client_id"],
                "is also that of [source], so the broker would keep dropping one connection for the other",
            )?;
        }
        if let (true, None, Some(id)) = (is_same_broker, &broker.client_id, &source.broker.client_id) {
            broker.client_id = Some(format!("{id}-up"));
        }
        Ok(Upstream {
            broker,
            topic,
            shadow_topic: template("shadow_topic", "shadow/{gateway}/{rule}/{key}")?,
            status_topic,
            heartbeat: table.get("heartbeat", table::positive_duration)?.unwrap_or(MINUTE),
            max_rate: table.get("max_rate", table::whole(1..=1_000_000))?,
            outbox_size: table.get("outbox_size", table::size(16 << 10..=64 << 30))?.unwrap_or(64 << 20),
        })
    }
}
