//! Shifts of a message's own due time. Unlike a new time, a shift that is made twice does harm, and a retry or a
//! move between shards can bring one twice. So a message keeps the tokens of its last shifts.

use tminus_protocol::properties::{self, SHIFTS};
use tminus_store::metadata::{Due, Shift};

/// How many shifts a message remembers. Only those that overlap with one another's retries matter.
const KEPT_TOKENS: usize = 8;

/// The tokens of a message's last shifts, oldest first.
#[derive(Default)]
pub struct Shifts(Vec<u32>);

impl Shifts {
    /// Reads the tokens in a pending message's properties.
    pub fn of(text: &str) -> Self {
        let tokens = properties::keys(properties::get(text, SHIFTS).unwrap_or_default());
        Self(tokens.filter_map(|token| u32::from_str_radix(token, 16).ok()).collect())
    }

    /// Gives the due time after a shift, unless the message has had that one. A time that has passed means now.
    pub fn apply(&mut self, Shift { by_ms, token }: Shift, due: Due, now_ms: u64) -> Due {
        if self.0.contains(&token) {
            return due;
        }
        self.0.drain(..self.0.len().saturating_sub(KEPT_TOKENS - 1));
        self.0.push(token);
        Due::at(due.due_ms.saturating_add_signed(by_ms).max(now_ms))
    }

    pub fn add_to(&self, text: &mut String) {
        if !self.0.is_empty() {
            let tokens = Vec::from_iter(self.0.iter().map(|token| format!("{token:x}")));
            properties::set(text, SHIFTS, tokens.join(" "));
        }
    }
}
