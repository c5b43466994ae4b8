//! `tminus salvage`: rewriting a damaged data folder with all that can be read of it.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tminus_store::disk::OsDisk;
use tminus_store::folder::RaftIds;
use tminus_store::salvage::{self, Gap, LostMessages, Report};

use super::output::{BYTES, Format, printable, progress};
use super::serve::Folder;
use super::times;

// The arguments of `tminus salvage`.
#[derive(Args)]
pub struct Salvage {
    #[command(flatten)]
    folder: Folder,
    /// Give up what cannot be read. Without this, it is only listed
    #[arg(long)]
    yes: bool,
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

impl Salvage {
    pub fn run(self) -> Result<()> {
        let config = self.folder.config()?;
        let bar = progress(BYTES);
        let path = config.data_dir.display();
        ensure!(
            config.data_dir.join("commitlog").is_dir(),
            "{path} is no data folder; name one with --data-dir"
        );
        let disk = OsDisk::open(&config.data_dir)
            .with_context(|| format!("cannot use the data folder {path}"))?;
        let segment_bytes = config.store_options(disk.total_bytes()?).segment_bytes;
        let show_progress = |done, all| bar.update(|it| (it.set_pos(done), it.set_len(all)).0);
        let found = salvage::Salvage::read(Arc::new(disk), show_progress)
            .with_context(|| format!("cannot read {path}"))?;
        // The report is printed before anything is deleted, so that it outlasts a failure.
        bar.suspend(|| self.output.print(found.report(), || describe(found.report())))?;
        ensure!(
            self.yes,
            "nothing has changed; to give up what cannot be read and keep the rest, repeat it with --yes"
        );
        let ids = RaftIds { group: fastrand::u64(1..), replica: fastrand::u64(1..) };
        found
            .write(ids, segment_bytes, show_progress)
            .context("the salvage is unfinished; mend the cause, and run it again")?;
        bar.finish_and_clear();
        eprintln!("{path} now starts a new Raft group with all that could be read.");
        Ok(())
    }
}

fn describe(report: &Report) -> String {
    let gaps = report.gaps.iter().map(|Gap { offsets, after_ms, before_ms }| {
        let time = |side, ms: &Option<u64>| {
            ms.map(|ms| format!(", {side} {}", times::show(ms))).unwrap_or_default()
        };
        let bytes = offsets.end - offsets.start;
        let after = time("after", after_ms);
        let before = time("before", before_ms);
        format!("unreadable: {bytes} bytes at offset {}{after}{before}", offsets.start)
    });
    let lost = report.lost_messages.iter().map(|LostMessages { topic, queue, offsets }| {
        format!(
            "lost: the offsets {} to {} of queue {queue} of {topic}",
            offsets.start,
            offsets.end - 1
        )
    });
    let recreated =
        report.recreated.iter().map(|name| format!("made again, with default settings: {name}"));
    let caution = (!report.gaps.is_empty()).then(|| {
        "What is unreadable may also be a delayed message, which will not fire, or a topic's or a \
         group's settings. If it is a cancellation, a reschedule or a firing, that message will fire at its old time."
            .to_owned()
    });
    let kept = format!(
        "{} queued and {} pending messages can be read",
        report.queued_messages, report.pending_messages
    );
    let lines = gaps.chain(lost).chain(recreated).chain(caution).chain([kept]);
    Vec::from_iter(lines.map(|line| printable(&line))).join("\n")
}
