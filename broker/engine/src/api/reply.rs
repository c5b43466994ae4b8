//! How a call's answer gets back to its caller.

use tokio::sync::oneshot;

use super::error::Answer;

/// Where a call's answer is to be sent: down a channel, or to a callback.
pub enum Reply<T> {
    Direct(oneshot::Sender<Answer<T>>),
    Callback(Box<dyn FnOnce(Answer<T>) + Send>),
}

impl<T> Reply<T> {
    pub fn channel() -> (Self, oneshot::Receiver<Answer<T>>) {
        let (sender, receiver) = oneshot::channel();
        (Self::Direct(sender), receiver)
    }

    pub fn callback(callback: impl FnOnce(Answer<T>) + Send + 'static) -> Self {
        Self::Callback(Box::new(callback))
    }

    /// A reply that converts its value, and passes it on to this one.
    pub fn map<U>(self, convert: impl FnOnce(U) -> T + Send + 'static) -> Reply<U>
    where
        T: Send + 'static,
    {
        Reply::callback(|answer| self.send(answer.map(convert)))
    }

    /// A reply that drops its answer, for a call whose outcome nobody waits for.
    pub fn ignored() -> Self {
        Self::callback(|_| {})
    }

    /// Sends the answer, or drops it if the caller has gone.
    pub fn send(self, answer: Answer<T>) {
        match self {
            Self::Direct(sender) => drop(sender.send(answer)),
            Self::Callback(callback) => callback(answer),
        }
    }
}
