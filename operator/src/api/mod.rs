//! The custom resources. These types are the only definition: the CRD files are made from them.

#![allow(clippy::duplicated_attributes, reason = "printer columns repeat their types")]

mod broker;
mod delay_level_config;
pub mod export;
mod rules;

pub use broker::*;
pub use delay_level_config::*;
