//! A plain subscriber, for commands that only look at a broker's traffic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::anyhow;
use edgecep_core::{Micros, SECOND};
use rustix::event::Timespec;

use super::codec::{Incoming, Outgoing};
use super::connection::Connection;
use super::error::LinkError;
use super::link::Endpoint;
use super::subscription::Subscription;
use crate::clock;
use crate::config::broker::Broker;
use crate::decode::Message;
use crate::units::{MINUTE, Size, excerpt};

const MAX_PAYLOAD_BYTES: usize = 16 << 20;

/// Hands over each message and its QoS until `length` has passed, `take` returns false, or the user interrupts.
pub fn listen(
    broker: &Broker,
    filters: &[String],
    length: Option<Micros>,
    mut take: impl FnMut(Message<'_>, u8) -> bool,
) -> anyhow::Result<()> {
    let interrupted = Arc::new(AtomicBool::new(false));
    // The configured client id belongs to the agent, which the broker would drop for this one.
    let default_id = format!("edgeceptool{:012x}", clock::wall().0 as u64 & 0xffff_ffff_ffff);
    let anonymous = Broker { client_id: None, ..broker.clone() };
    let endpoint = Endpoint { max_payload_bytes: MAX_PAYLOAD_BYTES, ..Endpoint::plain(anonymous, default_id) };
    let mut connection = endpoint.connect().map_err(|reason| anyhow!("cannot connect to {broker}: {reason}"))?;
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let began = clock::uptime();
    connection.start(began);
    let mut subscription = Subscription::new(filters.to_vec());
    subscription.ask(&mut connection)?;
    while !interrupted.load(Ordering::Relaxed) && length.is_none_or(|length| clock::uptime() - began < length) {
        if !turn(&mut connection, &mut subscription, &mut take).map_err(|reason| anyhow!("{broker}: {reason}"))? {
            break;
        }
    }
    // It is being dropped either way.
    let _ = connection.send(Outgoing::Disconnect).and_then(|()| connection.flush(0));
    Ok(())
}

fn turn(
    connection: &mut Connection,
    subscription: &mut Subscription,
    take: &mut impl FnMut(Message<'_>, u8) -> bool,
) -> Result<bool, LinkError> {
    connection.flush(clock::uptime())?;
    if !connection.has_more {
        // A signal ends the wait early, which is as it should be.
        let _ = rustix::event::poll(
            &mut [connection.poll_fd()],
            Some(&Timespec { tv_sec: 0, tv_nsec: (SECOND * 100) as _ }),
        );
    }
    let now = clock::uptime();
    connection.fill(now)?;
    while let Some(packet) = connection.next_packet(now)? {
        match packet {
            Incoming::Publish(publish) => {
                publish.packet_id.iter().try_for_each(|&packet_id| connection.send(Outgoing::Ack(packet_id)))?;
                let topic = String::from_utf8_lossy(&publish.topic);
                let message = Message { topic: &topic, payload: &publish.payload, retained: publish.retained };
                if publish.oversize.is_some() {
                    eprintln!(
                        "warning: a message on `{}` is larger than {}, and is left out",
                        excerpt(&topic),
                        Size(MAX_PAYLOAD_BYTES as u64)
                    );
                } else if !subscription.is_copy(message, now) && !take(message, publish.packet_id.is_some().into()) {
                    return Ok(false);
                }
            }
            Incoming::SubAck(packet_id, grants) => {
                if let Some(refusal) = subscription.answered(packet_id, grants).and_then(|granted| granted.refusal) {
                    let advice =
                        "name topics that it allows, such as --topic 'sensors/#'; many brokers deny `#` and `+/#`";
                    return Err(format!("{refusal}: {advice}").into());
                }
            }
            _ => {}
        }
    }
    connection.keep_alive(now, MINUTE).map(|()| true)
}
