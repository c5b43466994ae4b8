//! What a message's properties ask of the broker: a delay, a name, or a timer operation on other messages.

use std::collections::BTreeMap;

use tminus_engine::api::{Action, Delay, MessagePart, Naming, Refusal, Target, own_keys};
use tminus_protocol::leftovers::{self, DELAY_KEYS};
use tminus_protocol::pending::By;
use tminus_protocol::properties::{self, *};
use tminus_protocol::schedule::{self, Schedule};
use tminus_protocol::timer_name::{self, Fingerprint, IfExists};
use tminus_protocol::{MessageId, duration, names};
use tminus_store::metadata::Shift;

/// The properties of Tminus's own that a send can have.
const OWN_KEYS: [&str; 15] = [
    NAME,
    IF_EXISTS,
    CRON,
    TIME_ZONE,
    EVERY,
    UNTIL_MS,
    IF_MISSED,
    JITTER,
    SHIFT_MS,
    CANCEL_ID,
    CANCEL_KEY,
    CANCEL_NAME,
    RESCHEDULE_ID,
    RESCHEDULE_KEY,
    RESCHEDULE_NAME,
];
pub const INNER_BATCH: &str = "a batch that is stored as one message is not supported";
const OWN_PREFIX: &str = "TMINUS_";
/// Stock clients refuse an empty body, so a timer operation is sent with a body of this size.
const PLACEHOLDER_BYTES: usize = 1;

/// A timer operation that a send asks for, on pending messages of the send's topic.
pub type RequestedOp = (Target, Action);

/// What the broker reads from the properties of a message that is being sent.
pub struct SendOptions<'a> {
    text: &'a str,
    pub delay: Delay,
    pub timer_op: Option<RequestedOp>,
    pub name: Option<(String, IfExists)>,
    /// How the message recurs. Its delay is then its start, or zero.
    schedule: Option<Box<Schedule>>,
    jitter_ms: Option<u64>,
    pub is_transactional: bool,
    /// Whether the message has the properties that a front end adds, because it was consumed and is being sent again.
    pub is_stamped: bool,
    pub unique_key: Option<&'a str>,
    /// Whether some properties are not to be stored.
    needs_cleaning: bool,
    /// Whether the broker has delivered the message after a delay or a commit, and so spent its requests.
    was_delivered: bool,
}

/// The values of a send's [`OWN_KEYS`].
#[derive(Default)]
struct OwnValues<'a>([Option<&'a str>; OWN_KEYS.len()]);

impl<'a> OwnValues<'a> {
    fn get(&self, key: &str) -> Option<&'a str> {
        self.0[OWN_KEYS.iter().position(|own| *own == key)?]
    }

    fn add(&mut self, key: &str, value: &'a str) -> Result<(), Refusal> {
        let at = OWN_KEYS.iter().position(|own| own.eq_ignore_ascii_case(key.trim()));
        let unknown =
            || illegal(format!("the property {key:?} is not one of {}", OWN_KEYS.join(", ")));
        let at = at.ok_or_else(unknown)?;
        match self.0[at].replace(value) {
            Some(_) => Err(illegal(format!("a send can have {} only once", OWN_KEYS[at]))),
            None => Ok(()),
        }
    }
}

impl<'a> SendOptions<'a> {
    pub fn read(text: &'a str, body: &[u8]) -> Result<Self, Refusal> {
        let mut asked = Self {
            text,
            delay: Delay::None,
            timer_op: None,
            name: None,
            schedule: None,
            jitter_ms: None,
            is_transactional: false,
            is_stamped: false,
            unique_key: None,
            needs_cleaning: false,
            was_delivered: false,
        };
        let mut delays = [None; DELAY_KEYS.len()];
        let mut transaction = None;
        let mut own = None::<OwnValues>;
        for (key, value) in properties::iter(text) {
            match key {
                KEYS | TAGS => {}
                CLUSTER | MSG_REGION | TRACE_ON => asked.is_stamped = true,
                UNIQ_KEY => asked.unique_key = Some(value),
                TRAN_MSG => transaction = Some(value),
                PRIORITY => return Err(illegal("message priority is not supported")),
                LITE_TOPIC => return Err(illegal("lite topics are not supported")),
                "INNER_MULTI_DISPATCH" if !value.trim().is_empty() => {
                    return Err(illegal("light message queues (LMQ) are not supported"));
                }
                "INNER_NUM" | "INNER_BASE" => return Err(illegal(INNER_BATCH)),
                "TIMER_DEL_UNIQKEY" => {
                    return Err(illegal(format!(
                        "{key} is not supported; recall the message, or send {CANCEL_ID} or {CANCEL_KEY}"
                    )));
                }
                _ if leftovers::describes_delivery(key) => {
                    asked.needs_cleaning = true;
                    asked.was_delivered |= key == REAL_TOPIC;
                }
                _ if is_own(key) => own.get_or_insert_default().add(key, value)?,
                _ => {
                    let key = key.trim();
                    if let Some(at) = DELAY_KEYS.iter().position(|name| *name == key) {
                        delays[at] = Some(value);
                    }
                }
            }
        }
        let is_fresh =
            |key: &str, value: &str| !(asked.was_delivered && leftovers::is_spent(key, value));
        for (key, value) in DELAY_KEYS.into_iter().zip(&mut delays) {
            *value = value.filter(|value| is_fresh(key, value));
        }
        asked.is_transactional = transaction
            .is_some_and(|value| value.eq_ignore_ascii_case("true") && is_fresh(TRAN_MSG, value));
        asked.delay = delay(delays)?;
        if let Some(own) = own {
            asked.needs_cleaning = true;
            asked.read_own(own, body.trim_ascii().len())?;
        }
        Ok(asked)
    }

    fn read_own(&mut self, own: OwnValues, body_bytes: usize) -> Result<(), Refusal> {
        self.read_timing(&own)?;
        let [name, if_exists, _, _, _, _, _, _, shift_ms, ops @ ..] = own.0;
        let shift = shift_ms
            .map(|by_ms| whole_number(SHIFT_MS, by_ms).map(|by_ms| self.shift(by_ms)))
            .transpose()?;
        let ops = OWN_KEYS[OWN_KEYS.len() - ops.len()..].iter().zip(ops);
        let mut ops = ops.filter_map(|(key, value)| Some((*key, value?)));
        let is_reschedule = ops.clone().any(|(key, _)| !is_cancellation(key));
        match (name, ops.next(), ops.next()) {
            (_, Some((first, _)), Some((second, _))) => Err(two_things(first, second)),
            (Some(_), Some((op, _)), _) => Err(two_things(NAME, op)),
            (None, ..) if if_exists.is_some() => Err(illegal(format!("{IF_EXISTS} needs {NAME}"))),
            _ if shift_ms.is_some() && !is_reschedule => {
                Err(illegal(format!("{SHIFT_MS} needs a property that says what to reschedule")))
            }
            (Some(name), None, _) => {
                let name = timer_name::parse(name).map_err(illegal)?;
                // An application declares its schedules at each start.
                let default =
                    if self.schedule.is_some() { IfExists::Replace } else { IfExists::Keep };
                let if_exists = if_exists.map_or(Ok(default), str::parse);
                let if_exists =
                    if_exists.map_err(|cause| illegal(format!("{IF_EXISTS}: {cause}")))?;
                if self.schedule.is_some() && if_exists == IfExists::Later {
                    return Err(illegal(format!(
                        "{IF_EXISTS} can be keep or replace for a schedule"
                    )));
                }
                self.name = Some((name, if_exists));
                Ok(())
            }
            (None, op, _) => {
                let op =
                    op.map(|(key, value)| requested_op(key, value, self.delay, shift, body_bytes));
                self.timer_op = op.transpose()?;
                if self.timer_op.is_some() && self.jitter_ms.is_some() {
                    return Err(illegal(format!(
                        "{JITTER} is for a new message, and not for a change"
                    )));
                }
                Ok(())
            }
        }
    }

    /// Reads a schedule, and a jitter.
    fn read_timing(&mut self, own: &OwnValues) -> Result<(), Refusal> {
        self.schedule = Schedule::parse(|key| own.get(key)).map_err(illegal)?.map(Box::new);
        self.jitter_ms =
            own.get(JITTER).map(schedule::parse_jitter).transpose().map_err(illegal)?;
        match (&self.schedule, self.delay) {
            (Some(_), _) if own.get(NAME).is_none() => {
                return Err(illegal(format!("a schedule needs {NAME}")));
            }
            (Some(_), Delay::Level(_)) => {
                return Err(illegal(
                    "a schedule starts at a time or after a duration, and not after a level",
                ));
            }
            (Some(_), Delay::None) => self.delay = Delay::AfterMs(0),
            (None, Delay::None) if self.jitter_ms.is_some() => {
                return Err(illegal(format!("{JITTER} needs a delay")));
            }
            _ => {}
        }
        Ok(())
    }

    /// A shift whose token is the same in the send's retries.
    fn shift(&self, by_ms: i64) -> Shift {
        let of_key = |key: &str| Fingerprint::of([key.as_bytes(), &by_ms.to_be_bytes()]).0 as u32;
        Shift { by_ms, token: self.unique_key.map_or_else(|| fastrand::u32(..), of_key) }
    }

    /// Adds to `out` the properties that are to be stored. Those that ask Tminus for something are left out, and so
    /// is what an earlier delivery left, unless the message is a retry of that delivery.
    pub fn write_stored(&self, topic: &str, out: &mut String) {
        if !self.needs_cleaning {
            return out.push_str(self.text);
        }
        let is_retry = names::retry_group(topic).is_some();
        for (key, value) in properties::iter(self.text) {
            let is_kept = match leftovers::describes_delivery(key) {
                true => is_retry && !leftovers::is_never_resent(key),
                false if self.was_delivered && leftovers::is_spent(key, value) => is_retry,
                false => !is_own(key),
            };
            match key {
                // A message whose lease was evicted has a key of the broker's.
                KEYS if !is_retry
                    && own_keys(self.text).count() < properties::keys(value).count() =>
                {
                    properties::add(out, key, &Vec::from_iter(own_keys(self.text)).join(" "))
                }
                _ if is_kept => properties::add(out, key, value),
                _ => {}
            }
        }
        self.add_timing(out);
    }

    /// Adds the properties from which the leader works due times out.
    fn add_timing(&self, out: &mut String) {
        self.schedule.iter().for_each(|schedule| schedule.add_to(out));
        if let Some(jitter_ms) = self.jitter_ms {
            properties::add(out, JITTER, &duration::format(jitter_ms));
        }
    }

    /// The hash that this send shares with its retries. A handler may send a message that it got with the same
    /// unique key, body and delay once more, so the time of that delivery counts too.
    pub fn fingerprint(&self, unique_key: &str, body: &[u8]) -> Fingerprint {
        let delivered = self.was_delivered.then(|| properties::get(self.text, TIMER_DEQUEUE_MS));
        let mut more = delivered.flatten().unwrap_or_default().to_owned();
        self.add_timing(&mut more);
        fingerprint(unique_key, body, self.delay, &more)
    }

    pub fn naming(&self, unique_key: &str, body: &[u8]) -> Option<Naming> {
        let (name, if_exists) = self.name.clone()?;
        Some(Naming { name, if_exists, send: self.fingerprint(unique_key, body) })
    }
}

fn fingerprint(unique_key: &str, body: &[u8], delay: Delay, more: &str) -> Fingerprint {
    let (kind, number) = match delay {
        Delay::None => (0, 0),
        Delay::Level(level) | Delay::Retry(level) => (1, level.into()),
        Delay::AfterMs(delay_ms) => (2, delay_ms),
        Delay::AtMs(time_ms) => (3, time_ms),
    };
    Fingerprint::of([unique_key.as_bytes(), body, &[kind], &number.to_be_bytes(), more.as_bytes()])
}

/// The hash that a pending message shares with its twins. A retry cannot differ in its keys, tag or user
/// properties either, but a `Message` that is used again for another purpose may differ in nothing else.
pub fn twin_fingerprint(text: &str, body: &[u8]) -> Option<Fingerprint> {
    let delay = delay(DELAY_KEYS.map(|key| properties::get(text, key))).ok()?;
    let is_senders =
        |key: &str| matches!(key, KEYS | TAGS) || !(SYSTEM.contains(&key) || is_own(key));
    let labels = BTreeMap::from_iter(properties::iter(text).filter(|(key, _)| is_senders(key)));
    Some(fingerprint(properties::get(text, UNIQ_KEY)?, body, delay, &format!("{labels:?}")))
}

/// Whether a property has Tminus's prefix, in any letter case. The test is loose because a misspelt
/// cancellation must be refused, not delivered as if the order had timed out.
fn is_own(key: &str) -> bool {
    key.trim_start()
        .get(..OWN_PREFIX.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(OWN_PREFIX))
}

fn is_cancellation(key: &str) -> bool {
    matches!(key, CANCEL_ID | CANCEL_KEY | CANCEL_NAME)
}

fn two_things(first: &str, second: &str) -> Refusal {
    illegal(format!("a send cannot have both {first} and {second}"))
}

fn delay(values: [Option<&str>; DELAY_KEYS.len()]) -> Result<Delay, Refusal> {
    let mut delay = Delay::None;
    for (key, value) in DELAY_KEYS.into_iter().zip(values) {
        let Some(value) = value else { continue };
        let number = whole_number(key, value)?;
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

fn requested_op(
    key: &str,
    value: &str,
    delay: Delay,
    shift: Option<Shift>,
    body_bytes: usize,
) -> Result<RequestedOp, Refusal> {
    let has_body = body_bytes > PLACEHOLDER_BYTES;
    let drops_body = |what: &str| {
        illegal(format!(
            "{key} stores no message, and would drop {what}. Give it a body of one byte; or to replace a \
             message, send the new one with {NAME} and {IF_EXISTS}=replace"
        ))
    };
    let action = match (shift, delay) {
        (_, Delay::None) if is_cancellation(key) => Action::Cancel,
        _ if is_cancellation(key) && has_body => return Err(drops_body("this body and its delay")),
        _ if is_cancellation(key) => Action::Cancel,
        _ if has_body => return Err(drops_body("this body")),
        // Taking a missing delay to mean "now" would deliver early whenever the delay was forgotten.
        (None, Delay::None) => {
            return Err(illegal(format!(
                "{key} needs the new time as the send's delay, where 0 ms means now, or else {SHIFT_MS}"
            )));
        }
        (None, delay) => Action::Reschedule(delay),
        (Some(shift), Delay::None) => Action::Shift(shift),
        (Some(_), _) => return Err(two_things(SHIFT_MS, "a delay")),
    };
    let by = match key {
        CANCEL_ID | RESCHEDULE_ID => By::Id,
        CANCEL_KEY | RESCHEDULE_KEY => By::Key,
        _ => By::Name,
    };
    Ok((target(&by(value.to_owned()))?, action))
}

fn whole_number(key: &str, value: &str) -> Result<i64, Refusal> {
    let malformed =
        |_| illegal(format!("the property {key} must be a whole number, not {value:?}"));
    value.trim().parse().map_err(malformed)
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
        By::Name(name) => timer_name::parse(name).map(Target::Name).map_err(Refusal::Invalid),
        By::Key(key) => match properties::keys(key).collect::<Vec<_>>()[..] {
            [one] if one.len() <= properties::MAX_BYTES => Ok(Target::Key(one.to_owned())),
            [] => Err(Refusal::Invalid(format!("{key:?} is not one key: it is blank"))),
            _ => Err(Refusal::Invalid(format!(
                "{key:?} is not one key: spaces separate a message's keys"
            ))),
        },
    }
}
