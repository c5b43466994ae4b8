//! The Tminus broker. This library exists for the `tminus` program and the project's own tests;
//! it is not a stable interface.

pub mod admission;
pub mod config;
mod grpc;
mod http;
mod links;
mod metrics;
mod problems;
mod remoting;
pub mod replication;
mod resolver;
pub mod runtime;
pub mod server;
mod service;
mod shards;
mod shared;
mod tls;
mod users;
mod watched;
