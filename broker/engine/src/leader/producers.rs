//! Where producers are connected, for checking transactions and for replies. No guarantee depends on
//! knowing a producer, so producers are not in the log: the replicas announce them again to each new
//! leader.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tminus_protocol::names::FETCHED_CHECKS_PREFIX;

use crate::api::{ClientLocation, Producer};
use crate::rules::clients::{GRACE, MAX_CLIENTS, SILENCE_LIMIT};

/// A check that nobody fetches within this time is dropped, and the transaction's next check replaces it.
const CHECK_LIMIT: Duration = Duration::from_secs(20);
const CHECK_BYTES: usize = 16 << 20;
/// How long a check is remembered to have reached a producer, which is well past the transaction's next check.
const REACHED_MEMORY: Duration = Duration::from_secs(120);

/// The producers that the replicas have announced, and the transaction checks that wait to be fetched.
#[derive(Default)]
pub struct Producers {
    /// Each producer by its client id, with the time at which it is to be forgotten.
    clients: BTreeMap<String, (Producer, Duration)>,
    /// An index of `clients`: pairs of producer group and client id.
    by_group: BTreeSet<(String, String)>,
    /// The checks that wait to be fetched, each with its producer group and the time at which it was made.
    checks: VecDeque<(String, Bytes, Duration)>,
    check_bytes: usize,
    /// The transactions whose last check has reached a producer, by their messages' ids, and when it did.
    reached: HashMap<u64, Duration>,
    next_expiry: Duration,
}

impl Producers {
    /// Notes a heartbeat. A producer with no groups has left. The newest heartbeat wins, as for consumers.
    pub fn hear(&mut self, producer: Producer, now: Duration) {
        let deadline = now + SILENCE_LIMIT.saturating_sub(producer.silence);
        let is_outdated = |(old, until): &(Producer, Duration)| {
            old.location != producer.location && (producer.groups.is_empty() || *until > deadline)
        };
        if self.clients.get(&producer.client).is_some_and(is_outdated) {
            return;
        }
        self.remove(&producer.client);
        if !producer.groups.is_empty() && self.by_group.len() + producer.groups.len() <= MAX_CLIENTS
        {
            let client = producer.client.clone();
            self.by_group
                .extend(producer.groups.iter().map(|group| (group.clone(), client.clone())));
            self.clients.insert(client, (producer, deadline));
        }
    }

    fn remove(&mut self, client: &str) {
        for group in self.clients.remove(client).into_iter().flat_map(|(old, _)| old.groups) {
            self.by_group.remove(&(group, client.to_owned()));
        }
    }

    /// Gives the producers of a lost replica only a grace period: the replica may be gone, and their
    /// connections with it.
    pub fn peer_lost(&mut self, replica: &str, now: Duration) {
        for (_, until) in
            self.clients.values_mut().filter(|(it, _)| *it.location.replica == *replica)
        {
            *until = (now + GRACE).min(*until);
        }
    }

    pub fn expire(&mut self, now: Duration) {
        if now >= self.next_expiry {
            self.next_expiry = now + Duration::from_secs(1);
            let gone = self.clients.iter().filter(|(_, (_, until))| *until <= now);
            let gone: Vec<_> = gone.map(|(client, _)| client.clone()).collect();
            self.reached.retain(|_, at| now < *at + REACHED_MEMORY);
            gone.iter().for_each(|client| self.remove(client));
            while let Some((_, old, _)) =
                self.checks.pop_front_if(|(.., at)| *at + CHECK_LIMIT <= now)
            {
                self.check_bytes -= old.len();
            }
        }
    }

    fn in_group(&self, group: &str) -> impl Iterator<Item = &String> + Clone {
        let from = self.by_group.range((group.to_owned(), String::new())..);
        from.take_while(move |(name, _)| name == group).map(|(_, client)| client)
    }

    pub fn locations(&self, group: &str) -> Vec<(String, ClientLocation)> {
        self.in_group(group)
            .filter_map(|client| Some((client.clone(), self.location(client)?)))
            .collect()
    }

    pub fn all(&self, now: Duration) -> Vec<Producer> {
        let describe = |(producer, until): &(Producer, Duration)| Producer {
            silence: (now + SILENCE_LIMIT).saturating_sub(*until),
            ..producer.clone()
        };
        self.clients.values().map(describe).collect()
    }

    pub fn location(&self, client: &str) -> Option<ClientLocation> {
        Some(self.clients.get(client)?.0.location.clone())
    }

    pub fn note_reached(&mut self, id: u64, now: Duration) {
        self.reached.insert(id, now);
    }

    /// Whether a transaction's last check has reached a producer. A new leader does not know, and so asks once more.
    pub fn take_reached(&mut self, id: u64) -> bool {
        self.reached.remove(&id).is_some()
    }

    /// Chooses the producer to ask, unless the check is to be kept for [`Producers::take_checks`].
    pub fn assign(
        &mut self,
        Check { group, turn, message }: Check,
        now: Duration,
    ) -> Option<(ClientLocation, Bytes)> {
        if !group.starts_with(FETCHED_CHECKS_PREFIX) {
            return Some((self.pick(&group, turn)?, message.into()));
        }
        if self.check_bytes + message.len() <= CHECK_BYTES {
            self.check_bytes += message.len();
            self.checks.push_back((group, message.into(), now));
        }
        None
    }

    pub fn take_checks(&mut self, groups: Vec<String>) -> Vec<(String, Bytes)> {
        let groups = BTreeSet::from_iter(groups);
        let taken: VecDeque<_>;
        (taken, self.checks) =
            self.checks.drain(..).partition(|(group, ..)| groups.contains(group));
        self.check_bytes -= taken.iter().map(|(_, message, _)| message.len()).sum::<usize>();
        taken.into_iter().map(|(group, message, _)| (group, message)).collect()
    }

    /// Picks a group's producers in rotation as `turn` rises, so that a dead one cannot take every check.
    fn pick(&self, group: &str, turn: u64) -> Option<ClientLocation> {
        let mut clients = self.in_group(group);
        let at = turn.checked_rem(clients.clone().count() as u64)?;
        self.location(clients.nth(at as usize)?)
    }
}

/// A transaction check: an undecided message that a producer of `group` is to be asked about.
pub struct Check {
    pub group: String,
    pub turn: u64,
    pub message: Vec<u8>,
}
