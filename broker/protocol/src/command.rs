//! One request or response of the remoting protocol.

use std::fmt::Display;

use bytes::Bytes;

use crate::codes::{response, version};
use crate::{Fields, Language};

const RESPONSE: i32 = 1;
const ONE_WAY: i32 = 2;

/// How a command's header is written in its frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// A request or a response: the fields of its header, and its body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub encoding: Encoding,
    pub code: i32,
    pub language: Language,
    pub version: i32,
    /// The number that pairs a response with its request.
    pub opaque: i32,
    pub flag: i32,
    pub remark: String,
    pub fields: Fields,
    pub body: Bytes,
}

impl Command {
    pub fn request(code: i32) -> Self {
        Self { code, version: version::CURRENT, ..Self::default() }
    }

    pub fn one_way(code: i32) -> Self {
        Self { flag: ONE_WAY, ..Self::request(code) }
    }

    pub fn response(code: i32) -> Self {
        Self { flag: RESPONSE, ..Self::request(code) }
    }

    pub fn success() -> Self {
        Self::response(response::SUCCESS)
    }

    pub fn field(mut self, key: &str, value: impl Display) -> Self {
        self.fields.push(key, value);
        self
    }

    pub fn remark(self, remark: impl Display) -> Self {
        Self { remark: remark.to_string(), ..self }
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY != 0
    }
}
