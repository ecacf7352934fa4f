//! `[limits]`, as it is written. Compiling works out what is left unset.

use edgecep_core::program::{Limits, MAX_ROOM, MAX_TEXT_BYTES};

use super::table::{self, Parsed, Table};
use super::tree::Node;
use crate::diagnostic::Span;

#[derive(Clone, Copy, Debug)]
pub struct LimitSettings {
    pub memory: Option<u64>,
    pub keys: Option<u32>,
    pub runs: Option<u32>,
    pub points: Option<u32>,
    pub held: Option<u32>,
    pub key_bytes: u16,
    pub text_bytes: u16,
    pub message_bytes: usize,
    pub span: Span,
}

impl LimitSettings {
    pub fn read(node: &Node) -> Parsed<LimitSettings> {
        let known = ["memory", "keys", "runs", "points", "held", "key_bytes", "text_bytes", "message_bytes"];
        let table = Table::new(node, "[limits]", &known)?;
        let room = |key| table.get(key, table::whole(1..=MAX_ROOM));
        let bytes = |key, default| {
            Ok(table.get(key, table::whole(1..=MAX_TEXT_BYTES.into()))?.map_or(default, |bytes| bytes as u16))
        };
        Ok(LimitSettings {
            memory: table.get("memory", table::size(1 << 10..=1 << 40))?,
            keys: room("keys")?,
            runs: room("runs")?,
            points: room("points")?,
            held: room("held")?,
            key_bytes: bytes("key_bytes", Limits::DEFAULT.key_bytes)?,
            text_bytes: bytes("text_bytes", Limits::DEFAULT.text_bytes)?,
            message_bytes: table.get("message_bytes", table::size(1024..=64 << 20))?.unwrap_or(256 << 10) as usize,
            span: table.node("memory").map_or(table.span(), |node| node.span),
        })
    }
}
