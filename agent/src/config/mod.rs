//! Files to settings. Each setting that can be at fault later remembers where it was written.

pub mod aliases;
pub mod broker;
pub mod input;
mod limits;
pub mod rule;
pub mod sensors;
mod sources;
pub mod step;
mod table;
pub mod template;
pub mod test;
pub mod topic;
mod tree;

use std::net::SocketAddr;
use std::path::PathBuf;

use edgecep_core::program::{MAX_INPUTS, MAX_RULES};
use edgecep_core::{Micros, SECOND};

pub use self::limits::LimitSettings;
pub use self::sources::{SourceFile, Sources};
pub use self::table::time_zone;
use self::table::{Parsed, Table};
pub use self::tree::span_within;
use self::tree::{Item, Node};
use crate::diagnostic::{Diagnostic, Located, Span};

const MAIN: [&str; 9] =
    ["gateway", "state_dir", "rules_dir", "sync_interval", "forget_after", "source", "upstream", "limits", "status"];
const ANY_FILE: [&str; 4] = ["input", "rule", "sensors", "test"];

#[derive(Clone, Debug)]
pub struct Config {
    pub sources: Sources,
    pub gateway: String,
    pub state_dir: Option<PathBuf>,
    pub sync_interval: Micros,
    pub source: broker::Source,
    pub upstream: broker::Upstream,
    pub limits: LimitSettings,
    pub status_listen: Option<SocketAddr>,
    pub inputs: Vec<input::Input>,
    pub rules: Vec<rule::Rule>,
    pub sensors: sensors::Sensors,
    pub tests: Vec<test::Test>,
}

impl Config {
    pub fn read(sources: &Sources) -> Result<Config, Vec<Diagnostic>> {
        let roots: Parsed<Vec<Node>> = (0..sources.files.len()).map(|file| tree::parse(sources, file)).collect();
        let roots = roots.map_err(|error| vec![error])?;
        let (mut config, forget_after) = read_main(&roots[0], sources).map_err(|error| vec![error])?;
        let mut errors = Vec::new();
        for (file, root) in roots.iter().enumerate() {
            if file > 0 {
                errors.extend(Table::new(root, "a file of rules", &ANY_FILE).err());
            }
            let each = |key| root.get(key).map_or(&[][..], table::items).iter();
            for node in each("input") {
                errors.extend(
                    input::Input::read(node, config.inputs.len() + 1, forget_after)
                        .map(|input| config.inputs.push(input))
                        .err(),
                );
            }
            errors.extend(
                each("rule").filter_map(|node| rule::Rule::read(node).map(|rule| config.rules.push(rule)).err()),
            );
            errors.extend(
                each("test")
                    .filter_map(|node| test::Test::read(node, sources).map(|test| config.tests.push(test)).err()),
            );
            errors.extend(root.get("sensors").and_then(|node| config.sensors.read(node).err()));
        }
        if errors.is_empty() {
            let start = Span::default();
            errors.extend(check_names(config.inputs.iter().map(|input| &input.name), "input", MAX_INPUTS, start).err());
            errors.extend(check_names(config.rules.iter().map(|rule| &rule.name), "rule", MAX_RULES, start).err());
        }
        if errors.is_empty() { Ok(config) } else { Err(errors) }
    }

    pub fn rule_names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.name.as_str())
    }

    pub fn input_names(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(|input| input.name.as_str())
    }
}

/// Returns the settings of the main file alone, and the default `forget_after` of inputs.
fn read_main(root: &Node, sources: &Sources) -> Parsed<(Config, Micros)> {
    let table = Table::new(root, "the configuration", &[&MAIN[..], &ANY_FILE].concat())?;
    let empty = Node { value: Item::Table(Vec::new()), span: root.span };
    let section = |key| table.node(key).unwrap_or(&empty);
    table.get("rules_dir", table::text)?;
    let gateway = table.get("gateway", table::name)?.map_or_else(|| sources.host_name.clone(), |name| name.value);
    let source = broker::Source::read(section("source"), sources)?;
    let read_address = |node: &Node| {
        let address = table::text(node)?.replace("localhost", "127.0.0.1");
        address.parse().map_err(|_| node.span.error("expected an address and port, such as \"127.0.0.1:9464\""))
    };
    let config = Config {
        sources: sources.clone(),
        state_dir: table.get("state_dir", |node| Ok(sources.resolve(&table::text(node)?)))?,
        sync_interval: table.get("sync_interval", table::positive_duration)?.unwrap_or(10 * SECOND),
        upstream: broker::Upstream::read(section("upstream"), sources, &source, &gateway)?,
        source,
        gateway,
        limits: LimitSettings::read(section("limits"))?,
        status_listen: Table::new(section("status"), "[status]", &["listen"])?.get("listen", read_address)?,
        inputs: Vec::new(),
        rules: Vec::new(),
        sensors: sensors::Sensors::default(),
        tests: Vec::new(),
    };
    Ok((config, table.or_default("forget_after", table::positive_duration)?))
}

fn check_names<'a>(
    names: impl Iterator<Item = &'a Located<String>>,
    what: &str,
    most: usize,
    start: Span,
) -> Parsed<()> {
    let mut seen = std::collections::HashSet::new();
    for name in names {
        if !seen.insert(name.as_str()) {
            return Err(name.span.error(format!("another {what} is already called `{}`", name.value)));
        } else if seen.len() > most {
            return Err(name.span.error(format!("a configuration holds at most {most} {what}s")));
        }
    }
    if seen.is_empty() {
        Err(start.error(format!("the configuration has no {what}")).help(format!("add a [[{what}]] section")))
    } else {
        Ok(())
    }
}
