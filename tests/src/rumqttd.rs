//! rumqttd as a process that a test can kill. It has a port for each version of MQTT: 3.1.1, and then 5.

use serde_json::json;

fn main() {
    let listener = |argument| {
        let port = std::env::args().nth(argument).expect("give two ports");
        let connections = json!({
            "connection_timeout_ms": 5000, "max_payload_size": 64 << 20, "max_inflight_count": 100, "dynamic_filters": true
        });
        let listen = format!("127.0.0.1:{port}");
        json!({ "1": { "name": port, "listen": listen, "next_connection_delay_ms": 1, "connections": connections } })
    };
    let router = json!({
        "max_connections": 100, "max_outgoing_packet_count": 200, "max_segment_size": 64 << 20, "max_segment_count": 4
    });
    let config = json!({ "id": 0, "router": router, "v4": listener(1), "v5": listener(2) });
    rumqttd::Broker::new(serde_json::from_value(config).unwrap()).start().unwrap();
}
