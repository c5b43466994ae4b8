//! Admission control: the limits on clients' connections, and on the memory that their
//! requests and answers hold.
//!
//! This folder imports nothing else from the crate. Start with `acceptor.rs`, which applies the limits to new
//! connections. `memory.rs` divides the process's memory limit, `permits.rs` covers what stays for long, and
//! `budget.rs` covers requests and answers in transit. `flow.rs` and `unsent.rs` apply those budgets to gRPC and
//! to the HTTP API.

pub(crate) mod acceptor;
pub(crate) mod budget;
pub(crate) mod flow;
pub mod memory;
pub(crate) mod permits;
pub(crate) mod pushbacks;
pub(crate) mod unsent;
