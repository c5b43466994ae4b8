//! Tells whether an object needs applying, without asking the API server.

use serde_json::{Value, json};

use super::names::{ADMITTED, APPLIED_HASH};

pub fn hash(value: &Value) -> String {
    // Key order must not depend on which features serde_json was built with.
    let mut value = value.clone();
    value.sort_all_objects();
    format!("{:08x}", crc32fast::hash(value.to_string().as_bytes()))
}

/// Notes the object's hash in its annotations. The hash reveals a field that has been dropped from the wanted
/// object, which `covers` alone cannot see.
pub fn stamp(mut object: Value) -> Value {
    object["metadata"]["annotations"][APPLIED_HASH] = json!(hash(&object));
    object
}

/// The value of [`ADMITTED`] that vouches for `live` as it is now.
pub fn admitted(live: &Value) -> String {
    let metadata = &live["metadata"];
    format!(
        "{}/{}",
        metadata["annotations"][APPLIED_HASH].as_str().unwrap_or_default(),
        metadata["generation"]
    )
}

/// Whether applying `wanted` to a StatefulSet would change nothing.
pub fn is_applied(live: &Value, wanted: &Value) -> bool {
    let is_admitted = live["metadata"]["annotations"][ADMITTED] == admitted(live);
    covers(&live["metadata"], &wanted["metadata"])
        && (is_admitted || covers(&live["spec"], &wanted["spec"]))
}

/// Whether `live` has all of `wanted`. What the API server or other tools added does not count.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| {
            // The API server drops what is empty.
            live.get(key).map_or(*wanted == json!([]) || *wanted == json!({}), |live| {
                match key.as_str() {
                    // One more label in a selector cuts off every pod.
                    "selector" => live == wanted,
                    _ => covers(live, wanted),
                }
            })
        }),
        (Value::Array(live), Value::Array(wanted)) if wanted.iter().all(Value::is_object) => {
            wanted.iter().all(|wanted| live.iter().any(|live| covers(live, wanted)))
        }
        _ => live == wanted,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn additions_are_not_drift_but_changes_are() {
        let wanted = json!({"ports": [{"port": 1}], "args": ["a"], "selector": {"app": "x"}});
        let with = |key: &str, value: Value| {
            let mut live = wanted.clone();
            live[key] = value;
            covers(&live, &wanted)
        };
        assert!(with("clusterIP", json!("10.0.0.1")));
        assert!(with("ports", json!([{"port": 2}, {"port": 1, "protocol": "TCP"}])));
        assert!(!with("ports", json!([{"port": 2}])));
        assert!(!with("ports", Value::Null));
        assert!(!with("args", json!(["a", "b"])));
        assert!(!with("selector", json!({"app": "x", "more": "y"})));
    }
}
