//! Keeping each topic to this shard's share of its fire rate.

use std::collections::HashMap;
use std::time::Duration;

use tminus_store::{Catalog, TopicId};

use crate::firing::{RateDemand, RateShares};

/// A topic with a backlog is served no more often than this, so that its messages share syncs.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// How much lost time a topic with a backlog makes up. It makes up no more, or an outage would end in a burst.
const CATCH_UP: Duration = Duration::from_millis(100);
/// How long a topic still counts as backlogged when its time to fire again has come.
const BACKLOG_MEMORY: Duration = Duration::from_millis(300);
/// A larger share lapses unless it is given again, since the other shards may have begun to fire.
const SHARE_LIFE: Duration = Duration::from_millis(700);
const USE_PERIOD: Duration = Duration::from_millis(500);

/// The pace of each topic that has a fire rate. It goes by the steady clock, so no step of the time lets a burst out.
pub struct Paces {
    by_topic: HashMap<TopicId, Pace>,
    shard_count: u32,
}

#[derive(Default)]
pub struct Pace {
    /// The time between two firings.
    interval: Duration,
    /// When the next message may fire.
    next_at: Duration,
    backlogged_until: Duration,
    /// This shard's part of the rate, if it is more than an even one, and until when.
    share: Option<(f64, Duration)>,
    /// The number of the current period of use, and how many messages fired in the period before it, and in it.
    fired: (u128, [u32; 2]),
}

impl Default for Paces {
    fn default() -> Self {
        Self { by_topic: HashMap::new(), shard_count: 1 }
    }
}

impl Paces {
    /// Readies a topic's pace for the firings of this turn.
    pub fn begin(&mut self, topic: TopicId, rate: u32, now: Duration) -> &mut Pace {
        let pace = self.by_topic.entry(topic).or_default();
        let share = pace.share.filter(|(_, until)| now < *until);
        let share = share.map_or(1.0 / f64::from(self.shard_count), |(share, _)| share);
        pace.interval = Duration::from_secs_f64(1.0 / (f64::from(rate.max(1)) * share));
        let lost = if now < pace.backlogged_until { CATCH_UP } else { Duration::ZERO };
        pace.next_at = pace.next_at.clamp(now.saturating_sub(lost), now + pace.interval);
        pace
    }

    pub fn forget(&mut self, topic: TopicId) {
        self.by_topic.remove(&topic);
    }

    pub fn demands(&mut self, catalog: &Catalog, now: Duration) -> Vec<RateDemand> {
        let describe = |(id, pace): (&TopicId, &mut Pace)| {
            let topic = catalog.topic_by_id(*id)?;
            let per_second = f64::from(pace.counts(now)[0]) / USE_PERIOD.as_secs_f64();
            let used = per_second / f64::from(topic.settings.firing.rate?);
            let is_backlogged = now < pace.backlogged_until;
            (is_backlogged || used > 0.0).then(|| RateDemand {
                topic: topic.name.clone(),
                is_backlogged,
                used,
            })
        };
        self.by_topic.iter_mut().filter_map(describe).collect()
    }

    pub fn share(&mut self, catalog: &Catalog, shares: RateShares, now: Duration) {
        self.shard_count = shares.shard_count.max(1);
        let least = 1.0 / f64::from(self.shard_count);
        for (name, share) in shares.by_topic {
            if let Some(pace) =
                catalog.topic(&name).and_then(|topic| self.by_topic.get_mut(&topic.id))
            {
                pace.share = Some((share.min(1.0).max(least), now + SHARE_LIFE));
            }
        }
    }
}

impl Pace {
    /// How long a due message must wait, if it must.
    pub fn wait(&mut self, now: Duration) -> Option<Duration> {
        (now < self.next_at).then(|| {
            self.backlogged_until = self.next_at + BACKLOG_MEMORY;
            (self.next_at - now).max(MIN_PAUSE)
        })
    }

    pub fn count_firing(&mut self, now: Duration) {
        self.next_at += self.interval;
        self.counts(now)[1] += 1;
    }

    fn counts(&mut self, now: Duration) -> &mut [u32; 2] {
        let period = now.as_millis() / USE_PERIOD.as_millis();
        let (last_period, counts) = &mut self.fired;
        match period - std::mem::replace(last_period, period) {
            0 => {}
            1 => *counts = [counts[1], 0],
            _ => *counts = [0, 0],
        }
        counts
    }
}
