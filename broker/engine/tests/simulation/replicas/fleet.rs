//! Several replicated shards that run side by side, with the tasks that call from one to another.
//!
//! The tasks stand in for the broker's `shards` folder. They are futures, which are polled at each tick.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use tminus_engine::api::{Answer, Call, Delay, LeaderCall, Refusal, Reply, TimerOp, TimerOpResult};
use tminus_engine::moves::owners::by_preference;
use tminus_engine::moves::{Mover, Source, Step};
use tminus_engine::settings::Settings;
use tminus_protocol::shards::Shard as Listed;
use tminus_protocol::timer_name;

use super::books::UNBOOKED;
use super::shard::{EPOCH, Shard, outcome};
use crate::world::*;

pub const SHARDS: usize = 3;
pub const REPLICAS: usize = 3;
const TICK: Duration = Duration::from_millis(2);
const CALL_LIMIT: Duration = Duration::from_millis(2500);

pub struct State {
    pub shards: Vec<Shard>,
    /// The list of shards as each replica of each shard sees it.
    pub lists: [[Vec<Listed>; REPLICAS]; SHARDS],
    pub now: Duration,
    pub rng: Rng,
    /// Whether calls between shards are lost, delayed and repeated.
    pub is_stormy: bool,
}

type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Clone)]
pub struct Fleet {
    pub state: Rc<RefCell<State>>,
    tasks: Rc<RefCell<Vec<Task>>>,
}

/// A list of the first `count` shards, of which those from `serving` on are draining.
pub fn list(count: usize, serving: usize) -> Vec<Listed> {
    let listed = |at| Listed {
        name: format!("s{at}"),
        address: String::new(),
        external_address: None,
        peer_address: None,
        draining: at >= serving,
    };
    (0..count).map(listed).collect()
}

fn number_of(name: &str) -> usize {
    name[1..].parse().unwrap()
}

impl Fleet {
    /// Starts the shards with the topic `a` on each, and only the first in the lists.
    pub fn new(settings: Settings, seed: u64) -> Self {
        let mut shards = Vec::new();
        let mut catalog = None;
        for at in 0..SHARDS {
            let settings = Settings { copies_catalog: at > 0, ..settings.clone() };
            let mut shard = Shard::off(settings, REPLICAS, seed * 10 + at as u64);
            (0..REPLICAS).for_each(|at| shard.start(at));
            shard.run_for("5s");
            match catalog.clone() {
                Some(copy) => drop(shard.call(0, LeaderCall::CopyCatalog, copy).unwrap()),
                None => {
                    let first = send_of("a", 0, vec![new_message(UNBOOKED, 8, Delay::None)]);
                    shard.call(0, LeaderCall::Send, first).unwrap();
                    catalog = shard.call(0, LeaderCall::ReadCatalog, ()).ok();
                }
            }
            shard.run(time("6s") - shard.now);
            shards.push(shard);
        }
        let lists = [(); SHARDS].map(|()| [(); REPLICAS].map(|()| list(1, 1)));
        let state =
            State { shards, lists, now: time("6s"), rng: Rng::with_seed(seed), is_stormy: false };
        let fleet = Self { state: Rc::new(state.into()), tasks: Rc::default() };
        for (at, replica) in
            (0..SHARDS).flat_map(|at| (0..REPLICAS).map(move |replica| (at, replica)))
        {
            fleet.spawn(fleet.clone().keep_moving(at, replica));
        }
        fleet
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.tasks.borrow_mut().push(Box::pin(task));
    }

    /// Ends the tasks, which would otherwise keep the fleet in memory.
    pub fn stop(&self) {
        self.tasks.take();
    }

    pub fn tick(&self) {
        let mut state = self.state.borrow_mut();
        state.now += TICK;
        state.shards.iter_mut().for_each(|shard| shard.run(TICK));
        drop(state);
        let mut tasks = self.tasks.take();
        tasks.retain_mut(|task| {
            task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()
        });
        self.tasks.borrow_mut().extend(tasks);
    }

    pub fn now(&self) -> Duration {
        self.state.borrow().now
    }

    pub fn now_ms(&self) -> u64 {
        (EPOCH + self.now()).as_millis() as u64
    }

    pub fn roll(&self, below: u64) -> u64 {
        self.state.borrow_mut().rng.u64(..below)
    }

    pub async fn sleep_ms(&self, ms: u64) {
        let end = self.now() + Duration::from_millis(ms);
        poll_fn(|_| if self.now() >= end { Poll::Ready(()) } else { Poll::Pending }).await
    }

    fn strikes(&self, percent: u64) -> bool {
        let is_stormy = self.state.borrow().is_stormy;
        is_stormy && self.roll(100) < percent
    }

    /// Calls some replica of a shard.
    pub async fn call<Q, T, C: Into<Call>>(
        &self,
        at: usize,
        row: fn(Q, Reply<T>) -> C,
        request: Q,
    ) -> Answer<T> {
        self.sleep_ms(if self.strikes(5) { self.roll(300) } else { 0 }).await;
        let replica = self.roll(REPLICAS as u64) as usize;
        let mut pending = self.state.borrow_mut().shards[at].submit(replica, row, request);
        let end = self.now() + CALL_LIMIT;
        let answer = poll_fn(|_| match outcome(&mut pending) {
            None if self.now() < end => Poll::Pending,
            answer => Poll::Ready(answer.unwrap_or(Err(Refusal::InDoubt))),
        });
        let answer = answer.await;
        if self.strikes(5) { Err(Refusal::InDoubt) } else { answer }
    }

    /// Makes a call that may also arrive a second time, seconds later.
    pub async fn call_twice<Q: Clone + 'static, T: 'static>(
        &self,
        at: usize,
        row: fn(Q, Reply<T>) -> LeaderCall,
        request: Q,
    ) -> Answer<T> {
        if self.strikes(15) {
            let (fleet, request) = (self.clone(), request.clone());
            self.spawn(async move {
                fleet.sleep_ms(fleet.roll(4000)).await;
                drop(fleet.call(at, row, request).await);
            });
        }
        self.call(at, row, request).await
    }

    /// Calls a name's owner, again and again, until the answer is certain.
    pub async fn call_owner<Q: Clone + 'static, T: 'static>(
        &self,
        name: &str,
        row: fn(Q, Reply<T>) -> LeaderCall,
        request: Q,
    ) -> Answer<T> {
        loop {
            for shard in by_preference(&list(SHARDS, SHARDS), timer_name::slot(name)) {
                let answer = self.call_twice(number_of(&shard.name), row, request.clone()).await;
                if matches!(answer, Ok(_) | Err(Refusal::TooLate(_))) {
                    return answer;
                }
            }
            self.sleep_ms(10).await;
        }
    }

    /// Makes a timer operation on every shard, in more rounds if one says that messages are moving. Gives each
    /// shard's results, or `None` if some shard did not answer.
    pub async fn timer_op(&self, op: &TimerOp) -> Option<Vec<TimerOpResult>> {
        let mut results = Vec::new();
        let mut is_moving = false;
        for round in 0..4 {
            let row = if round == 0 { LeaderCall::TimerOp } else { LeaderCall::TimerOpAmidMoves };
            let first = self.roll(SHARDS as u64) as usize;
            for at in
                (first..first + SHARDS).filter(|_| round == 0 || is_moving).collect::<Vec<_>>()
            {
                match self.call(at % SHARDS, row, op.clone()).await {
                    Ok(result) => results.push(result),
                    Err(Refusal::Moving(_)) => is_moving = true,
                    Err(_) => return None,
                }
            }
        }
        Some(results)
    }

    /// Runs a replica's mover whenever that replica thinks that it leads, even after it has been deposed.
    async fn keep_moving(self, at: usize, replica: usize) {
        let mut mover = Mover::new(format!("s{at}"));
        loop {
            if self.step(&mut mover, at, replica).await.is_none() {
                self.sleep_ms(100).await;
            }
        }
    }

    async fn step(&self, mover: &mut Mover, at: usize, replica: usize) -> Option<()> {
        let (source, shards) = {
            let state = self.state.borrow();
            let shards = state.lists[at][replica].clone();
            state.shards[at].status(replica).filter(|status| status.leads)?;
            let is_draining = shards.get(at).is_some_and(|own| own.draining);
            (
                Source::new(state.shards[at].store(replica)?, at == 0, is_draining, self.now_ms()),
                shards,
            )
        };
        self.sleep_ms(if self.strikes(5) { self.roll(500) } else { 1 }).await;
        let step = match mover.next(&source, &shards, self.now()).ok()?? {
            Step::Own(step) | Step::Begin { step, .. } => step,
            Step::Offer { to, offer } => {
                let taking = self.call_twice(number_of(&to), LeaderCall::Take, offer).await.ok()?;
                let Some(step) = mover.offered(taking) else { return Some(()) };
                step
            }
        };
        self.call_twice(at, LeaderCall::MoveStep, step).await.ok()
    }
}
