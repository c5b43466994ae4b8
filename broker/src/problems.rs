//! What the parts around the engine have found wrong. The engine reports these with its own.

use std::collections::BTreeMap;

use tminus_protocol::problem::Problem;
use tokio::sync::watch;

use crate::runtime::handle::Handle;

/// The current problems, by the name of the part that has each. A part has at most one.
#[derive(Clone, Default)]
pub struct Problems(watch::Sender<BTreeMap<&'static str, Problem>>);

impl Problems {
    /// Sets or clears the problem of `subject`, and returns whether that changed anything.
    pub fn set(&self, subject: &'static str, problem: Option<Problem>) -> bool {
        self.0.send_if_modified(|all| {
            let old = match problem.clone() {
                Some(problem) => all.insert(subject, problem),
                None => all.remove(subject),
            };
            old != problem
        })
    }

    /// Tells the engine of each change, for ever.
    pub async fn pass_to(self, engine: Handle) {
        let mut changes = self.0.subscribe();
        loop {
            engine.set_problems(changes.borrow_and_update().values().cloned().collect());
            changes.changed().await.expect("this task holds a sender");
        }
    }
}
