//! Giving a backup to `tminus backup`, a piece for each request.

use std::time::{Duration, Instant};

use tminus_engine::api::{Answer, LeaderCall, ReadCall, Refusal};
use tminus_protocol::Command;
use tminus_store::backup::{Backup, Origin};
use tminus_store::{Error, RELOCATION_LEVEL};

use super::client::Client;
use super::{Frontend, Response, now_ms};

const MENDING_POLL: Duration = Duration::from_millis(200);
/// A backup stops waiting for damage to be mended once no trim has ended for this long.
const MENDING_TIMEOUT: Duration = Duration::from_secs(120);

/// A connection's unfinished backup.
pub(super) struct Transfer {
    backup: Backup,
    /// While the backup waits for trims to pass damage: where the log starts, and since
    /// when it has started there.
    log_start: Option<(u64, Instant)>,
}

async fn begin(frontend: &Frontend) -> Answer<Backup> {
    let origin = Origin { shard: frontend.config.broker_name.clone(), taken_ms: now_ms() };
    frontend.engine.begin_backup(origin).await
}

/// Answers with the backup's next piece, and begins a backup if the connection has none. A piece is empty
/// while damage is being mended.
pub(super) async fn next_piece(frontend: &Frontend, client: &Client) -> Response {
    if frontend.config.test_clock {
        return Err(Refusal::Invalid(
            "a broker with a test clock has no backups, since its times are not real".to_owned(),
        )
        .into());
    }
    let mut slot = client.backup.lock().await;
    let mut transfer = match slot.take() {
        Some(transfer) => transfer,
        None => Transfer { backup: begin(frontend).await?, log_start: None },
    };
    let read = tokio::task::spawn_blocking(move || (transfer.backup.next_piece(), transfer));
    let (piece, mut transfer) = read.await.map_err(|_| Refusal::Closing)?;
    let piece = match piece {
        Ok(piece) => piece,
        Err(Error::Damaged { offset, .. }) => {
            transfer.await_mending(frontend, offset).await?;
            Vec::new()
        }
        Err(cause) => return Err(Refusal::Storage(cause.to_string()).into()),
    };
    let left = transfer.backup.bytes_left();
    *slot = (left > 0).then_some(transfer);
    Ok(Command::success().field("left", left).body(piece))
}

impl Transfer {
    /// Waits a moment, and begins the backup again if the log has been trimmed past the damage by then.
    async fn await_mending(&mut self, frontend: &Frontend, offset: u64) -> Answer<()> {
        let engine = &frontend.engine;
        let refuse = |cause: &str| {
            Refusal::Storage(format!("the commit log is damaged at offset {offset}; {cause}"))
        };
        engine.found_damage(offset);
        let lead = engine.call(LeaderCall::Describe, ()).await?;
        if lead.replicas.iter().filter(|replica| replica.voter).count() > 1 {
            return Err(refuse("this replica is getting a new copy of it, so try again"));
        }
        lead.format.check(RELOCATION_LEVEL, "mending that").map_err(|cause| refuse(&cause))?;
        tokio::time::sleep(MENDING_POLL).await;
        let start = engine.call(ReadCall::Snapshot, ()).await?.readable.start;
        self.log_start.take_if(|(known, _)| *known != start);
        let (_, since) = *self.log_start.get_or_insert((start, Instant::now()));
        if start > offset {
            self.backup.begin_again(begin(frontend).await?);
        } else if since.elapsed() > MENDING_TIMEOUT {
            return Err(refuse("mending that makes no progress, and the broker's log says why"));
        }
        Ok(())
    }
}
