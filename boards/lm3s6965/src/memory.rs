//! The parts of memory that `board.toml` sets aside.

use static_cell::ConstStaticCell;

include!(concat!(env!("OUT_DIR"), "/budget.rs"));

unsafe extern "C" {
    safe static RULE_IMAGE: [u8; RULES_BYTES];
    static _stack_end: u32;
}

pub fn rule_image() -> &'static [u8] {
    &RULE_IMAGE
}

/// The memory for the engine's state. It can be had once.
pub fn arena() -> &'static mut [u64] {
    static ARENA: ConstStaticCell<[u64; ARENA_BYTES / 8]> = ConstStaticCell::new([0; _]);
    ARENA.take()
}

/// How many bytes of the stack have never been used, by how much of its paint is left, and how many it has.
pub fn spare_stack() -> (usize, usize) {
    // SAFETY: the words are all within the stack, and any bits are a `u32`.
    let is_unused =
        |word: &usize| unsafe { (&raw const _stack_end).add(*word).read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE;
    (4 * (0..STACK_BYTES / 4).take_while(is_unused).count(), STACK_BYTES)
}
