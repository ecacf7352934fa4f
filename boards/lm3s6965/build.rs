//! Gives the linker the memory budget in `board.toml`.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    let board: toml::Table = fs::read_to_string("board.toml").unwrap().parse().unwrap();
    let [flash, ram, rules, stack, arena] = ["flash_bytes", "ram_bytes", "rules_bytes", "stack_bytes", "arena_bytes"]
        .map(|name| board["firmware"][name].as_integer().unwrap());
    let (code, data, data_start) = (flash - rules, ram - stack, 0x2000_0000 + stack);
    let script = format!(
        "MEMORY {{ FLASH : ORIGIN = 0, LENGTH = {code}  RAM : ORIGIN = {data_start}, LENGTH = {data} }}
         _stack_end = 0x20000000; _stack_start = {data_start}; RULE_IMAGE = {code};"
    );
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    fs::write(out.join("memory.x"), script).unwrap();
    fs::write(
        out.join("budget.rs"),
        format!("const RULES_BYTES: usize = {rules};\nconst STACK_BYTES: usize = {stack};\nconst ARENA_BYTES: usize = {arena};\n"),
    )
    .unwrap();
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-arg=-Tlink.x\ncargo::rustc-link-arg=-Tdefmt.x\ncargo::rerun-if-changed=board.toml");
}
