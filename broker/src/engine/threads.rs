//! Runs the engine for real: one thread for it, and one for each kind of job.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use tminus_protocol::levels::DelayLevels;
use tminus_store::disk::Disk;
use tminus_store::{Error, Result, Store};
use tokio::sync::oneshot;
use tracing::error;

use super::calls::Call;
use super::{Done, Engine, Handle, Job, Settings};
use crate::clock::SystemClock;

/// However many calls are waiting, timers and finished syncs get a turn after this many.
const EVENTS_PER_TURN: usize = 1024;
const LANE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) enum Event {
    Call(Call),
    Done(Done),
    Levels(DelayLevels),
    /// A read on another thread found an index damaged.
    Failed(Error),
    BeginStop,
    Stop,
}

pub struct Running {
    pub handle: Handle,
    /// Recovery is over, and calls are served.
    pub ready: oneshot::Receiver<()>,
    pub ended: oneshot::Receiver<Result<()>>,
}

pub fn start(settings: Settings, disk: Arc<dyn Disk>) -> io::Result<Running> {
    let (sender, events) = mpsc::channel();
    let handle = Handle(sender);
    let (alive, lanes_ended) = mpsc::channel::<()>();
    let lane = |name| start_lane(name, handle.clone(), (disk.clone(), alive.clone()));
    let (syncs, checkpoints, compactions) =
        (lane("sync")?, lane("checkpoint")?, lane("compaction")?);
    let reads = lane("read-ahead")?;
    let spawn = Box::new(move |job| {
        let lane = match job {
            Job::Sync(_) => &syncs,
            Job::Note(..) | Job::Checkpoint(_) => &checkpoints,
            Job::ReadAhead(_) => &reads,
            Job::Compact(_) => &compactions,
        };
        lane.send(job).expect("a lane runs until the engine is dropped");
    });
    let ((is_ready, ready), (has_ended, ended)) = (oneshot::channel(), oneshot::channel());
    thread::Builder::new().name("engine".to_owned()).spawn(move || {
        let ids = (fastrand::u64(1..), fastrand::u64(1..));
        let engine =
            Engine::open(settings, disk.clone(), Box::<SystemClock>::default(), ids, spawn);
        let result = engine.and_then(|engine| run(engine, &events, is_ready));
        // A long compaction is not worth waiting for: it can be cut short at any point.
        let _ = lanes_ended.recv_timeout(LANE_PATIENCE);
        if let Err(Error::Index(_)) = result {
            match Store::discard_indexes(&*disk) {
                Ok(()) => error!("the indexes are deleted, and the next start will rebuild them"),
                Err(cause) => error!("delete the folder `indexes` before the next start: {cause}"),
            }
        }
        drop(disk);
        let _ = has_ended.send(result);
    })?;
    Ok(Running { handle, ready, ended })
}

/// The lane keeps `held` until its last job has ended, and with it the folder's lock.
fn start_lane(name: &str, engine: Handle, held: impl Send + 'static) -> io::Result<Sender<Job>> {
    let (sender, jobs) = mpsc::channel::<Job>();
    thread::Builder::new().name(name.to_owned()).spawn(move || {
        let _held = held;
        jobs.into_iter().for_each(|job| engine.tell(Event::Done(job.run())));
    })?;
    Ok(sender)
}

fn run(mut engine: Engine, events: &Receiver<Event>, is_ready: oneshot::Sender<()>) -> Result<()> {
    let (mut is_ready, mut must_stop) = (Some(is_ready), false);
    loop {
        let sleep = engine.turn()?;
        if must_stop && engine.is_settled() {
            return Ok(());
        }
        if let Some(is_ready) = is_ready.take_if(|_| engine.is_ready()) {
            let _ = is_ready.send(());
        }
        for event in
            events.recv_timeout(sleep).into_iter().chain(events.try_iter()).take(EVENTS_PER_TURN)
        {
            match event {
                Event::Call(call) => engine.call(call)?,
                Event::Done(done) => engine.finish(done)?,
                Event::Levels(levels) => engine.set_levels(levels),
                Event::Failed(error) => return Err(error),
                Event::BeginStop => engine.begin_stop(),
                Event::Stop => {
                    engine.begin_stop();
                    must_stop = true;
                }
            }
        }
    }
}
