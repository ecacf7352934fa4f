//! Who the agent says it is.

use std::fs;
use std::path::Path;

use super::codec::Hello;
use crate::config::broker::{Broker, Secret};

/// What differs between two boards that run clones of one card.
fn hardware_id() -> String {
    let read = |path: &Path| {
        fs::read_to_string(path).ok().filter(|text| !text.trim_matches(['\0', '0', '\n', ':']).is_empty())
    };
    let first_built_in_address = || {
        let mut interfaces: Vec<_> = fs::read_dir("/sys/class/net").ok()?.flatten().map(|entry| entry.path()).collect();
        interfaces.sort();
        // Type 0 is an address from the maker, rather than a random one.
        interfaces.retain(|path| {
            path.join("device").exists()
                && fs::read(path.join("addr_assign_type")).is_ok_and(|kind| kind.starts_with(b"0"))
        });
        read(&interfaces.first()?.join("address"))
    };
    read(Path::new("/sys/firmware/devicetree/base/serial-number")).or_else(first_built_in_address).unwrap_or_default()
}

/// The stem of the default client ids. With a letter for the role, it has the 23 characters that every broker accepts.
pub fn client_stem(gateway: &str, state_dir: &Path) -> String {
    let machine = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let state_dir = state_dir.canonicalize().unwrap_or_else(|_| state_dir.into());
    let hash = xxhash_rust::xxh64::xxh64(
        format!("{}\0{machine}\0{gateway}\0{}", hardware_id(), state_dir.display()).as_bytes(),
        0,
    );
    format!("edgecep{:015x}", hash >> 4)
}

/// The first packet for a broker. Its password is read afresh each time, and goes nowhere else.
pub fn hello(broker: &Broker, default_id: &str) -> Result<Hello, String> {
    let password = match &broker.password {
        Some(Secret::File(path)) => fs::read_to_string(path)
            .map_err(|error| format!("cannot read `password_file` {}: {error}", path.display()))?,
        Some(Secret::Variable(name)) => {
            std::env::var(name).map_err(|_| "the environment variable that `password_env` names is not set")?
        }
        None => String::new(),
    };
    Ok(Hello {
        client_id: broker.client_id.as_deref().unwrap_or(default_id).into(),
        keep_alive_seconds: (broker.keep_alive / edgecep_core::SECOND) as u16,
        keeps_session: false,
        login: broker.username.clone().map(|user| (user, password.trim_end_matches(['\r', '\n']).into())),
        will: None,
        retains_will: true,
    })
}

/// Fails if a secret or a certificate that the broker needs cannot be had.
pub fn check_credentials(broker: &Broker) -> Result<(), String> {
    hello(broker, "")?;
    broker.tls.iter().try_for_each(|tls| super::tls::configure(tls).map(drop))
}
