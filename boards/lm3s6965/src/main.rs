//! edgecep on a microcontroller: requests in and replies out over a UART, as COBS frames of postcard.

#![no_std]
#![no_main]

mod clock;
mod memory;
mod uart;

use cortex_m_rt::{ExceptionFrame, entry, exception};
use defmt_semihosting as _;
use edgecep_core::program::{Image, ImageError, Program};
use edgecep_core::{Alert, Engine, Evidence, Loss, Refusal, Reply, Request, SetupError, Sink};
use embassy_time::Instant;
use static_cell::StaticCell;

use self::uart::Uart;

/// Room for 4 rules, 8 of each of their parts, and 16 nodes of conditions.
type Rules = Image<4, 8, 16>;
const FRAME_BYTES: usize = 192;
const REPLY_BYTES: usize = 256;

static RULES: StaticCell<Rules> = StaticCell::new();

struct Host<'a> {
    uart: &'a mut Uart,
    program: &'a Program<'static>,
}

// Its buffer is at the deepest point of the stack, so logging stays out of it.
#[inline(never)]
fn send(uart: &mut Uart, reply: &Reply<'_>) -> postcard::Result<()> {
    postcard::to_slice_cobs(reply, &mut [0; REPLY_BYTES]).map(|frame| uart.send(frame))
}

fn reply(uart: &mut Uart, reply: Reply<'_>) {
    if send(uart, &reply).is_err() {
        defmt::error!("a reply is too long to send");
    }
}

impl Sink for Host<'_> {
    fn alert(&mut self, alert: &Alert<'_>, _: &Evidence<'_>) {
        let rule = self.program.str(self.program.rules[usize::from(alert.rule)].name);
        defmt::info!("{=str}: {}", rule, alert);
        reply(self.uart, Reply::Alert(rule, *alert));
    }

    fn loss(&mut self, loss: Loss<'_>) {
        defmt::warn!("{}", loss);
        reply(self.uart, Reply::Loss(loss));
    }
}

// Setting up takes much stack, which must be given back before the engine runs.
#[inline(never)]
fn load() -> Result<Program<'static>, Refusal> {
    RULES.init_with(Rules::default).load(memory::rule_image()).map_err(Refusal::Image)
}

#[inline(never)]
fn build<'m>(program: &Program<'m>, state: &'m mut [u64]) -> Result<Engine<'m>, Refusal> {
    Engine::new(*program, state).map_err(|error| match error {
        SetupError::Needs(footprint) => Refusal::Memory(footprint.bytes()),
        SetupError::Invalid(fault) => Refusal::Image(ImageError::Invalid(fault)),
    })
}

#[entry]
fn main() -> ! {
    let mut uart = Uart::start();
    clock::start(defmt::unwrap!(cortex_m::Peripherals::take()).SYST);
    let refusal = match &load() {
        Ok(program) => memory::with_state(program, &mut |state| match &mut build(program, state) {
            Ok(engine) => run(Host { uart: &mut uart, program }, engine),
            Err(refusal) => *refusal,
        }),
        Err(refusal) => *refusal,
    };
    defmt::error!("the rule image is refused: {}", refusal);
    reply(&mut uart, Reply::Refused(refusal));
    loop {
        // A host that connects later learns of it too.
        if uart.receive() == Some(0) {
            reply(&mut uart, Reply::Refused(refusal));
        }
        cortex_m::asm::wfi();
    }
}

#[inline(never)]
fn run(mut host: Host<'_>, engine: &mut Engine<'_>) -> ! {
    defmt::info!("running {=usize} rules", host.program.rules.len());
    reply(host.uart, Reply::Ready(host.program.rules.len() as u16));
    let (mut frame, mut is_overlong, mut least_spare) = (heapless::Vec::<u8, FRAME_BYTES>::new(), false, usize::MAX);
    loop {
        match host.uart.receive() {
            Some(0) => {
                let answer = match &decode(&mut frame) {
                    Some(request) if !is_overlong => handle(engine, request, &mut host),
                    _ => Reply::Unreadable,
                };
                let spare = memory::spare_stack_bytes();
                if spare < least_spare {
                    least_spare = spare;
                    defmt::info!("stack to spare: {=usize} bytes", spare);
                }
                reply(host.uart, answer);
                frame.clear();
                is_overlong = false;
            }
            Some(byte) => is_overlong |= frame.push(byte).is_err(),
            None => {
                engine.advance(Instant::now(), &mut host);
                cortex_m::asm::wfi();
            }
        }
    }
}

#[inline(never)]
fn decode(frame: &mut [u8]) -> Option<Request<'_>> {
    postcard::from_bytes_cobs(frame).ok()
}

fn handle(engine: &mut Engine<'_>, request: &Request<'_>, host: &mut Host<'_>) -> Reply<'static> {
    match request {
        Request::Reading(reading) => engine.handle(Instant::now(), reading.resolve(host.program), host),
        Request::SetClock(time) => engine.set_wall_clock(Instant::now(), *time),
    }
    Reply::Done
}

/// A board that has stopped raises no alarm, so it starts again.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    cortex_m::peripheral::SCB::sys_reset()
}

#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    cortex_m::peripheral::SCB::sys_reset()
}
