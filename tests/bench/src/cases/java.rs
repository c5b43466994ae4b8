//! One run through the stock Java client, which shares the machine with the broker.

use anyhow::{Context, Result, ensure};

use super::{Bench, Measured};
use crate::brokers::{NAME_SERVER, apache};
use crate::load::{QUEUES, Topics};

const SOURCE: &str = "tests/clients/java/src/main/java/dev/tminus/bench/StockClient.java";
/// The client's own JVM warms up for this many runs' time.
const WARM_UP_RUNS: u32 = 3;

impl Bench<'_> {
    pub(super) async fn java(&self) -> Result<Measured> {
        let (topics, run) = (Topics::create(QUEUES).await?, self.plan.run);
        let mut command = apache::java(&self.dir.join("client"))?;
        command.args(["-Xms1g", "-Xmx1g", SOURCE, NAME_SERVER, &topics.names[0]]);
        command.args([run * WARM_UP_RUNS, run].map(|time| time.as_millis().to_string()));
        let output = command.kill_on_drop(true).output().await.context("cannot run java")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout)?;
        let figures = text.lines().filter_map(|line| line.strip_prefix("figure ")?.split_once(' '));
        figures.map(|(name, value)| Ok((name.to_owned(), value.parse()?))).collect()
    }
}
