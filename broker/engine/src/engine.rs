//! A replica through its whole life: with no log, as a member, and between one log and the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tminus_protocol::levels::DelayLevels;
use tminus_protocol::problem::Problem;
use tminus_store::Error::{Damaged, State};
use tminus_store::{Store, folder};
use tracing::{error, info, warn};

use crate::api::{Call, Refusal, Status};
use crate::consensus::elections::TICK;
use crate::peers::{Address, Peers};
use crate::replica::host::{Exit, Host};
use crate::replica::jobs::Done;
use crate::replica::joining::{Entrance, NO_LOG, Newcomer};
use crate::replica::readiness::Standing;
use crate::replica::{Member, history};
use crate::settings::Settings;
use crate::transport::messages::{Envelope, Message};

/// Why the engine cannot go on. It must then be dropped.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error(transparent)]
    Store(#[from] tminus_store::Error),
    #[error(
        "it holds another group's data than the one that {0} leads, and has changed none of it; \
         empty it to join that group"
    )]
    Stranger(Address),
}

enum Life {
    Newcomer(Newcomer),
    Member(Box<Member>),
    /// Waiting for the last log's jobs to end.
    Between(Exit),
}

pub struct Engine {
    host: Host,
    life: Life,
    jobs: Arc<AtomicUsize>,
    is_stopping: bool,
}

impl Engine {
    /// Recovers the store, if the disk has one.
    pub fn open(mut host: Host) -> Result<Self, Fatal> {
        let (jobs, spawn) = (Arc::<AtomicUsize>::default(), host.spawn.clone());
        let count = jobs.clone();
        host.spawn = Arc::new(move |job| {
            count.fetch_add(1, Ordering::Relaxed);
            spawn(job);
        });
        let life = Life::open(&mut host)?;
        host.connect();
        Ok(Self { life, host, jobs, is_stopping: false })
    }

    fn member(&self) -> Option<&Member> {
        if let Life::Member(member) = &self.life { Some(member) } else { None }
    }

    pub fn store(&self) -> Option<&Store> {
        Some(&self.member()?.store)
    }

    pub fn standing(&self) -> Standing {
        match &self.life {
            Life::Newcomer(newcomer) => newcomer.standing(),
            Life::Member(member) => member.judge.standing,
            Life::Between(_) => Standing::OPENING,
        }
    }

    pub fn status(&self) -> Status {
        let Settings { levels, peers, .. } = &self.host.settings;
        let status = Status::new(levels.clone(), peers.clone(), self.host.meters.clone());
        let status = Status { problems: self.host.problems.clone(), ..status };
        match &self.life {
            Life::Member(member) => member.describe(&self.host, status),
            Life::Newcomer(newcomer) => Status { is_empty: newcomer.is_empty(), ..status },
            Life::Between(_) => status,
        }
    }

    pub fn set_levels(&mut self, levels: DelayLevels) {
        info!(revision = levels.revision(), "new sends get the delay levels {levels}");
        self.host.settings.levels = levels;
    }

    pub fn set_peers(&mut self, peers: Peers) {
        info!("the peers are now {}", peers.to_string().replace('\n', ", "));
        self.host.settings.peers = peers;
        self.host.connect();
    }

    pub fn set_problems(&mut self, problems: Vec<Problem>) {
        self.host.problems = problems;
    }

    pub fn call(&mut self, call: impl Into<Call>) -> Result<(), Fatal> {
        let host = &self.host;
        match (call.into(), &mut self.life) {
            (Call::Status((), reply), _) => reply.send(Ok(self.status())),
            (Call::Leader(call), Life::Member(member)) => member.leader_call(host, call)?,
            (Call::Read(call), Life::Member(member)) => member.read_call(host, call)?,
            (Call::Session(call), Life::Member(member)) => member.session_call(host, call)?,
            (Call::Local(call), Life::Member(member)) => member.local_call(host, call),
            (call, _) => {
                call.refuse(Refusal::Unavailable("this replica has no log yet".to_owned()))
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, from: &Address, envelope: Envelope) -> Result<(), Fatal> {
        let exit = match &mut self.life {
            Life::Member(member) => member.receive(&self.host, from, envelope)?,
            Life::Newcomer(newcomer) => {
                let entrance = newcomer.receive(&mut self.host, from, envelope);
                return entrance.map_or(Ok(()), |entrance| self.enter(entrance));
            }
            Life::Between(_) => {
                if let Message::Regroup = envelope.message {
                    let refusal = Refusal::Invalid(NO_LOG.to_owned());
                    self.reply(from, Message::Regrouped(Err(refusal)));
                }
                None
            }
        };
        if let Some(exit) = exit
            && let Life::Member(member) = std::mem::replace(&mut self.life, Life::Between(exit))
        {
            member.close();
        }
        Ok(())
    }

    fn reply(&self, to: &Address, message: Message) {
        self.host.network.send(to, Envelope { group: 0, replica: 0, message });
    }

    /// A connection to a peer has closed, and messages either way may be lost.
    pub fn lost(&mut self, peer: &Address) {
        if let Life::Member(member) = &mut self.life {
            member.lost(&self.host, peer);
        }
    }

    /// A read on another thread found the commit log damaged at an offset.
    pub fn found_damage(&mut self, offset: u64) {
        if let Life::Member(member) = &mut self.life {
            member.found_damage(&self.host, offset);
        }
    }

    pub fn finish(&mut self, done: Done) -> Result<(), Fatal> {
        self.jobs.fetch_sub(1, Ordering::Relaxed);
        if let Life::Member(member) = &mut self.life {
            member.finish(&self.host, done)?;
        }
        Ok(())
    }

    /// Does all that can be done now, and says how long to wait if nothing else comes first.
    pub fn turn(&mut self) -> Result<Duration, Fatal> {
        match &mut self.life {
            Life::Member(member) => return Ok(member.turn(&self.host)?),
            _ if self.is_stopping => return Ok(TICK),
            Life::Newcomer(newcomer) => {
                match newcomer.turn(&self.host, self.host.clock.now().steady) {
                    Some(entrance) => self.enter(entrance)?,
                    None => return Ok(TICK),
                }
            }
            Life::Between(_) if self.jobs.load(Ordering::Relaxed) > 0 => return Ok(TICK),
            Life::Between(exit) => self.life = Life::after(exit, &mut self.host)?,
        }
        Ok(Duration::ZERO)
    }

    /// Whether calls since the last turn have cut short the wait that it gave.
    pub fn wants_earlier_turn(&self) -> bool {
        self.member().is_some_and(|member| member.wants_earlier_turn(&self.host))
    }

    fn enter(&mut self, entrance: Entrance) -> Result<(), Fatal> {
        let exit = match entrance {
            Entrance::Found => {
                let (group, replica) = (self.host.new_id(), self.host.new_id());
                info!(group, "founding a new group");
                folder::found(&*self.host.disk, group, replica)?;
                self.life = Life::open(&mut self.host)?;
                return Ok(());
            }
            Entrance::Join { group, replica, start, was_damaged } => {
                Exit::Begin { group, replica, start, was_damaged }
            }
            Entrance::Stranger(leader) => Exit::Stranger(leader),
            Entrance::Regroup(command) => Exit::Regroup(command),
        };
        self.life = Life::Between(exit);
        Ok(())
    }

    /// Turns unready, hands leadership over, and after a while stops serving and firing.
    pub fn begin_stop(&mut self) {
        self.is_stopping = true;
        if let Life::Member(member) = &mut self.life {
            member.begin_stop(&self.host);
        }
    }

    /// Takes no more of a leader's log, so that what it has can be saved.
    pub fn stop(&mut self) {
        self.begin_stop();
        if let Life::Member(member) = &mut self.life {
            member.is_ending = true;
        }
    }

    /// After [`Engine::stop`]: all is synced and checkpointed, or the disk will not take it.
    pub fn is_settled(&self) -> bool {
        self.member().is_none_or(Member::is_settled)
    }
}

impl Life {
    fn open(host: &mut Host) -> Result<Self, Fatal> {
        let (ids, opened) = match folder::state(&host.disk) {
            Ok(None) => return Ok(Self::Newcomer(Newcomer::empty(host))),
            Ok(Some(state)) if state.lacking && host.settings.peers.are_several() => {
                let lost = Damaged { offset: state.synced, cause: "it has lost its end" };
                ((state.group, state.replica), Err(lost))
            }
            Ok(Some(state)) => ((state.group, state.replica), Member::open(host)),
            Err(error) => ((0, 0), Err(error)),
        };
        match opened {
            Ok(member) => Ok(Self::Member(Box::new(member))),
            Err(cause @ (Damaged { .. } | State(_))) if host.settings.peers.are_several() => {
                error!("asking the leader for a new copy of the log, because {cause}");
                host.meters.damage_found.fetch_add(1, Ordering::Relaxed);
                let state = folder::state(&host.disk).ok().flatten();
                let copy_group = state.and_then(|it| history::group_if_copied(&it, &host.settings));
                Ok(Self::Newcomer(Newcomer::damaged(host, ids, copy_group)))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn after(exit: &Exit, host: &mut Host) -> Result<Self, Fatal> {
        match *exit {
            Exit::Stranger(ref leader) => return Err(Fatal::Stranger(leader.clone())),
            Exit::LostEntries => {}
            Exit::Begin { group, replica, start, .. } => {
                info!(
                    group,
                    replica,
                    start = start.offset,
                    "copying the leader's log from its start"
                );
                folder::begin_at(&*host.disk, group, replica, start)?;
            }
            Exit::Regroup(ref command) => {
                let (group, Settings { store, address, .. }) = (host.new_id(), &host.settings);
                warn!(group, "becoming a new group of one, by command");
                let answer =
                    match folder::regroup(host.disk.clone(), *store, group, address.clone()) {
                        Err(cause @ (Damaged { .. } | State(_))) => {
                            Err(Refusal::Invalid(cause.to_string()))
                        }
                        result => Ok(result?),
                    };
                let message = Message::Regrouped(answer);
                host.network.send(command, Envelope { group, replica: 0, message });
            }
        }
        let mut life = Self::open(host)?;
        if let (Self::Member(member), Exit::Begin { was_damaged: true, .. }) = (&mut life, exit) {
            member.replaced_damaged_log_at = Some(host.clock.now().steady);
        }
        Ok(life)
    }
}
