//! The engine: one replica's state machine. It takes typed calls, knows no wire protocol, and owns no
//! thread. Its host passes in calls, peers' messages and finished jobs, and gives it a turn.
//!
//! A call that writes is forwarded to the leader, decided there, proposed as records, ordered by Raft,
//! applied to the store, and only then answered. A read is served from the replica's own copy of the log.
//!
//! Start at `engine.rs`, and then read `ActiveReplica::turn` in `replica/mod.rs`. `docs/glossary.md`
//! defines the words.
//!
//! The modules are listed here from the top layer down. Each imports only from lower layers, and
//! `tests/imports.rs` checks that.
//!
//! | Layer | Module | Holds |
//! |---|---|---|
//! | 1 | [`engine`] | The entry point: a replica as it joins, runs and replaces its log |
//! | 2 | [`replica`] | A running replica: its turn, routing, leadership and background work |
//! | 3 | `leader` | What only the leader does: deciding calls, firing timers and trimming the log |
//! | 3 | `reads` | What every replica serves itself: pulls, look-ups and client sessions |
//! | 3 | `consensus` | Raft, with the commit log as its log |
//! | 3 | [`moves`] | Choosing the next step in moving names and messages to another shard |
//! | 4 | `space` | Counting live data and disk usage, and planning trims |
//! | 5 | [`transport`] | The messages between replicas, and the network that carries them |
//! | 5 | [`rules`] | Checks and counts that several layers must make alike |
//! | 6 | [`api`] | The calls that the engine takes, with their answers and refusals |
//! | 7 | [`metrics`] | Counters, histograms and message rates |
//! | 7 | [`settings`] | The engine's part of the configuration |
//! | 8 | [`expiry`], [`firing`] | Which stored data has outlived the retention time; what holds a topic's due messages back |
//! | 9 | [`peers`] | The configured addresses of a shard's replicas |
//! | 10 | [`clock`] | Wall time and steady time, as a parameter |
//! | 10 | [`budget`] | How much of each kind of work a turn may do |

pub mod api;
pub mod budget;
pub mod clock;
mod consensus;
pub mod engine;
pub mod expiry;
pub mod firing;
mod leader;
pub mod metrics;
pub mod moves;
pub mod peers;
mod reads;
pub mod replica;
pub mod rules;
pub mod settings;
mod space;
pub mod transport;
