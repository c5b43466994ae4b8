//! The Kubernetes operator: two custom resources, and a controller for each.

pub mod api;
mod broker;
mod conditions;
mod context;
pub mod controllers;
mod delay_level_config;
pub mod election;
mod installation;
mod level_edits;
pub mod metrics;
mod retries;
