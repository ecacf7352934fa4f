//! The parts of memory that the linker script sets aside, and how the engine shares the stack's part.

use edgecep_core::Refusal;
use edgecep_core::program::{Program, Target};

include!(concat!(env!("OUT_DIR"), "/budget.rs"));

unsafe extern "C" {
    safe static RULE_IMAGE: [u8; RULES_BYTES];
    static _stack_end: u32;
}

pub fn rule_image() -> &'static [u8] {
    &RULE_IMAGE
}

type Work<'a> = &'a mut dyn FnMut(&mut [u64]) -> Refusal;

/// Lends `work` the engine's state from the stack. Rules whose calls go deeper get less of it:
/// each size leaves room for the longest chain of frames in the disassembly, and for an interrupt.
pub fn with_state(program: &Program<'_>, work: Work<'_>) -> Refusal {
    let is_shallow = program.verify_to_depth(4).is_ok() && program.inputs.iter().all(|input| input.lateness == 0);
    let readings_complete_no_match = program.steps.len() <= 1
        && program.waits.iter().all(|wait| !matches!(wait.target, Target::End | Target::EndOnNext));
    match (is_shallow, readings_complete_no_match) {
        (true, true) => lend::<1274>(work),
        (true, false) => lend::<1220>(work),
        (false, _) => lend::<960>(work),
    }
}

#[inline(never)]
fn lend<const WORDS: usize>(work: Work<'_>) -> Refusal {
    work(&mut [0; WORDS])
}

/// How much of the stack has never been used, by how much of its paint is left.
pub fn spare_stack_bytes() -> usize {
    // SAFETY: the words are all within the stack, and any bits are a `u32`.
    let is_unused =
        |word: &usize| unsafe { (&raw const _stack_end).add(*word).read_volatile() } == cortex_m_rt::STACK_PAINT_VALUE;
    4 * (0..STACK_BYTES / 4).take_while(is_unused).count()
}
