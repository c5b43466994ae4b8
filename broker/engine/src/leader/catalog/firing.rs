//! The admin operations that control firing: of a topic, of a group, and of the whole shard.

use tminus_protocol::firing::{GroupPause, MAX_FIRE_RATE, TopicFiring};
use tminus_protocol::schedule::MAX_JITTER_MS;
use tminus_protocol::{duration, names};
use tminus_store::FIRING_LEVEL;
use tminus_store::metadata::{Metadata, Pause};
use tracing::info;

use crate::api::{Answer, FIRING_FEATURE, Refusal};
use crate::leader::context::Context;

pub fn set_topic(cx: &mut Context, change: TopicFiring) -> Answer<()> {
    let TopicFiring { topic: name, paused, fire_rate, jitter_ms } = change;
    names::check_topic(&name)?;
    if fire_rate > Some(MAX_FIRE_RATE) {
        return Err(Refusal::Invalid(format!("a fire rate is at most {MAX_FIRE_RATE} a second")));
    }
    if jitter_ms > Some(MAX_JITTER_MS) {
        return Err(Refusal::Invalid(format!(
            "a jitter is at most {}",
            duration::format(MAX_JITTER_MS)
        )));
    }
    let mut topic = cx.proposals.catalog().topic(&name).ok_or(Refusal::NoTopic(name))?.clone();
    let firing = &mut topic.settings.firing;
    let old = *firing;
    firing.pause.set(paused.unwrap_or(old.pause.is_on), cx.now.wall_ms());
    firing.rate = fire_rate.map_or(old.rate, |rate| (rate > 0).then_some(rate));
    firing.jitter_ms = jitter_ms.unwrap_or(old.jitter_ms);
    if old.rate.is_some() && firing.rate.is_none() {
        firing.rate_ended_ms = cx.now.wall_ms();
    }
    if firing.is_controlled() {
        cx.require_format_level(FIRING_LEVEL, FIRING_FEATURE)?;
    }
    if *firing != old {
        cx.write_topic(&topic);
    }
    Ok(())
}

pub fn pause_group(cx: &mut Context, GroupPause { group: name, paused }: GroupPause) -> Answer<()> {
    let group = cx
        .proposals
        .catalog()
        .existing_group(&name)
        .ok_or_else(|| Refusal::NoGroup(name.clone()))?;
    let mut settings = group.settings.clone();
    settings.pause.set(paused, cx.now.wall_ms());
    cx.set_group(&name, settings)
}

/// Holds all of the shard's firing, or lets it go on.
pub fn hold(cx: &mut Context, is_on: bool) -> Answer<()> {
    let old = cx.proposals.catalog().shard().hold;
    if is_on == old.is_on {
        return Ok(());
    }
    if is_on {
        cx.require_format_level(FIRING_LEVEL, "holding all firing")?;
    }
    write_hold(cx, is_on);
    Ok(())
}

/// Holds all firing if this program was started so, and nobody has let it go on since. An older program would not heed
/// the hold, but this one must not fire for want of a format level.
pub fn hold_if_started_held(cx: &mut Context, started_held_ms: Option<u64>) {
    let Pause { is_on, resumed_ms, .. } = cx.proposals.catalog().shard().hold;
    let is_open = cx.format_level() > 0;
    if is_open && !is_on && started_held_ms.is_some_and(|started_ms| resumed_ms < started_ms) {
        write_hold(cx, true);
    }
}

pub(super) fn write_hold(cx: &mut Context, is_on: bool) {
    match is_on {
        true => info!("all firing is held, until `tminus firing resume`"),
        false => info!("firing goes on"),
    }
    let mut shard = cx.proposals.catalog().shard();
    // The start may have been timed by a clock that is ahead of the shard's.
    shard.hold.set(is_on, cx.now.wall_ms().max(cx.settings.started_held_ms.unwrap_or(0)));
    cx.proposals.write_metadata(Metadata::Shard(shard));
}
