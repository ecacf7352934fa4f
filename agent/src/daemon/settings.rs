//! What a running agent needs of its configuration and surroundings, beyond its rules.

use std::path::{Path, PathBuf};

use crate::config::Config;
use crate::config::broker::Broker;
use crate::diagnostic::UsageError;
use crate::mqtt::{self, Endpoint};
use crate::status;

/// The setting, else systemd's state directory, else the user's.
pub fn state_dir(config: &Config) -> Result<PathBuf, UsageError> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let of_systemd = || std::env::split_paths(&variable("STATE_DIRECTORY")?).next();
    let of_user =
        || variable("XDG_STATE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let found = config.state_dir.clone().or_else(of_systemd).or_else(|| Some(of_user()?.join("edgecep")));
    found.ok_or_else(|| UsageError::new("there is no home directory to keep state in: set `state_dir`"))
}

/// Refuses a configuration that is valid, but with which the agent could not run here.
pub fn check(config: &Config) -> Result<(), UsageError> {
    if let Some(input) = config.inputs.iter().find(|input| input.topic.is_none()) {
        let error = input
            .name
            .span
            .error("to run, an input needs a `topic`")
            .help("add one, such as topic = \"sensors/{key}\"");
        return Err(UsageError::of(&[error], &config.sources));
    }
    let brokers = [("source", &config.source.broker), ("upstream", &config.upstream.broker)];
    brokers.into_iter().try_for_each(|(name, broker)| {
        mqtt::check_credentials(broker).map_err(|reason| UsageError::new(format!("[{name}]: {reason}")))
    })
}

/// The source's endpoint, then upstream's.
pub fn endpoints(config: &Config, state_dir: &Path) -> (Endpoint, Endpoint) {
    let stem = mqtt::client_stem(&config.gateway, state_dir);
    let plain = |broker: &Broker, role: char| Endpoint::plain(broker.clone(), format!("{stem}{role}"));
    let will = config.upstream.status_topic.clone().map(|topic| (topic, status::last_will(&config.gateway)));
    (
        Endpoint {
            keeps_session: true,
            max_payload_bytes: config.limits.message_bytes,
            ..plain(&config.source.broker, 's')
        },
        Endpoint { will, needs_acknowledgements: true, ..plain(&config.upstream.broker, 'u') },
    )
}
