//! UART0, at 115,200 baud with eight data bits.
//!
//! It is polled at each tick of the clock. Its FIFO holds more than comes in one, and the host sends
//! a request only when the last is done with, so no byte is lost.

use crate::clock::CPU_HZ;

const BAUD: u32 = 115_200;

const DATA: usize = 0x4000_c000;
const FLAGS: usize = 0x4000_c018;
const WHOLE_DIVISOR: usize = 0x4000_c024;
const FRACTION_DIVISOR: usize = 0x4000_c028;
const LINE_CONTROL: usize = 0x4000_c02c;
const CONTROL: usize = 0x4000_c030;
const UART_CLOCK_GATE: usize = 0x400f_e104;
const GPIO_CLOCK_GATE: usize = 0x400f_e108;
const PORT_A_FUNCTION: usize = 0x4000_4420;
const PORT_A_DIGITAL: usize = 0x4000_451c;

const RECEIVE_EMPTY: u32 = 1 << 4;
const TRANSMIT_FULL: u32 = 1 << 5;
const EIGHT_BITS_WITH_FIFO: u32 = 0x70;
const ENABLE_BOTH_WAYS: u32 = 0x301;
const PINS_0_AND_1: u32 = 0b11;

pub struct Uart(());

fn read(register: usize) -> u32 {
    // SAFETY: every caller passes one of the chip's registers above.
    unsafe { (register as *const u32).read_volatile() }
}

fn write(register: usize, value: u32) {
    // SAFETY: as for `read`.
    unsafe { (register as *mut u32).write_volatile(value) }
}

impl Uart {
    pub fn start() -> Uart {
        let sixty_fourths = (4 * CPU_HZ + BAUD / 2) / BAUD;
        for (register, bits) in [
            (UART_CLOCK_GATE, 1),
            (GPIO_CLOCK_GATE, 1),
            (PORT_A_FUNCTION, PINS_0_AND_1),
            (PORT_A_DIGITAL, PINS_0_AND_1),
        ] {
            write(register, read(register) | bits);
        }
        write(WHOLE_DIVISOR, sixty_fourths / 64);
        write(FRACTION_DIVISOR, sixty_fourths % 64);
        write(LINE_CONTROL, EIGHT_BITS_WITH_FIFO);
        write(CONTROL, ENABLE_BOTH_WAYS);
        Uart(())
    }

    pub fn receive(&mut self) -> Option<u8> {
        (read(FLAGS) & RECEIVE_EMPTY == 0).then(|| read(DATA) as u8)
    }

    pub fn send(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            while read(FLAGS) & TRANSMIT_FULL != 0 {}
            write(DATA, byte.into());
        }
    }
}
