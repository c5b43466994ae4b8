//! Which format level the log may rise to. An upgrade can be reverted until the level rises, so it rises
//! only when something needs it, and when every replica has said that it reads the new level.

use std::time::Duration;

use tminus_protocol::overview::Format;
use tminus_store::{FORMAT_LEVEL, Store};

use crate::peers::Address;
use crate::settings::Settings;

/// A raise that is not urgent waits this long, which leaves time to revert an upgrade.
const RAISE_AFTER: Duration = Duration::from_secs(24 * 3600);

/// The highest level that this replica agrees to. `maxFormatLevel` cannot lower a log's level.
pub fn own_level(store: &Store, settings: &Settings) -> u32 {
    settings.max_format_level.min(FORMAT_LEVEL).max(store.format_level())
}

/// The highest level that every replica agrees to, and one replica that goes no higher.
#[derive(Clone, Default)]
pub struct Support {
    pub level: u32,
    pub replica: Address,
}

/// The leader's knowledge of which format level the replicas support, and for how long they have.
#[derive(Default)]
pub struct FormatLevels {
    support: Support,
    /// When `support.level` last changed.
    since: Duration,
}

impl FormatLevels {
    pub fn hear(&mut self, support: Support, now: Duration) {
        if support.level != self.support.level {
            self.since = now;
        }
        self.support = support;
    }

    pub fn supports(&self, level: u32) -> bool {
        self.support.level >= level
    }

    pub fn has_long_supported(&self, level: u32, now: Duration) -> bool {
        self.supports(level) && now >= self.since + RAISE_AFTER
    }

    /// Describes how far a log that is at `level` could rise, and which replica holds it back.
    pub fn describe(&self, level: u32) -> Format {
        let Support { level: supported, replica } = &self.support;
        let supported = level.max(*supported);
        let name = if replica.is_empty() { "this broker" } else { replica };
        let held_back_by = (supported < FORMAT_LEVEL).then(|| name.to_owned());
        Format { level, supported, held_back_by }
    }
}
