//! The order story: stock is locked by an order, and released by a delayed message if it is unpaid.

mod shop;
mod stage;

use std::time::Duration;

use anyhow::{Result, bail};

use crate::shop::Shop;
use crate::stage::Stage;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let levels = "1s 5s 10s 30s";
    let mut stage = match std::env::args().nth(1).as_deref() {
        Some("cluster") => Stage::on_cluster(levels).await?,
        Some("embedded") => Stage::embedded(levels).await?,
        _ => bail!("run `make demo`"),
    };
    let mut shop = Shop::new(stage.name_server().await?);

    chapter(
        "Six orders lock stock. Each sends a named timeout at level 3, which is 10 s. A payment cancels it.",
    );
    shop.order(6, 3, Duration::from_secs(10)).await?;
    shop.pay(&[1, 3, 4]).await?;
    shop.await_timeouts().await?;

    chapter("Four more orders, at level 4, which is 30 s. One payment overtakes its order.");
    shop.pay(&[8]).await?;
    shop.order(4, 4, Duration::from_secs(30)).await?;

    chapter(
        "While those wait, the levels are edited: level 3 becomes 2 s, and level 4 is removed.",
    );
    stage.edit_levels("1s 5s 2s").await?;

    chapter(
        "New orders follow the new table. The waiting ones keep the time that they were given.",
    );
    shop.order(2, 3, Duration::from_secs(2)).await?;
    shop.await_timeouts().await?;

    chapter("The books");
    shop.audit().await?;
    stage.close().await
}

fn chapter(title: &str) {
    println!("\n== {title}");
}
