//! Runs `cross` with an image that is built here, for a machine that reaches no image registry.

use crate::board::root;
use crate::tools::{command, put, run, rustc_version, sysroot, target_variable};

const TARGET: &str = "aarch64-unknown-linux-gnu";
const IMAGE: &str = "localhost/edgecep-cross";
const PACKAGES: &str = "--include=gcc,libc6-dev,gcc-aarch64-linux-gnu,libc6-dev-arm64-cross,qemu-user";
/// The container needs no network, and must also start inside another container.
const CONTAINERS_CONF: &str = r#"[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
netns = "none"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
"#;

pub fn build_and_test() -> anyhow::Result<()> {
    let (folder, variable) = (root().join("target/cross"), target_variable(TARGET));
    put(&folder.join("containers.conf"), CONTAINERS_CONF)?;
    if !command("podman").args(["image", "exists", IMAGE]).status()?.success() {
        let archive = folder.join("image.tar");
        run(command("mmdebstrap").args(["--variant=apt", PACKAGES, "bookworm"]).arg(&archive))?;
        let settings = [
            "PATH=/usr/sbin:/usr/bin:/sbin:/bin".into(),
            format!("{variable}_LINKER=aarch64-linux-gnu-gcc"),
            format!("{variable}_RUNNER=qemu-aarch64"),
            "QEMU_LD_PREFIX=/usr/aarch64-linux-gnu".into(),
        ];
        run(command("podman")
            .arg("import")
            .args(settings.map(|setting| format!("--change=ENV {setting}")))
            .arg(&archive)
            .arg(IMAGE))?;
    }
    let (sysroot, version) = (sysroot()?, rustc_version()?);
    run(command("cargo").args(["fetch", "--locked"]))?;
    for arguments in
        [&["test", "-p", "edgecep-core", "--tests"][..], &["build", "-p", "edgecep", "--no-default-features"]]
    {
        let mut cross = command("cross");
        cross.args(arguments).args(["--locked", "--target", TARGET]).env("CARGO_TARGET_DIR", &folder);
        cross.env("CONTAINERS_CONF", folder.join("containers.conf")).env("CROSS_CONTAINER_ENGINE", "podman");
        cross.env(format!("{}_IMAGE", variable.replace("CARGO", "CROSS")), IMAGE).env("CARGO_NET_OFFLINE", "true");
        // Left to itself, cross has rustup fetch a toolchain, which can replace the one installed.
        // It does not know one that rustup marks as the default, so this names it by its number.
        cross
            .env("RUSTUP_TOOLCHAIN", &version)
            .env("CROSS_CUSTOM_TOOLCHAIN", "1")
            .env("RUSTUP_DIST_SERVER", "file:///nonexistent");
        if !sysroot.join("lib/rustlib").join(TARGET).exists() {
            run(command("cargo")
                .args(["fetch", "--locked", "--manifest-path"])
                .arg(sysroot.join("lib/rustlib/src/rust/library/Cargo.toml"))
                .env("RUSTC_BOOTSTRAP", "1"))?;
            cross.env(
                "CROSS_BUILD_ENV_PASSTHROUGH",
                "RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std CARGO_NET_OFFLINE=true",
            );
        }
        run(&mut cross)?;
    }
    Ok(())
}
