//! The leader's part in moves between shards: [`departures`] on the source, and [`arrivals`] on the target.
//!
//! A move has three commits. The source **holds** a batch of messages, the target **takes** it or declines, and
//! the source lets it go or frees it. So a message can fire on only one shard at any time, and each step can be
//! repeated by whoever leads next. [`crate::moves`] chooses the steps.
//!
//! This folder may import the leader's `context`, `disk_space` and `schedule`, and the layers below `leader`.

pub(crate) mod arrivals;
pub(crate) mod departures;
