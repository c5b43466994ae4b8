//! Single requests to one address, where a stock client would pick its own.

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::BytesMut;
use serde_json::Value;
use tminus_drivers::TIMEOUT;
use tminus_protocol::Command;
use tminus_protocol::codes::request;

/// `None` if it does not answer.
pub fn ask(address: &str, request: &Command) -> Option<Command> {
    let (mut socket, mut frame) = (TcpStream::connect(address).ok()?, Vec::new());
    socket.set_read_timeout(Some(TIMEOUT)).ok()?;
    request.encode(&mut frame);
    socket.write_all(&frame).ok()?;
    let (mut input, mut piece) = (BytesMut::new(), [0; 4096]);
    loop {
        let count = socket.read(&mut piece).ok().filter(|count| *count > 0)?;
        input.extend_from_slice(&piece[..count]);
        if let Some(answer) = Command::decode(&mut input).unwrap() {
            return Some(answer);
        }
    }
}

/// Null if there is none.
pub fn route(name_server: &str, topic: &str) -> Value {
    let answer =
        ask(name_server, &Command::request(request::GET_ROUTEINFO_BY_TOPIC).field("topic", topic));
    answer.and_then(|it| serde_json::from_slice(&it.body).ok()).unwrap_or_default()
}

pub fn addresses(route: &Value) -> Vec<String> {
    let brokers = route["brokerDatas"].as_array().into_iter().flatten();
    brokers.map(|it| it["brokerAddrs"]["0"].as_str().unwrap().to_owned()).collect()
}

/// Sends a message of level 2 to a shard of a Broker's status, and gives the answer's code.
pub fn park(shard: &Value) -> Option<i32> {
    send(shard, "DELAY\u{1}2\u{2}")
}

pub fn send(shard: &Value, properties: &str) -> Option<i32> {
    let send =
        Command::request(request::SEND_MESSAGE_V2).field("b", "parked").field("i", properties);
    Some(ask(&format!("{}:10911", shard["address"].as_str()?), &send.body("x"))?.code)
}
