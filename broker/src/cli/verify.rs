//! `tminus verify`: checking a data folder's log and indexes for damage.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use tminus_store::disk::{Disk, OsDisk};
use tminus_store::verify::{self, Findings};

use super::Finding;
use super::output::{BYTES, Format, printable, progress};
use super::serve::Folder;

// The arguments of `tminus verify`.
#[derive(Args)]
pub struct Verify {
    #[command(flatten)]
    folder: Folder,
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let path = self.folder.config()?.data_dir;
        let bar = progress(BYTES);
        ensure!(
            path.join("commitlog").is_dir(),
            "{} is no data folder; name one with --data-dir",
            path.display()
        );
        let report = |done, all| bar.update(|it| (it.set_pos(done), it.set_len(all)).0);
        let reader: Arc<dyn Disk> = Arc::new(OsDisk::read_only(&path));
        let found = verify::log(&reader, report)
            .with_context(|| format!("cannot check {}", path.display()))?;
        let Findings { entries, bytes, mut damage, mut notes } = found;
        let is_log_sound = damage.is_empty();
        match OsDisk::open(&path).map(|disk| verify::indexes(&(Arc::new(disk) as _))) {
            Ok(checked) => damage.extend(checked.err().map(|cause| cause.to_string())),
            Err(cause) => notes.push(format!(
                "the indexes were not checked, since the folder cannot be locked: {cause}"
            )),
        }
        bar.finish_and_clear();
        self.output.print(
            &json!({"entries": entries, "bytes": bytes, "damage": damage, "notes": notes}),
            || {
                let lines = damage
                    .iter()
                    .map(|it| format!("damage: {it}"))
                    .chain(notes.iter().map(|it| format!("note: {it}")));
                let sound = format!("{entries} entries, of {}, are sound", ByteSize(bytes));
                Vec::from_iter(lines.chain([sound]).map(|line| printable(&line))).join("\n")
            },
        )?;
        let remedy = match is_log_sound {
            _ if damage.is_empty() => return Ok(()),
            true => {
                "only an index is damaged: delete the folder `indexes`, and the next start rebuilds it"
            }
            false => {
                "the log is damaged: empty the folder if other replicas are sound, and otherwise run `tminus salvage`, or restore a backup"
            }
        };
        Err(Finding::Unhealthy(remedy.to_owned()).into())
    }
}
