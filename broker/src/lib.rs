//! The Tminus broker. This library exists for the `tminus` program and the project's own tests;
//! it is not a stable interface.

mod asked;
pub mod clock;
pub mod config;
pub mod engine;
mod grpc;
mod http;
pub mod links;
mod metrics;
mod problems;
mod remoting;
pub mod replication;
mod resolver;
pub mod server;
mod shards;
mod tls;
mod users;
mod watched;
