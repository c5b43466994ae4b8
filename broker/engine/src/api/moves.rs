//! The calls by which pending messages, dead letters and slots of names move between shards.
//!
//! [`crate::moves`] works out which call comes next. Each call checks its own grounds, so that a repeated or
//! outdated one does no harm.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tminus_store::Settled;
use tminus_store::metadata::{Cargo, Due, Taking};

/// A timer operation may be made on one shard this long after it was made on another.
pub const MOVE_OVERLAP: Duration = Duration::from_secs(10);

/// Some slots, each with an epoch.
pub type SlotEpochs = Vec<(u16, u64)>;

/// A step that the source of a move takes in its own log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MoveStep {
    /// Stops answering for some slots, so that they can be handed over.
    Freeze { slots: Vec<u16>, to: String },
    /// Begins a move of as much of the cargo as can go.
    Hold { cargo: Cargo, to: String },
    /// Ends a move, as its target's last decision says.
    End { number: u64, taking: Taking },
    /// Notes that frozen slots have reached their new owner.
    Release(SlotEpochs),
    /// Takes slots whose owner has gone for good, at these epochs.
    Adopt(SlotEpochs),
}

/// What one shard offers to another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offer {
    pub from: String,
    /// The slots that the source has frozen for the target, with their new epochs.
    pub slots: SlotEpochs,
    pub goods: Goods,
}

/// The contents of an [`Offer`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Goods {
    /// The messages that the move with this number holds.
    Messages {
        number: u64,
        messages: Vec<MovedMessage>,
    },
    Names(Vec<RememberedName>),
    /// The slots themselves, which go last.
    Slots,
}

/// A message on its way to another shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MovedMessage {
    /// When a pending message is due. A dead letter has no due time.
    pub due: Option<Due>,
    /// The message as its record holds it.
    pub encoded: Bytes,
}

/// A remembered name on its way to its slot's new owner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RememberedName {
    pub topic: String,
    pub name: String,
    pub settled: Settled,
}

impl Offer {
    pub fn size_bytes(&self) -> usize {
        let goods = match &self.goods {
            Goods::Messages { messages, .. } => {
                messages.iter().map(|it| 64 + it.encoded.len()).sum()
            }
            Goods::Names(names) => {
                names.iter().map(|it| 128 + it.topic.len() + it.name.len()).sum()
            }
            Goods::Slots => 0,
        };
        256 + self.from.len() + 16 * self.slots.len() + goods
    }
}
