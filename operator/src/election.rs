//! The Lease by which operators agree on the one that acts.
//!
//! Every write names the version that it read. The kube-lease-manager crate's writes do not, so two of its
//! candidates can both win.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

const LEASE: &str = "tminus-operator";
/// How long the Lease lasts. Candidates time that on their own clocks, from when they saw the Lease change.
const LASTS: Duration = Duration::from_secs(20);
/// A holder stops this long after it began its last renewal, and so before another can start.
const UNRENEWED_LIMIT: Duration = Duration::from_secs(15);
const LOOK: Duration = Duration::from_secs(2);
const REQUEST_LIMIT: Duration = Duration::from_secs(5);

/// Runs `work` from when this process holds the Lease, until `stop`. Losing the Lease is an error.
pub async fn lead(
    client: Client,
    identity: &str,
    work: impl Future<Output = ()>,
    stop: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut candidate = Candidate { leases: Api::default_namespaced(client), identity, seen: None };
    let lead = async {
        let won = candidate.win().await;
        info!("this operator now leads");
        tokio::select! {
            biased;
            () = candidate.hold(won) => {}
            () = work => {}
        }
        Err(anyhow!("this operator has lost its Lease, and stops so that two never act at once"))
    };
    let result = tokio::select! { result = lead => result, result = stop => result };
    if let Ok(Err(cause)) = timeout(REQUEST_LIMIT, candidate.release()).await {
        warn!("cannot release the Lease: {cause}");
    }
    result
}

struct Candidate<'a> {
    leases: Api<Lease>,
    identity: &'a str,
    /// The Lease's version, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
}

impl Candidate<'_> {
    /// Tries until this operator holds the Lease. Returns the time at which the winning attempt began.
    async fn win(&mut self) -> Instant {
        loop {
            let began = Instant::now();
            if self.attempt().await == Some(true) {
                return began;
            }
            sleep(LOOK).await;
        }
    }

    async fn hold(&mut self, mut renewed: Instant) {
        loop {
            let renewal = async {
                sleep(LOOK).await;
                (Instant::now(), self.attempt().await)
            };
            match timeout_at(renewed + UNRENEWED_LIMIT, renewal).await {
                Ok((began, Some(true))) => renewed = began,
                Ok((_, None)) => {}
                Ok((_, Some(false))) | Err(_) => return,
            }
        }
    }

    /// Tries once to take or renew the Lease. Returns whether this operator holds it, if that is known.
    async fn attempt(&mut self) -> Option<bool> {
        match timeout(REQUEST_LIMIT, self.claim()).await {
            Ok(Ok(holds)) => return Some(holds),
            Ok(Err(kube::Error::Api(answer))) if answer.code == 409 => {}
            Ok(Err(cause)) => warn!("cannot use the Lease: {cause}"),
            Err(_) => warn!("cannot use the Lease: the API server does not answer"),
        }
        None
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.to_owned()),
            lease_duration_seconds: Some(LASTS.as_secs() as i32),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = self.leases.get_opt(LEASE).await? else {
            let metadata = ObjectMeta { name: Some(LEASE.to_owned()), ..ObjectMeta::default() };
            self.leases.create(&PostParams::default(), &Lease { metadata, spec }).await?;
            return Ok(true);
        };
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let (_, since) = self.seen.get_or_insert_with(|| (version.clone(), Instant::now()));
        if holder(&lease).is_some_and(|it| it != self.identity) && since.elapsed() < LASTS {
            return Ok(false);
        }
        self.leases.replace(LEASE, &PostParams::default(), &Lease { spec, ..lease }).await?;
        Ok(true)
    }

    /// Gives the Lease up, so that the next operator need not wait for it to run out.
    async fn release(&self) -> kube::Result<()> {
        let own = self.leases.get_opt(LEASE).await?.filter(|it| holder(it) == Some(self.identity));
        if let Some(lease) = own {
            self.leases
                .replace(LEASE, &PostParams::default(), &Lease { spec: None, ..lease })
                .await?;
        }
        Ok(())
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}
