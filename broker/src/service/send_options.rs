//! What a message's properties ask of the broker: a delay, or a timer operation on other messages.

use tminus_engine::api::{Action, Delay, MessagePart, Refusal, Target};
use tminus_protocol::MessageId;
use tminus_protocol::pending::By;
use tminus_protocol::properties::{self, *};

/// The properties that ask for a delay. The first that is above zero wins.
const DELAY_KEYS: [&str; 6] = [
    DELAY,
    TIMER_DELAY_SEC,
    TIMER_DELAY_MS,
    TIMER_DELIVER_MS,
    START_DELIVER_TIME,
    TIMER_DELAY_LEVEL,
];
const TIMER_OP_PROPERTIES: [&str; 4] = [CANCEL_ID, CANCEL_KEY, RESCHEDULE_ID, RESCHEDULE_KEY];
const OWN_PREFIX: &str = "TMINUS_";

/// A timer operation that a send asks for, on pending messages of the send's topic.
pub type RequestedOp = (Target, Action);

/// What the broker reads from the properties of a message that is being sent.
pub struct SendOptions<'a> {
    pub delay: Delay,
    pub timer_op: Option<RequestedOp>,
    pub is_transactional: bool,
    /// Whether the message has properties that the broker adds, because it was consumed and is being sent again.
    pub is_stamped: bool,
    pub unique_key: Option<&'a str>,
}

impl<'a> SendOptions<'a> {
    pub fn read(text: &'a str) -> Result<Self, Refusal> {
        let mut asked = Self {
            delay: Delay::None,
            timer_op: None,
            is_transactional: false,
            is_stamped: false,
            unique_key: None,
        };
        let mut delays = [None; DELAY_KEYS.len()];
        let mut op_property = None;
        for (key, value) in properties::iter(text) {
            match key {
                KEYS | TAGS => {}
                CLUSTER | MSG_REGION | TRACE_ON => asked.is_stamped = true,
                UNIQ_KEY => asked.unique_key = Some(value),
                TRAN_MSG => asked.is_transactional = value.eq_ignore_ascii_case("true"),
                PRIORITY => return Err(illegal("message priority is not supported")),
                LITE_TOPIC => return Err(illegal("lite topics are not supported")),
                _ if is_own(key) => {
                    if op_property.replace((key.trim(), value)).is_some() {
                        return Err(illegal(format!(
                            "a send can have only one {OWN_PREFIX} property"
                        )));
                    }
                }
                _ => {
                    let key = key.trim();
                    if let Some(at) = DELAY_KEYS.iter().position(|name| *name == key) {
                        delays[at] = Some(value);
                    }
                }
            }
        }
        asked.delay = delay(delays)?;
        asked.timer_op =
            op_property.map(|(key, value)| requested_op(key, value, asked.delay)).transpose()?;
        Ok(asked)
    }
}

/// Whether a property has Tminus's prefix, in any letter case. The test is loose because a misspelt
/// cancellation must be refused, not delivered as if the order had timed out.
fn is_own(key: &str) -> bool {
    key.trim_start()
        .get(..OWN_PREFIX.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(OWN_PREFIX))
}

fn delay(values: [Option<&str>; DELAY_KEYS.len()]) -> Result<Delay, Refusal> {
    let mut delay = Delay::None;
    for (key, value) in DELAY_KEYS.into_iter().zip(values) {
        let Some(value) = value else { continue };
        let Ok(number) = value.trim().parse::<i64>() else {
            return Err(illegal(format!(
                "the property {key} must be a whole number, not {value:?}"
            )));
        };
        delay = match (delay, key, number.max(0) as u64) {
            // Both properties give a delivery time. The earlier time is left over from a
            // message that was resent.
            (Delay::AtMs(first), START_DELIVER_TIME, time_ms) => Delay::AtMs(first.max(time_ms)),
            (Delay::Level(_) | Delay::AfterMs(1..) | Delay::AtMs(_), ..) => delay,
            // Java's getters give 0 for what is not set, and applications copy that.
            (_, DELAY | TIMER_DELAY_LEVEL, 0) => delay,
            (_, _, 0) => Delay::AfterMs(0),
            (_, DELAY | TIMER_DELAY_LEVEL, level) => {
                Delay::Level(level.try_into().unwrap_or(u32::MAX))
            }
            (_, TIMER_DELAY_SEC, seconds) => Delay::AfterMs(seconds.saturating_mul(1000)),
            (_, TIMER_DELAY_MS, delay_ms) => Delay::AfterMs(delay_ms),
            (_, _, time_ms) => Delay::AtMs(time_ms),
        };
    }
    Ok(delay)
}

fn requested_op(key: &str, value: &str, delay: Delay) -> Result<RequestedOp, Refusal> {
    let (by, action) = match key.to_ascii_uppercase().as_str() {
        // Taking a missing delay to mean "now" would deliver early whenever the delay was forgotten.
        RESCHEDULE_ID | RESCHEDULE_KEY if delay == Delay::None => {
            return Err(illegal(format!(
                "{key} needs the new time as the send's delay; a delay of 0 ms means now"
            )));
        }
        CANCEL_ID => (By::Id(value.to_owned()), Action::Cancel),
        CANCEL_KEY => (By::Key(value.to_owned()), Action::Cancel),
        RESCHEDULE_ID => (By::Id(value.to_owned()), Action::Reschedule(delay)),
        RESCHEDULE_KEY => (By::Key(value.to_owned()), Action::Reschedule(delay)),
        _ => {
            return Err(illegal(format!(
                "the property {key:?} is not one of {}",
                TIMER_OP_PROPERTIES.join(", ")
            )));
        }
    };
    Ok((target(&by)?, action))
}

pub fn illegal(remark: impl ToString) -> Refusal {
    Refusal::illegal(MessagePart::Other, remark)
}

pub fn target(by: &By) -> Result<Target, Refusal> {
    match by {
        By::Id(id) => {
            let id =
                MessageId::parse_offset(id).map_err(|cause| Refusal::Invalid(cause.to_string()))?;
            Ok(Target::Id { id, unique_key: None })
        }
        By::Key(key) => match properties::keys(key).collect::<Vec<_>>()[..] {
            [one] if one.len() <= properties::MAX_BYTES => Ok(Target::Key(one.to_owned())),
            _ => Err(Refusal::Invalid(format!(
                "{key:?} is not one key: spaces separate a message's keys"
            ))),
        },
    }
}
