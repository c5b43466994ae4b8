//! Where the story plays: a cluster with the chart, or a broker inside this process.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tminus::config::Config;
use tminus::server::Server;
use tminus_protocol::levels::DelayLevels;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const TIMEOUT: Duration = Duration::from_secs(180);

pub enum Stage {
    Cluster,
    Embedded { config: Box<Config>, running: Option<Running>, _folder: TempDir },
}

pub struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl Stage {
    pub async fn on_cluster(levels: &str) -> Result<Self> {
        ensure!(
            std::env::var_os("LAB_DIR").is_some(),
            "this plays only on the cluster that `make demo` starts"
        );
        println!("\n== The operator, a table of delay levels, and a broker");
        show("helm install tminus charts/tminus --namespace tminus-system --create-namespace --wait --hide-notes", "").await?;
        let resources = format!(
            "apiVersion: tminus.dev/v1alpha1
kind: DelayLevelConfig
metadata: {{name: orders}}
spec:
  levels: [{}]
---
apiVersion: tminus.dev/v1alpha1
kind: Broker
metadata: {{name: shop}}
spec:
  delayLevelConfigRef: {{name: orders}}",
            levels.replace(' ', ", ")
        );
        show("kubectl apply -f -", &resources).await?;
        follow_roll(levels).await?;
        Ok(Self::Cluster)
    }

    pub async fn embedded(levels: &str) -> Result<Self> {
        let folder = TempDir::new()?;
        let data_dir = folder.path().to_owned();
        let mut config = Box::new(Config {
            data_dir,
            namesrv_port: 0,
            broker_port: 0,
            grpc_port: 0,
            http_port: 0,
            ..Config::default()
        });
        let running = Some(start(&mut config, levels).await?);
        Ok(Self::Embedded { config, running, _folder: folder })
    }

    pub async fn name_server(&self) -> Result<String> {
        match self {
            Self::Cluster => {
                run("kubectl get broker shop -o jsonpath={.status.nameServer}", "").await
            }
            Self::Embedded { config, .. } => Ok(format!("{}:{}", config.host, config.namesrv_port)),
        }
    }

    pub async fn edit_levels(&mut self, levels: &str) -> Result<()> {
        self.close().await?;
        match self {
            Self::Cluster => {
                let patch = json!({"spec": {"levels": levels.split(' ').collect::<Vec<_>>()}});
                show(&format!("kubectl patch delaylevelconfig orders --type merge -p {patch}"), "")
                    .await?;
                follow_roll(levels).await
            }
            Self::Embedded { config, running, .. } => {
                *running = Some(start(config, levels).await?);
                Ok(())
            }
        }
    }

    /// Stops the embedded broker. A cluster is removed by whoever started it.
    pub async fn close(&mut self) -> Result<()> {
        if let Self::Embedded { running, .. } = self
            && let Some(Running { stop, task }) = running.take()
        {
            drop(stop);
            task.await??;
            println!("  the broker has stopped");
        }
        Ok(())
    }
}

async fn start(config: &mut Config, levels: &str) -> Result<Running> {
    config.delay_levels = Some(levels.parse()?);
    let server = Server::bind(config.clone())?;
    config.namesrv_port = server.name_server()?.port();
    let (stop, stopped) = oneshot::channel();
    println!("  the broker starts, with the levels {levels}");
    Ok(Running { stop, task: tokio::spawn(server.run(async { drop(stopped.await) })) })
}

/// Prints each change of the Broker's status, until its pod runs `levels`.
async fn follow_roll(levels: &str) -> Result<()> {
    let (revision, started, mut shown) =
        (levels.parse::<DelayLevels>()?.revision(), Instant::now(), String::new());
    loop {
        let broker: Value = serde_json::from_str(&run("kubectl get tmb shop -o json", "").await?)?;
        let conditions = broker["status"]["conditions"].as_array().into_iter().flatten();
        let condition = |name| {
            conditions.clone().find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
        };
        let (ready, progress) = (&condition("Ready")["status"], condition("Progressing"));
        let running = &broker["status"]["shards"][0]["replicas"][0]["delayLevelsRevision"];
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        let line = format!(
            "ready {:<5}  running {:<8}  {}",
            text(ready),
            text(running),
            text(&progress["message"])
        );
        if line != shown {
            println!("  {:>5.1} s  {line}", started.elapsed().as_secs_f64());
            shown = line;
        }
        if ready == "True" && progress["status"] == "False" && *running == *revision {
            return show("kubectl get brokers,delaylevelconfigs,pods", "").await;
        }
        ensure!(started.elapsed() < TIMEOUT, "the roll did not finish");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Runs a command as a user would type it, and shows what it prints.
async fn show(command: &str, input: &str) -> Result<()> {
    println!("  $ {command}");
    input.lines().for_each(|line| println!("  > {line}"));
    run(command, input).await?.lines().for_each(|line| println!("    {line}"));
    Ok(())
}

async fn run(command: &str, input: &str) -> Result<String> {
    let mut words = command.split(' ');
    let mut process = Command::new(words.next().unwrap_or_default());
    let mut child = process.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    child.stdin.take().context("no input pipe")?.write_all(input.as_bytes()).await?;
    let output = child.wait_with_output().await?;
    ensure!(output.status.success(), "`{command}` failed");
    Ok(String::from_utf8(output.stdout)?)
}
