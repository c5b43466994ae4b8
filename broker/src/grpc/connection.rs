//! The clients of one connection, and what happens when one goes: with notice, with its connection, or in silence.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tminus_engine::api::Refusal;
use tminus_engine::rules::clients::SILENCE_LIMIT;
use tminus_protocol::Language;
use tminus_protocol::grpc::{ClientNotice, Done, code};
use tokio::time::{Instant, sleep};

use super::Frontend;
use super::caller::{Caller, group_name};
use super::client::Client;
use super::failure::{Failure, Handled};
use crate::admission::unsent::Unsent;
use crate::users::Permission;

const TEND_PERIOD: Duration = Duration::from_secs(1);
/// How long a consumer stays in its group after its connection has closed. The SDKs are back within a second or two, and
/// meanwhile the other members must not pass what it wants.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
const MAX_CLIENTS: usize = 1024;
const MAX_CLIENT_ID_BYTES: usize = 255;

/// One HTTP/2 connection, and the clients that use it.
pub(super) struct Connection {
    pub address: SocketAddr,
    /// Whether the connection came in plain text to a broker that takes only TLS.
    pub lacks_tls: bool,
    pub unsent: Unsent,
    /// The connection's clients, by client id. There can be several: Python's share a connection, and so do those behind
    /// a proxy.
    clients: Mutex<HashMap<String, Arc<Client>>>,
}

impl Connection {
    pub fn new(address: SocketAddr, lacks_tls: bool) -> Arc<Self> {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        Arc::new(Self { address, lacks_tls, unsent: Unsent::default(), clients: Mutex::default() })
    }

    /// Finds or adds the client that makes a call, and notes that it has been heard from.
    pub fn client(&self, name: &str, language: impl FnOnce() -> Language) -> Handled<Arc<Client>> {
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(name) {
            client.hear();
            return Ok(client.clone());
        }
        if !(1..=MAX_CLIENT_ID_BYTES).contains(&name.len()) {
            let cause = format!("x-mq-client-id must have 1 to {MAX_CLIENT_ID_BYTES} bytes");
            return Err(Failure::new(code::CLIENT_ID_REQUIRED, cause));
        }
        if clients.len() >= MAX_CLIENTS {
            return Err(Refusal::Limit(format!("{MAX_CLIENTS} clients on a connection")).into());
        }
        let client = Arc::new(Client::new(name, self.address, language()));
        clients.insert(name.to_owned(), client.clone());
        Ok(client)
    }

    pub fn clients(&self) -> Vec<Arc<Client>> {
        self.clients.lock().values().cloned().collect()
    }

    /// Renews the clients' leases, and forgets the clients that have gone silent, for as long as the connection lasts.
    pub async fn tend<T>(&self, frontend: &Frontend) -> T {
        loop {
            sleep(TEND_PERIOD).await;
            join_all(self.take_silent(Instant::now()).iter().map(|client| client.forget(frontend)))
                .await;
            join_all(self.clients().iter().map(|client| client.renew_leases(frontend))).await;
        }
    }

    /// A proxy keeps its connection open when a client behind it dies, so only silence shows that.
    fn take_silent(&self, now: Instant) -> Vec<Arc<Client>> {
        let mut clients = self.clients.lock();
        let silent = clients.extract_if(|_, client| now >= client.heard_at() + SILENCE_LIMIT);
        silent.map(|(_, client)| client).collect()
    }

    /// Ends the clients' sessions, unless the broker is stopping. Leases stay, since their client may go on through
    /// another connection.
    pub fn close(&self, frontend: &Arc<Frontend>) {
        let clients = std::mem::take(&mut *self.clients.lock());
        let frontend = frontend.clone();
        tokio::spawn(frontend.stopping.clone().run_until_cancelled_owned(async move {
            sleep(RECONNECT_TIME).await;
            join_all(clients.values().map(|client| client.leave(&frontend))).await;
        }));
    }
}

pub(super) async fn heartbeat(caller: Caller, notice: ClientNotice) -> Handled<Done> {
    // A consumer that has reconnected, and is too busy to receive, keeps its leases by this alone.
    if let Ok(group) = group_name(notice.group)
        && caller.check(&[Permission::Join(&group)]).is_ok()
    {
        caller.client.interests.lock().join(group);
    }
    caller.client.announce(&caller.frontend).await;
    Ok(Done::default())
}

pub(super) async fn terminate(caller: Caller, _: ClientNotice) -> Handled<Done> {
    caller.connection.clients.lock().remove(&caller.client.name);
    caller.client.end(&caller.frontend).await;
    Ok(Done::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silent_clients_make_room_for_new_ones() {
        let connection = Connection::new(([127, 0, 0, 1], 1).into(), false);
        let call = |name: &str| connection.client(name, || Language::named("JAVA")).is_ok();
        assert!((0..MAX_CLIENTS).all(|number| call(&number.to_string())));
        assert!(!call("new"));
        let began = Instant::now();
        while Instant::now() == began {}
        assert!(call("0") && connection.take_silent(Instant::now()).is_empty());
        assert_eq!(connection.take_silent(began + SILENCE_LIMIT).len(), MAX_CLIENTS - 1);
        assert!(call("new"));
    }
}
