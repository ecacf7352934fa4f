//! Messages as real devices shape them, in `tests/data/payloads.jsonl`. Their expected readings are model-labelled.

use std::collections::BTreeMap;

use edgecep::decode::{Batch, Decoder, Message};
use edgecep_core::{Timestamp, Value, WireReading};
use edgecep_tests::{Json, book, json, path};

pub const ARRIVAL: Timestamp = Timestamp(1_741_772_100_000_000);
/// A vendor's binary format, and a shape that was never confirmed.
const UNSUPPORTED: [&str; 2] = ["ruuvi-gateway", "teltonika-modbus"];

/// A topic, a payload, and what is expected of it.
type Case = (String, Vec<u8>, Json);

pub fn messages() -> Vec<Case> {
    let read = |line| {
        let case: Json = serde_json::from_str(line).unwrap();
        let text = case["payload"].as_str().unwrap();
        (
            case["topic"].as_str().unwrap().into(),
            if case["payload_encoding"] == "hex" { hex::decode(text).unwrap() } else { text.into() },
            case,
        )
    };
    std::fs::read_to_string(path("tests/data/payloads.jsonl")).unwrap().lines().map(read).collect()
}

pub fn by_source() -> BTreeMap<String, Vec<Case>> {
    let mut by_source: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for message in messages() {
        by_source.entry(message.2["source"].as_str().unwrap().into()).or_default().push(message);
    }
    by_source.retain(|source, _| !UNSUPPORTED.contains(&source.as_str()));
    assert_eq!(by_source.values().map(Vec::len).sum::<usize>(), 45);
    by_source
}

pub fn inputs(source: &str) -> String {
    let preset = |name: &str| {
        std::fs::read_to_string(path(&format!("configs/devices/{name}.toml")))
            .unwrap()
            .split("[[rule]]")
            .next()
            .unwrap()
            .to_owned()
    };
    let input = |settings: &str| format!("[[input]]\n{settings}\n");
    match source {
        "tasmota" | "rtl_433" => preset(source).replace("\ntime = ", "\ntime_zone = '+01:00'\ntime = "),
        "shelly-gen1" | "shelly-gen2" => preset("shelly"),
        "things-stack-v3" => preset("things-stack"),
        "chirpstack-v4" => preset("chirpstack"),
        "telegraf-influx" => preset("telegraf") + "key = 'room'\n",
        "telegraf-json" => preset(source).replace(r#"["name", "tags.host", "tags.name"]"#, "'tags.name'"),
        "sparkplug-b" => preset("sparkplug"),
        "victron-venus" => preset("victron"),
        "senml" => input("topic = 'site/+/senml'\nformat = 'senml'"),
        "openmqttgateway" => input("topic = 'home/+/BTtoMQTT/+'\nkey = 'id'"),
        "kepware" => input(
            "topic = 'iotgateway'\nrecords = 'values'\ntime = 't'\ntags = { name = 'id', value = 'v', quality = 'q', split = '.' }",
        ),
        "aws-shadow" => {
            input("topic = '$aws/things/{key}/shadow/update/accepted'\nroot = 'state.reported'\ntime = 'timestamp'")
        }
        "diy-ds18b20" => {
            input("topic = 'plant/{key}/{field}'\nfields.temperature = { valid = [-55, 125], ignore = [85] }")
        }
        "home-assistant-statestream" => input("topic = 'ha/sensor/{key}/state'"),
        _ => preset(source),
    }
}

type Sample = (String, String, Option<i64>, f64);

/// Key, field, stamp in milliseconds and value, for each value of the readings. Text counts as its length.
fn decode(
    decoder: &mut Decoder,
    book: &edgecep::compile::Rulebook,
    topic: &str,
    payload: &[u8],
) -> (usize, Vec<Sample>) {
    let mut batch = Batch::default();
    assert_eq!(
        decoder.decode(Message { topic, payload, retained: false }, ARRIVAL, &mut batch).problem,
        None,
        "{topic}"
    );
    let samples = batch.readings().flat_map(|reading| {
        let stamp =
            reading.stamp.filter(|stamp| edgecep_core::is_believable(*stamp, ARRIVAL)).map(|stamp| stamp.0 / 1000);
        reading.values.map(move |(field, value)| {
            (reading.key.into(), book.compiled.field_infos[usize::from(field)].name.clone(), stamp, number(value))
        })
    });
    (batch.items.len(), samples.collect())
}

fn number(value: Value<'_>) -> f64 {
    value.number().unwrap_or_else(|| value.text().unwrap().len() as f64)
}

fn expected_number(value: &Json) -> f64 {
    value
        .as_f64()
        .or(value.as_bool().map(f64::from))
        .unwrap_or_else(|| number(edgecep::words::classify(value.as_str().unwrap()).unwrap()))
}

#[test]
fn each_message_gives_its_readings() {
    for (source, messages) in by_source() {
        let named =
            messages.iter().flat_map(|(.., case)| case["readings"].as_object().unwrap().keys().map(String::as_str));
        // Fields that a trap would put a wrong value in.
        let fields: Vec<_> = named
            .chain(["soil_moisture", "TempC_DS", "Flow", "probe0", "value", "AM2301.Temperature", "Ac/L3/Power"])
            .chain((source == "diy-ds18b20").then_some("temperature"))
            .collect();
        let book =
            book(&format!("{}\n[[rule]]\nname = 'r'\nsilent_for = '1h'\ninclude = {}", inputs(&source), json!(fields)));
        let mut decoder = Decoder::new(&book);
        for (topic, payload, case) in messages {
            let (readings, mut found) = decode(&mut decoder, &book, &topic, &payload);
            let sample = |own: &Json, field: &str, value: &Json| {
                let of = |name: &str| own.get(name).unwrap_or(&case[name]).clone();
                (of("sensor").as_str().unwrap().into(), field.into(), of("time").as_i64(), expected_number(value))
            };
            let mut expected: Vec<Sample> = case["readings"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(field, value)| sample(&case, field, value))
                .collect();
            expected.extend(
                case["samples"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|own| sample(own, own["field"].as_str().unwrap(), &own["value"])),
            );
            expected.retain(|_| case["duplicate_of_previous"] != true);
            // A relative SenML time has no label, since it depends on the arrival.
            found.iter_mut().for_each(|sample| _ = sample.2.take_if(|stamp| *stamp == ARRIVAL.0 / 1000 - 5000));
            assert!(
                found.iter().all(|sample| expected.contains(sample))
                    && expected.iter().all(|sample| found.contains(sample)),
                "{topic}: {found:?}"
            );
            // A Tasmota with a dead probe still names its unit, which shows that the node is alive.
            assert!(
                !expected.is_empty() || readings == 0 || topic == "tele/shed3/SENSOR",
                "{topic} counts as a reading"
            );
        }
    }
}

#[test]
fn postcard_readings_are_those_of_the_firmware() {
    let book = book("[[input]]\ntopic = 'nodes'\nformat = 'postcard'\n[[rule]]\nname = 'r'\nwhen = 't > 1'");
    let reading = WireReading {
        key: "n1",
        stamp: Some(ARRIVAL),
        fields: [("t", Value::Number(4.5)), ("other", Value::Bool(true))].into_iter().collect(),
    };
    let found = decode(&mut Decoder::new(&book), &book, "nodes", &postcard::to_stdvec(&reading).unwrap());
    assert_eq!(found, (1, vec![("n1".into(), "t".into(), Some(ARRIVAL.0 / 1000), 4.5)]));
}

#[test]
fn what_was_not_read_to_its_end_is_no_first_of_a_repeat() {
    for format in ["key = 'bn'", "format = 'senml'"] {
        let book = book(&format!(
            "[[input]]\ntopic = 'x'\n{format}\ndrop_repeats = '5s'\n[[rule]]\nname = 'r'\nwhen = 'v or value'"
        ));
        let (mut decoder, whole) = (Decoder::new(&book), r#"[{"bn":"a","v":99},{"bn":"b","v":nan}]"#);
        let readings = [&whole[..22], whole, whole].map(|payload| {
            let message = Message { topic: "x", payload: payload.as_bytes(), retained: false };
            decoder.decode(message, ARRIVAL, &mut Batch::default()).readings
        });
        assert_eq!(readings, [0, 1, 0], "{format}");
    }
}
