//! Accepting clients' connections within the broker's limits, and draining them when it stops serving.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{debug, warn};

use super::budget::Budget;
use super::permits::{MemoryPermit, MemoryPermits, NO_PERMIT, PermitKind};
use super::pushbacks::{Pushback, Pushbacks};

const MAX_CONNECTIONS: u64 = 20_000;
/// The file descriptors that clients may not take: for up to 4,096 segments, the indexes, peers and HTTP.
const OWN_DESCRIPTORS: u64 = 6000;
const WARNING_PERIOD: Duration = Duration::from_secs(10);

/// Accepts connections on the clients' ports, for one period in which the replica serves.
pub struct Acceptor {
    closed: CancellationToken,
    listeners: TaskTracker,
    /// Tells connections to end. The token is cancelled only once no listener is left, so that a client that
    /// is sent away cannot come back.
    pub stopping: CancellationToken,
    connections: TaskTracker,
    permits: MemoryPermits,
    pushbacks: Arc<Pushbacks>,
    pub requests: Arc<Budget>,
    pub answers: Arc<Budget>,
}

/// The place among the clients' connections of one that another listener has accepted. The drain waits until
/// it is dropped.
pub struct Admitted {
    pub stopping: CancellationToken,
    _place: TaskTrackerToken,
    _permit: MemoryPermit,
}

impl Acceptor {
    pub fn open(
        connections: TaskTracker,
        permits: MemoryPermits,
        pushbacks: Arc<Pushbacks>,
    ) -> Arc<Self> {
        connections.reopen();
        Arc::new(Self {
            closed: CancellationToken::new(),
            listeners: TaskTracker::new(),
            stopping: CancellationToken::new(),
            connections,
            permits,
            pushbacks,
            requests: Arc::default(),
            answers: Arc::default(),
        })
    }

    pub fn listen<Serving: Future<Output = io::Result<()>> + Send + 'static>(
        self: &Arc<Self>,
        listener: TcpListener,
        permit_kind: PermitKind,
        serve: impl Fn(TcpStream) -> Serving + Send + 'static,
    ) {
        let acceptor = self.clone();
        self.listeners.spawn(async move {
            let mut warned_at = None::<Instant>;
            let mut refuse = |cause: &dyn Display| {
                acceptor.pushbacks.count(Pushback::Connection);
                if warned_at.is_none_or(|at| at.elapsed() >= WARNING_PERIOD) {
                    warn!("refusing connections: {cause}");
                    warned_at = Some(Instant::now());
                }
            };
            while let Some(accepted) = acceptor.closed.run_until_cancelled(listener.accept()).await
            {
                let most = most_connections();
                match accepted {
                    Ok(_) if acceptor.connections.len() >= most => {
                        refuse(&format_args!("{most} are open already"));
                    }
                    Ok((socket, _)) if let Some(permit) = acceptor.permits.take(permit_kind) => {
                        let _ = socket.set_nodelay(true);
                        // An async block here would hold the connection's state twice.
                        acceptor.connections.spawn(serve(socket).map(|result| {
                            drop(permit);
                            result.unwrap_or_else(|cause| debug!("a connection failed: {cause}"));
                        }));
                    }
                    Ok(_) => refuse(&NO_PERMIT),
                    Err(cause) => {
                        refuse(&cause);
                        // Accepting usually fails for lack of descriptors, which an
                        // immediate retry would not mend.
                        sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        });
    }

    /// Counts a connection of the HTTP port as a client's, if the limits have room for it.
    pub fn admit(&self, permit_kind: PermitKind) -> Result<Admitted, String> {
        let most = most_connections();
        let permit = match self.connections.len() < most {
            true => self.permits.take(permit_kind).ok_or_else(|| NO_PERMIT.to_owned()),
            false => Err(format!("the broker has its limit of {most} connections")),
        };
        let _permit = permit.inspect_err(|_| self.pushbacks.count(Pushback::Connection))?;
        Ok(Admitted { stopping: self.stopping.clone(), _place: self.connections.token(), _permit })
    }

    /// Stops accepting connections, and returns once every listener has closed.
    pub async fn close(&self) {
        self.closed.cancel();
        self.listeners.close();
        self.listeners.wait().await;
    }

    /// Sends the clients away, and returns once every connection has had its answers.
    pub async fn drain(&self) {
        self.stopping.cancel();
        self.connections.close();
        self.connections.wait().await;
    }
}

fn most_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    MAX_CONNECTIONS.min(descriptors - OWN_DESCRIPTORS.min(descriptors / 2)) as usize
}
