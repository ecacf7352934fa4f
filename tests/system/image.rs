//! Boots the SD-card image in QEMU as a Raspberry Pi 3, sets it up as a user would, and pulls its plug.

use std::path::Path;
use std::time::Duration;

use edgecep_tests::live::{Broker, Client, Process, command, free_port, setting, succeed, wait_longer_for};
use edgecep_tests::{INPUT, json, numbers};

/// An emulated Pi boots slowly.
const BOOT: Duration = Duration::from_secs(900);
/// mtools' name for the boot partition, which begins 4 MiB into the card.
const BOOT_PARTITION: &str = "card.img@@4M";
const LOGIN: (&str, &str) = ("sensors", "p@ss $word");

/// The guest has no way out, but for one address that leads to `upstream` on loopback.
fn power_on(folder: &Path, broker: u16, upstream: u16) -> Process {
    let mut qemu = command(
        "qemu-system-aarch64 -M raspi3b -display none -monitor none -kernel kernel -initrd initrd -dtb pi.dtb -drive file=card.img,if=sd,format=raw -device usb-net,netdev=lan",
    );
    let network = format!(
        "user,id=lan,restrict=on,hostfwd=tcp:127.0.0.1:{broker}-:1883,guestfwd=tcp:10.0.2.100:1883-cmd:socat - TCP:127.0.0.1:{upstream}"
    );
    let console = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pi-console.log");
    // QEMU does not run the Pi's boot firmware, which would load the kernel and pass it cmdline.txt.
    let arguments =
        std::fs::read_to_string(folder.join("cmdline.txt")).unwrap().replace("console=ttyS1,115200", "console=ttyAMA1");
    qemu.args(["-netdev", &network, "-serial", &format!("file:{}", console.display()), "-append", arguments.trim()]);
    Process::start(qemu.current_dir(folder).stderr(std::process::Stdio::null()))
}

#[test]
fn alerts_that_wait_at_a_power_cut_are_delivered_after_the_next_boot() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let run = |line: String| succeed(command(&line).current_dir(&folder));
    run(format!("cp --sparse=always {} card.img", setting("EDGECEP_IMAGE")));
    for (from, to) in [
        ("vmlinuz-*", "kernel"),
        ("initrd.img-*", "initrd"),
        ("bcm2837-rpi-3-b.dtb", "pi.dtb"),
        ("cmdline.txt", "."),
        ("edgecep/setup.txt", "."),
    ] {
        run(format!("mcopy -i {BOOT_PARTITION} ::{from} {to}"));
    }
    let setup = std::fs::read_to_string(folder.path().join("setup.txt"))
        .unwrap()
        .replace("#mqtt_user", "mqtt_user")
        .replace("#mqtt_password =", &format!("mqtt_password = {}", LOGIN.1));
    let brokers = "[source]\nurl = 'mqtt://127.0.0.1:1884'\nalert_topic = 'local/{key}'\n[upstream]\nurl = 'mqtt://10.0.2.100:1883'\n";
    let config = format!("state_dir = '/var/lib/edgecep'\n{brokers}{INPUT}[[rule]]\nname = 'hot'\nwhen = 't > 60'\n");
    for (name, text) in [("setup.txt", setup.replace('\n', "\r\n")), ("edgecep.toml", config)] {
        std::fs::write(folder.path().join(name), text).unwrap();
        run(format!("mcopy -o -i {BOOT_PARTITION} {name} ::edgecep/"));
    }

    let (port, upstream_port) = (free_port(), free_port());
    let pi = power_on(folder.path(), port, upstream_port);
    let sensors = wait_longer_for("the Pi's broker", BOOT, || {
        std::thread::sleep(Duration::from_secs(2));
        Client::try_connect(port, "local/#", Some(LOGIN))
    });
    assert!(Client::try_connect(port, "#", None).is_none(), "the broker lets anyone in");
    wait_longer_for("the Pi's agent", BOOT, || {
        (sensors.publish("sensors/a", json!({ "t": 61 })), sensors.alerts().pop()).1
    });
    sensors.publish("sensors/b", json!({ "t": 62 }));
    let raised = sensors.await_alerts(2);
    assert!(
        raised[0]["gateway"].as_str().is_some_and(|name| name.starts_with("edgecep-") && name.len() == 14),
        "{}",
        raised[0]
    );
    // The emulated card takes far longer over a sync than the 50 ms that a real one is allowed.
    std::thread::sleep(Duration::from_secs(10));
    drop(pi);

    let upstream = Broker::on(upstream_port);
    let (watcher, _pi) = (Client::connect(upstream.port, "alerts/#"), power_on(folder.path(), port, upstream_port));
    let delivered = wait_longer_for("the alerts", BOOT, || Some(watcher.alerts()).filter(|alerts| alerts.len() >= 2));
    assert_eq!(delivered, raised);
    assert_eq!(delivered.iter().map(|alert| numbers(alert, "t")).collect::<Vec<_>>(), [[61], [62]]);
}
