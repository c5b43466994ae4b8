//! One connection's part in the broker's budgets: when to stop reading, and when to give a client up.

use std::time::Duration;

use tokio::time::Instant;

use super::Frontend;
use crate::admission::budget::Share;

const WATCH_PERIOD: Duration = Duration::from_millis(500);
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(250)];

/// One connection's shares of the two budgets, and whether its reading is paused.
pub(super) struct Pressure {
    pub requests: Share,
    answers: Share,
    paused_since: Option<Instant>,
    /// When reading last resumed. A client is not to blame for the time in which it was not read.
    resumed: Instant,
}

impl Pressure {
    pub fn new(frontend: &Frontend) -> Self {
        let requests = frontend.requests.share();
        let answers = frontend.answers.share();
        Self { requests, answers, paused_since: None, resumed: Instant::now() }
    }

    /// Records the bytes that the connection holds, and returns whether that has just paused its reading.
    pub fn weigh(&mut self, unanswered: usize, partial: usize, unwritten: usize) -> bool {
        self.answers.set(unwritten);
        match (self.requests.may_read(unanswered, partial), self.paused_since) {
            (false, None) => return self.paused_since.replace(Instant::now()).is_none(),
            (true, Some(_)) => {
                self.paused_since = None;
                self.resumed = Instant::now();
            }
            _ => {}
        }
        false
    }

    pub fn is_paused(&self) -> bool {
        self.paused_since.is_some()
    }

    /// When the connection should next check for room or a stall. Nothing tells a paused connection of room,
    /// so it polls, ever less often.
    pub fn next_look(&self) -> Instant {
        Instant::now()
            + self
                .paused_since
                .map_or(WATCH_PERIOD, |at| (at.elapsed() / 4).clamp(PAUSES[0], PAUSES[1]))
    }

    /// Why the client has stalled for too long, if it has. `read` and `written` are the times of the last
    /// progress in each direction, or `None` if the client owes none there.
    pub fn stall(&self, read: Option<Instant>, written: Option<Instant>) -> Option<&'static str> {
        let read = read.filter(|_| !self.is_paused()).map(|at| at.max(self.resumed));
        let is_over = |at: Option<Instant>, share: &Share| {
            at.is_some_and(|at| at.elapsed() >= share.stall_limit())
        };
        match () {
            () if is_over(read, &self.requests) => {
                Some("it has stopped in the middle of a request")
            }
            // A client that reads nothing also keeps its unanswered requests in memory.
            () if is_over(written, &self.answers) || is_over(written, &self.requests) => {
                Some("it has stopped reading its answers")
            }
            () => None,
        }
    }
}
