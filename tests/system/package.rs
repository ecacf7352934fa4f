//! Installs a released .deb in a new Debian root, and upgrades it with an alarm raised.

use std::path::Path;
use std::process::Command;

use edgecep_tests::json;
use edgecep_tests::live::{Broker, Client, Process, command, setting, succeed, wait_for};

const CONFIG: &str = "etc/edgecep/edgecep.toml";

fn install(root: &Path, deb: &str) {
    std::fs::copy(deb, root.join("tmp/edgecep.deb")).unwrap();
    let mut apt = command("chroot");
    succeed(apt.arg(root).args("apt-get install --yes --no-install-recommends /tmp/edgecep.deb".split(' ')));
}

fn as_service(root: &Path, arguments: &str) -> Command {
    let mut unshare = command("unshare --mount-proc --root");
    let inside = format!("setpriv --reuid edgecep --regid edgecep --clear-groups edgecep {arguments}");
    unshare.arg(root).args(inside.split(' '));
    unshare
}

/// Does what the unit has systemd do, which does not run in a chroot. Returns the agent's status once it listens.
fn start(root: &Path) -> (Process, edgecep_tests::Json) {
    succeed(command("chroot").arg(root).args("install -d -o edgecep -g edgecep /var/lib/edgecep".split(' ')));
    let agent = Process::start(&mut as_service(root, &format!("run /{CONFIG}")));
    let status = wait_for("the agent to listen", || {
        let answer = as_service(root, "status /var/lib/edgecep --json").output().unwrap().stdout;
        serde_json::from_slice(&answer).ok().filter(|status: &edgecep_tests::Json| status["listening"] == true)
    });
    (agent, status)
}

#[test]
fn an_upgrade_keeps_the_configuration_and_a_raised_alarm() {
    let (folder, broker) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Broker::start());
    let (root, client) = (&folder.path().join("root"), Client::connect(broker.port, "alerts/#"));
    succeed(command("mmdebstrap --variant=apt bookworm").arg(root));
    install(root, &setting("EDGECEP_RELEASED_DEB"));
    let config = std::fs::read_to_string(root.join(CONFIG))
        .unwrap()
        .replace("localhost:1883", &format!("127.0.0.1:{}", broker.port));
    std::fs::write(root.join(CONFIG), &config).unwrap();

    let (mut agent, before) = start(root);
    (0..2).for_each(|_| client.publish("sensors/boiler", json!({ "temperature": 70 })));
    let raised = client.await_message("the alarm", |alert| alert["kind"] == "raised");
    install(root, &setting("EDGECEP_DEB"));
    agent.signal("TERM");
    assert!(agent.0.wait().unwrap().success());

    let (_agent, after) = start(root);
    assert_eq!(std::fs::read_to_string(root.join(CONFIG)).unwrap(), config);
    assert!(after["version"] == env!("CARGO_PKG_VERSION") && after["version"] != before["version"]);
    assert_eq!((&after["alarms"][0]["rule"], &after["alarms"][0]["key"]), (&raised["rule"], &raised["key"]));
    [71, 20, 20].into_iter().for_each(|degrees| client.publish("sensors/boiler", json!({ "temperature": degrees })));
    client.await_message("its end", |alert| alert["kind"] == "cleared");
    let story = client.alerts().into_iter().filter(|alert| alert["rule"] == raised["rule"]);
    assert_eq!(story.map(|alert| alert["kind"].clone()).collect::<Vec<_>>(), ["raised", "cleared"]);
}
