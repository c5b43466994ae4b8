//! The engine's status, in Prometheus's text format.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::engine::calls::Status;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn render(status: Status) -> String {
    let mut registry = Registry::with_prefix("tminus");
    let pending = Family::<[(&str, String); 1], Gauge>::default();
    for (topic, count) in status.pending {
        pending.get_or_create(&[("topic", topic)]).set(count as i64);
    }
    registry.register("pending_messages", "Delayed messages that have not fired", pending);
    for (name, help, count) in [
        (
            "clamped_levels",
            "Messages whose level was above the table",
            status.counters.clamped_levels,
        ),
        (
            "undeliverable_messages",
            "Delayed messages that could not be delivered",
            status.counters.undeliverable,
        ),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let mut text = String::new();
    encode(&mut text, &registry).expect("writing to a string does not fail");
    text
}
