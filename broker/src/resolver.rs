//! Looking host names up, so that a DNS server that is down holds nothing else up.
//!
//! A look-up blocks, and cannot be cancelled. So each name has at most one at a time, on a thread of
//! its own and not on those that read the disk for clients, and its last answer is kept.

use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::timeout;

type LookUp = fn(&str) -> io::Result<Vec<SocketAddr>>;

/// Looks host names up off the async threads, and keeps each name's last addresses.
#[derive(Clone)]
pub struct Resolver {
    look_up: LookUp,
    /// What is known of each name. The names come from the configuration, so they are few.
    names: Arc<Mutex<HashMap<String, watch::Sender<Name>>>>,
}

#[derive(Default)]
struct Name {
    /// The addresses from the last look-up that succeeded.
    addresses: Vec<SocketAddr>,
    /// Why the last look-up failed, if it did.
    failure: Option<String>,
    is_looking: bool,
}

impl Default for Resolver {
    fn default() -> Self {
        Self { look_up: |name| Ok(name.to_socket_addrs()?.collect()), names: Arc::default() }
    }
}

impl Resolver {
    /// Begins a look-up of `host:port`, unless one is running.
    fn refresh(&self, name: &str) -> watch::Receiver<Name> {
        let state = self.names.lock().entry(name.to_owned()).or_default().clone();
        let receiver = state.subscribe();
        if state.send_if_modified(|it| !std::mem::replace(&mut it.is_looking, true)) {
            let look_up = self.look_up;
            let name = name.to_owned();
            let report = state.clone();
            let thread = std::thread::Builder::new().name("resolver".to_owned());
            if let Err(cause) = thread.spawn(move || finish(&report, look_up(&name))) {
                finish(&state, Err(cause));
            }
        }
        receiver
    }

    /// Looks a name up, and returns its addresses. Once `time_limit` is over, or if the look-up fails,
    /// returns the last known ones.
    pub async fn fresh(&self, name: &str, time_limit: Duration) -> io::Result<Vec<SocketAddr>> {
        if let Ok(address) = name.parse() {
            return Ok(vec![address]);
        }
        let mut state = self.refresh(name);
        drop(timeout(time_limit, state.wait_for(|it| !it.is_looking)).await);
        let Name { addresses, failure, .. } = &*state.borrow();
        match addresses.is_empty() {
            true => Err(io::Error::other(failure.as_deref().unwrap_or("DNS has not answered yet"))),
            false => Ok(addresses.clone()),
        }
    }

    /// Like [`Resolver::fresh`], but waits only for a name that has never had an answer.
    pub async fn last(&self, name: &str, time_limit: Duration) -> io::Result<Vec<SocketAddr>> {
        let known = self.names.lock().get(name).map(|state| state.borrow().addresses.clone());
        match known.filter(|addresses| !addresses.is_empty()) {
            Some(addresses) => {
                self.refresh(name);
                Ok(addresses)
            }
            None => self.fresh(name, time_limit).await,
        }
    }
}

fn finish(state: &watch::Sender<Name>, found: io::Result<Vec<SocketAddr>>) {
    state.send_modify(|name| {
        name.is_looking = false;
        name.failure =
            found.map(|found| name.addresses = found).err().map(|cause| cause.to_string());
    });
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn a_server_that_stops_answering_costs_one_thread_and_no_address() {
        static LOOK_UPS: AtomicUsize = AtomicUsize::new(0);
        let answer_once = |_: &str| match LOOK_UPS.fetch_add(1, SeqCst) {
            0 => Ok(vec!["10.0.0.1:1".parse().unwrap()]),
            _ => loop {
                std::thread::park();
            },
        };
        let resolver = Resolver { look_up: answer_once, ..Resolver::default() };
        let first = resolver.last("mq.example:1", Duration::MAX).await.unwrap();
        for _ in 0..100 {
            assert_eq!(resolver.last("mq.example:1", Duration::MAX).await.unwrap(), first);
            assert_eq!(resolver.fresh("mq.example:1", Duration::ZERO).await.unwrap(), first);
        }
        assert!(LOOK_UPS.load(SeqCst) <= 2);
        resolver.fresh("other.example:1", Duration::ZERO).await.unwrap_err();
    }
}
