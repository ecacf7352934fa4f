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

/// Room for 6 rules, 16 of each of their parts, and 40 nodes of conditions.
type Rules = Image<6, 16, 40>;
const FRAME_BYTES: usize = 192;
const REPLY_BYTES: usize = 256;

static RULES: StaticCell<Rules> = StaticCell::new();

struct Host<'a> {
    uart: &'a mut Uart,
    program: Program<'static>,
}

fn reply(uart: &mut Uart, reply: Reply<'_>) {
    match postcard::to_slice_cobs(&reply, &mut [0; REPLY_BYTES]) {
        Ok(frame) => uart.send(frame),
        Err(_) => defmt::error!("a reply is too long to send"),
    }
}

impl Sink for Host<'_> {
    fn alert(&mut self, alert: &Alert<'_>, _: &Evidence<'_>) {
        let rule = &self.program.rules[usize::from(alert.rule)];
        let name = self.program.str(rule.name);
        defmt::info!("{=str}: {}", name, alert);
        if rule.publish {
            reply(self.uart, Reply::Alert(name, *alert));
        }
    }

    fn loss(&mut self, loss: Loss<'_>) {
        defmt::warn!("{}", loss);
        reply(self.uart, Reply::Loss(loss));
    }
}

fn load() -> Result<Engine<'static>, Refusal> {
    let program = RULES.init_with(Rules::default).load(memory::rule_image()).map_err(Refusal::Image)?;
    Engine::in_zeroed(program, memory::arena()).map_err(|error| match error {
        SetupError::Needs(footprint) => Refusal::Memory(footprint.bytes()),
        SetupError::Invalid(fault) => Refusal::Image(ImageError::Invalid(fault)),
    })
}

#[entry]
fn main() -> ! {
    let mut uart = Uart::start();
    clock::start(defmt::unwrap!(cortex_m::Peripherals::take()).SYST);
    let refusal = match &mut load() {
        Ok(engine) => run(Host { uart: &mut uart, program: *engine.program() }, engine),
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

fn run(mut host: Host<'_>, engine: &mut Engine<'_>) -> ! {
    defmt::info!("running {=usize} rules", host.program.rules.len());
    reply(host.uart, Reply::Ready(host.program.rules.len() as u16));
    let (mut frame, mut is_overlong, mut least_spare) = (heapless::Vec::<u8, FRAME_BYTES>::new(), false, usize::MAX);
    loop {
        match host.uart.receive() {
            Some(0) => {
                let answer = match &postcard::from_bytes_cobs(&mut frame) {
                    Ok(request) if !is_overlong => handle(engine, request, &mut host),
                    _ => Reply::Unreadable,
                };
                let (spare, whole) = memory::spare_stack();
                if spare < least_spare {
                    least_spare = spare;
                    defmt::info!("stack to spare: {=usize} of {=usize} bytes", spare, whole);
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

fn handle(engine: &mut Engine<'_>, request: &Request<'_>, host: &mut Host<'_>) -> Reply<'static> {
    let program = host.program;
    match request {
        Request::Reading(reading) => engine.handle(Instant::now(), reading.resolve(&program), host),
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
