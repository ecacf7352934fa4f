//! The parts of memory that the linker script sets aside.

include!(concat!(env!("OUT_DIR"), "/budget.rs"));

unsafe extern "C" {
    safe static RULE_IMAGE: [u8; RULES_BYTES];
    static _stack_end: u32;
}

pub fn rule_image() -> &'static [u8] {
    &RULE_IMAGE
}

/// The most that the stack has held, by how much of its paint is gone.
pub fn stack_peak_bytes() -> usize {
    // SAFETY: the words are all within the stack, and any bits are a `u32`.
    let is_unused =
        |word: &usize| unsafe { (&raw const _stack_end).add(*word).read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE;
    STACK_BYTES - 4 * (0..STACK_BYTES / 4).take_while(is_unused).count()
}
