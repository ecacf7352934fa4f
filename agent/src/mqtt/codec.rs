//! MQTT 5 and 3.1.1 behind one set of packets, over rumqttc's codecs.

use bytes::{Buf, Bytes, BytesMut};
use rumqttc::mqttbytes::{self as v4_bytes, v4};
use rumqttc::v5::mqttbytes::{self as v5_bytes, v5};

use super::error::{LinkError, Reason};
use crate::config::broker::Protocol;
use crate::durable::store::RECEIVE_MAXIMUM;

/// How long a broker is asked to keep the source's session and queue: 30 days.
const SESSION_SECONDS: u32 = 30 * 86_400;
/// Room for a topic and properties, beside the largest payload.
const OVERHEAD_BYTES: usize = 70_000;
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const DISCONNECT: u8 = 14;

pub struct Publish {
    pub topic: Bytes,
    pub payload: Bytes,
    pub retained: bool,
    pub is_repeat: bool,
    /// Set if it needs acknowledging.
    pub packet_id: Option<u16>,
    /// The size of a payload that was too large, and is passed over unread.
    pub oversize: Option<usize>,
}

/// What a broker grants a connection.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub session_present: bool,
    pub receive_maximum: u16,
    pub max_packet_bytes: usize,
    pub keep_alive_seconds: Option<u16>,
    pub retains: bool,
    /// It has QoS 1.
    pub acknowledges: bool,
}

impl Terms {
    /// What MQTT 3.1.1 takes for granted.
    pub const UNSTATED: Terms = Terms {
        session_present: false,
        receive_maximum: u16::MAX,
        max_packet_bytes: usize::MAX,
        keep_alive_seconds: None,
        retains: true,
        acknowledges: true,
    };
}

pub enum Incoming {
    Accepted(Terms),
    WrongProtocol,
    /// The broker will not have a will that is retained.
    NoRetain,
    Publish(Publish),
    PubAck(u16, Result<(), Reason>),
    /// For each filter, whether it has QoS 1, or else why it was refused.
    SubAck(u16, Vec<Result<bool, String>>),
    Pong,
    Other,
}

pub struct Hello {
    pub client_id: String,
    pub keep_alive_seconds: u16,
    pub keeps_session: bool,
    pub login: Option<(String, String)>,
    /// A topic, and the message that the broker is to publish there if the agent dies.
    pub will: Option<(String, String)>,
    pub retains_will: bool,
}

pub enum Outgoing<'a> {
    Connect(&'a Hello),
    /// At QoS 1 if it has a packet id.
    Publish {
        packet_id: Option<u16>,
        topic: &'a str,
        payload: &'a [u8],
        retain: bool,
    },
    Ack(u16),
    Subscribe(u16, &'a [String]),
    Unsubscribe(u16, &'a [String]),
    Ping,
    Disconnect,
}

pub struct Codec {
    pub protocol: Protocol,
    pub max_payload_bytes: usize,
    /// What is left of a packet that is being passed over.
    skipping: usize,
}

impl Codec {
    pub fn new(protocol: Protocol, max_payload_bytes: usize) -> Codec {
        Codec { protocol, max_payload_bytes, skipping: 0 }
    }

    /// Takes the next whole packet from `input`. An error says why the connection is over.
    pub fn read(&mut self, input: &mut BytesMut) -> Result<Option<Incoming>, LinkError> {
        if self.skipping > 0 {
            let skipped = self.skipping.min(input.len());
            input.advance(skipped);
            self.skipping -= skipped;
        }
        let malformed =
            |error: &dyn std::fmt::Display| LinkError::Other(format!("the broker sent a malformed packet: {error}"));
        match v4_bytes::check(input.iter(), self.max_payload_bytes + OVERHEAD_BYTES) {
            Err(v4_bytes::Error::InsufficientBytes(_)) => Ok(None),
            Err(v4_bytes::Error::PayloadSizeLimitExceeded(length)) if input[0] >> 4 == PUBLISH => {
                Ok(self.skip_publish(input, length))
            }
            Err(error) => Err(malformed(&error)),
            // A broker that knows no MQTT 5 answers it in the older format.
            Ok(_) if input[..] == [0x20, 2, 0, 1] => {
                input.clear();
                Ok(Some(Incoming::WrongProtocol))
            }
            Ok(header) if self.protocol == Protocol::V5 && matches!(input[0] >> 4, PUBACK | DISCONNECT) => {
                read_reason(&input.split_to(header.frame_length()))
                    .ok_or_else(|| malformed(&"it ends too soon"))?
                    .map(Some)
            }
            Ok(_) => match self.protocol {
                Protocol::V5 => from_v5(v5::Packet::read(input, None).map_err(|error| malformed(&error))?).map(Some),
                Protocol::V311 => {
                    from_v4(v4::Packet::read(input, usize::MAX).map_err(|error| malformed(&error))?).map(Some)
                }
            },
        }
    }

    /// Reads just enough of an oversized message to name and acknowledge it.
    fn skip_publish(&mut self, input: &BytesMut, length: usize) -> Option<Incoming> {
        let body = body_start(input);
        let word = |at: usize| Some(u16::from_be_bytes(*input.get(at..)?.first_chunk()?));
        let topic = body + 2..body + 2 + usize::from(word(body)?);
        let packet_id = Some(word(topic.end)?).filter(|_| input[0] & 0b110 != 0);
        self.skipping = body + length;
        let topic = Bytes::copy_from_slice(&input[topic]);
        Some(Incoming::Publish(Publish {
            topic,
            payload: Bytes::new(),
            retained: false,
            is_repeat: false,
            packet_id,
            oversize: Some(length),
        }))
    }

    pub fn write(&self, packet: Outgoing<'_>, output: &mut BytesMut) -> Result<(), LinkError> {
        match self.protocol {
            Protocol::V5 => to_v5(packet).write(output, None).map(drop).map_err(|error| error.to_string().into()),
            Protocol::V311 => {
                to_v4(packet).write(output, usize::MAX).map(drop).map_err(|error| error.to_string().into())
            }
        }
    }
}

fn body_start(packet: &[u8]) -> usize {
    2 + packet[1..].iter().take_while(|&&byte| byte & 0x80 != 0).count()
}

/// Reads a PUBACK or a DISCONNECT of MQTT 5. rumqttc takes some that brokers do send for malformed.
fn read_reason(packet: &[u8]) -> Option<Result<Incoming, LinkError>> {
    let body = packet.get(body_start(packet)..)?;
    let failure = |at: usize| body.get(at).copied().filter(|&code| code >= 0x80).map(Reason);
    Some(match packet[0] >> 4 {
        PUBACK => Ok(Incoming::PubAck(u16::from_be_bytes(*body.first_chunk()?), failure(2).map_or(Ok(()), Err))),
        _ => Err(failure(0).map_or(LinkError::Closed, LinkError::Ended)),
    })
}

const BAD_LOGIN: &str = "the broker refused the login: bad user name or password, or not authorized";
const BAD_CLIENT_ID: &str = "the broker refused the client id: set `client_id`";

fn from_v5(packet: v5::Packet) -> Result<Incoming, LinkError> {
    use v5::ConnectReturnCode as Code;
    Ok(match packet {
        v5::Packet::Publish(v5::Publish { topic, payload, retain, dup, pkid, .. }) => Incoming::Publish(Publish {
            topic,
            payload,
            retained: retain,
            is_repeat: dup,
            packet_id: (pkid != 0).then_some(pkid),
            oversize: None,
        }),
        v5::Packet::ConnAck(v5::ConnAck { code: Code::Success, session_present, properties }) => {
            let granted = properties.as_ref();
            Incoming::Accepted(Terms {
                session_present,
                receive_maximum: granted.and_then(|granted| granted.receive_max).unwrap_or(u16::MAX),
                max_packet_bytes: granted
                    .and_then(|granted| granted.max_packet_size)
                    .map_or(usize::MAX, |bytes| bytes as usize),
                keep_alive_seconds: granted.and_then(|granted| granted.server_keep_alive),
                retains: granted.is_none_or(|granted| granted.retain_available != Some(0)),
                acknowledges: granted.is_none_or(|granted| granted.max_qos != Some(0)),
            })
        }
        v5::Packet::ConnAck(refusal) => match refusal.code {
            Code::UnsupportedProtocolVersion | Code::RefusedProtocolVersion => Incoming::WrongProtocol,
            Code::BadUserNamePassword | Code::NotAuthorized => return Err(LinkError::Other(BAD_LOGIN.into())),
            Code::ClientIdentifierNotValid | Code::BadClientId => return Err(LinkError::Other(BAD_CLIENT_ID.into())),
            Code::RetainNotSupported => Incoming::NoRetain,
            Code::QoSNotSupported => return Err(LinkError::CannotAcknowledge),
            other => return Err(format!("the broker refused the connection: {other:?}").into()),
        },
        v5::Packet::SubAck(ack) => {
            let grants = ack.return_codes.iter().map(|code| match code {
                v5::SubscribeReasonCode::Success(qos) => Ok(*qos != v5_bytes::QoS::AtMostOnce),
                refusal => Err(format!("{refusal:?}")),
            });
            Incoming::SubAck(ack.pkid, grants.collect())
        }
        v5::Packet::PingResp(_) => Incoming::Pong,
        _ => Incoming::Other,
    })
}

fn from_v4(packet: v4::Packet) -> Result<Incoming, LinkError> {
    use v4::ConnectReturnCode as Code;
    Ok(match packet {
        v4::Packet::Publish(v4::Publish { topic, payload, retain, dup, pkid, .. }) => Incoming::Publish(Publish {
            topic: topic.into(),
            payload,
            retained: retain,
            is_repeat: dup,
            packet_id: (pkid != 0).then_some(pkid),
            oversize: None,
        }),
        v4::Packet::PubAck(ack) => Incoming::PubAck(ack.pkid, Ok(())),
        v4::Packet::ConnAck(v4::ConnAck { code, session_present }) => match code {
            Code::Success => Incoming::Accepted(Terms { session_present, ..Terms::UNSTATED }),
            Code::RefusedProtocolVersion => Incoming::WrongProtocol,
            Code::BadUserNamePassword | Code::NotAuthorized => return Err(LinkError::Other(BAD_LOGIN.into())),
            Code::BadClientId => return Err(LinkError::Other(BAD_CLIENT_ID.into())),
            Code::ServiceUnavailable => return Err("the broker is not available".to_owned().into()),
        },
        v4::Packet::SubAck(ack) => {
            let grants = ack.return_codes.iter().map(|code| match code {
                v4::SubscribeReasonCode::Success(qos) => Ok(*qos != v4_bytes::QoS::AtMostOnce),
                v4::SubscribeReasonCode::Failure => Err("Failure".into()),
            });
            Incoming::SubAck(ack.pkid, grants.collect())
        }
        v4::Packet::PingResp => Incoming::Pong,
        _ => Incoming::Other,
    })
}

fn to_v5(packet: Outgoing<'_>) -> v5::Packet {
    const QOS: v5_bytes::QoS = v5_bytes::QoS::AtLeastOnce;
    match packet {
        Outgoing::Connect(hello) => {
            // No maximum packet size is announced: Mosquitto stops delivering after withholding 20 larger ones.
            let properties = v5::ConnectProperties {
                session_expiry_interval: hello.keeps_session.then_some(SESSION_SECONDS),
                receive_maximum: Some(RECEIVE_MAXIMUM),
                ..v5::ConnectProperties::new()
            };
            let connect = v5::Connect {
                keep_alive: hello.keep_alive_seconds,
                client_id: hello.client_id.clone(),
                clean_start: !hello.keeps_session,
                properties: Some(properties),
            };
            let will = hello
                .will
                .clone()
                .map(|(topic, message)| v5::LastWill::new(topic, message, QOS, hello.retains_will, None));
            v5::Packet::Connect(
                connect,
                will,
                hello.login.clone().map(|(user, password)| v5::Login::new(user, password)),
            )
        }
        Outgoing::Publish { packet_id, topic, payload, retain } => v5::Packet::Publish(v5::Publish {
            pkid: packet_id.unwrap_or(0),
            retain,
            ..v5::Publish::new(topic, packet_id.map_or(v5_bytes::QoS::AtMostOnce, |_| QOS), payload.to_vec(), None)
        }),
        Outgoing::Ack(packet_id) => v5::Packet::PubAck(v5::PubAck::new(packet_id, None)),
        Outgoing::Subscribe(pkid, filters) => v5::Packet::Subscribe(v5::Subscribe {
            pkid,
            filters: filters.iter().map(|filter| v5::Filter::new(filter, QOS)).collect(),
            properties: None,
        }),
        Outgoing::Unsubscribe(pkid, filters) => {
            v5::Packet::Unsubscribe(v5::Unsubscribe { pkid, filters: filters.to_vec(), properties: None })
        }
        Outgoing::Ping => v5::Packet::PingReq(v5::PingReq),
        Outgoing::Disconnect => {
            v5::Packet::Disconnect(v5::Disconnect::new(v5::DisconnectReasonCode::NormalDisconnection))
        }
    }
}

fn to_v4(packet: Outgoing<'_>) -> v4::Packet {
    const QOS: v4_bytes::QoS = v4_bytes::QoS::AtLeastOnce;
    match packet {
        Outgoing::Connect(hello) => v4::Packet::Connect(v4::Connect {
            keep_alive: hello.keep_alive_seconds,
            clean_session: !hello.keeps_session,
            last_will: hello
                .will
                .clone()
                .map(|(topic, message)| v4::LastWill::new(topic, message, QOS, hello.retains_will)),
            login: hello.login.clone().map(|(user, password)| v4::Login::new(user, password)),
            ..v4::Connect::new(&hello.client_id)
        }),
        Outgoing::Publish { packet_id, topic, payload, retain } => {
            let qos = packet_id.map_or(v4_bytes::QoS::AtMostOnce, |_| QOS);
            v4::Packet::Publish(v4::Publish {
                pkid: packet_id.unwrap_or(0),
                retain,
                ..v4::Publish::new(topic, qos, payload)
            })
        }
        Outgoing::Ack(packet_id) => v4::Packet::PubAck(v4::PubAck::new(packet_id)),
        Outgoing::Subscribe(pkid, filters) => v4::Packet::Subscribe(v4::Subscribe {
            pkid,
            filters: filters.iter().map(|filter| v4::SubscribeFilter::new(filter.clone(), QOS)).collect(),
        }),
        Outgoing::Unsubscribe(pkid, filters) => {
            v4::Packet::Unsubscribe(v4::Unsubscribe { pkid, topics: filters.to_vec() })
        }
        Outgoing::Ping => v4::Packet::PingReq,
        Outgoing::Disconnect => v4::Packet::Disconnect,
    }
}
