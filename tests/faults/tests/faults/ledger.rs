//! What senders were told, by offset id, and what a consumer then found.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use tminus_client::{Connection, Error, Outgoing, Pull, Queue, Sent};
use tminus_drivers::now_ms;
use tminus_protocol::codes::response::PULL_OFFSET_MOVED;
use tminus_protocol::pending::{Action, By, Target};

pub const TOPIC: &str = "orders";
pub const QUEUES: u32 = 4;
const GROUP: &str = "ledger";

#[derive(Default)]
pub struct Ledger(Mutex<Books>);

#[derive(Default)]
struct Books {
    /// By number, which is in the body.
    entries: Vec<Entry>,
    ids: BTreeMap<u64, usize>,
    /// Acknowledged, and neither seen nor cancelled.
    owed: BTreeSet<usize>,
    offsets: [u64; QUEUES as usize],
    most_late_ms: u64,
}

#[derive(Default)]
struct Entry {
    due_ms: u64,
    is_delayed: bool,
    id: Option<u64>,
    seen_at: Option<u64>,
    is_cancelled: bool,
}

impl Ledger {
    pub async fn send(
        &self,
        to: &Connection,
        bytes: usize,
        delay_ms: u64,
    ) -> Result<(usize, Sent), Error> {
        let number = {
            let entries = &mut self.0.lock().entries;
            entries.push(Entry {
                due_ms: now_ms() + delay_ms,
                is_delayed: delay_ms > 0,
                ..Entry::default()
            });
            entries.len() - 1
        };
        let mut body = number.to_be_bytes().to_vec();
        body.resize(bytes.max(8), number as u8);
        let message =
            Outgoing::new(TOPIC, body).queue(number as u32 % QUEUES).key(format!("order-{number}"));
        let sent = to.send(if delay_ms > 0 { message.delay_ms(delay_ms) } else { message }).await?;
        let mut books = self.0.lock();
        assert_eq!(
            books.ids.insert(sent.log_offset, number),
            None,
            "two messages got the id {}",
            sent.id
        );
        books.entries[number].id = Some(sent.log_offset);
        if books.entries[number].seen_at.is_none() {
            books.owed.insert(number);
        }
        Ok((number, sent))
    }

    pub async fn cancel(&self, to: &Connection, (number, sent): (usize, Sent)) {
        let was_owed = self.0.lock().owed.remove(&number);
        let answer = to
            .change_pending(Target { topic: TOPIC.to_owned(), by: By::Id(sent.id) }, Action::Cancel)
            .await;
        let mut books = self.0.lock();
        books.entries[number].is_cancelled = answer.is_ok();
        match answer {
            Err(Error::Refused { remark, .. })
                if remark == "already delivered"
                    && was_owed
                    && books.entries[number].seen_at.is_none() =>
            {
                books.owed.insert(number);
            }
            Err(Error::Refused { remark, .. }) => {
                assert!(!remark.starts_with("unknown"), "{number} is unknown")
            }
            _ => {}
        }
    }

    /// Reads what is new in a queue, and lets the broker delete it.
    pub async fn read(&self, from: &Connection, number: u32) -> Result<(), Error> {
        let (queue, offset) =
            (Queue { topic: TOPIC, number }, self.0.lock().offsets[number as usize]);
        let pull = Pull {
            max_messages: 1024,
            hold: Duration::from_millis(200),
            ..Pull::new(GROUP, queue, offset)
        };
        let pulled = from.pull(pull).await?;
        assert_ne!(
            pulled.code, PULL_OFFSET_MOVED,
            "queue {number} lost offset {offset}: {pulled:?}"
        );
        {
            let books = &mut *self.0.lock();
            for (message, offset) in pulled.messages.iter().zip(offset..) {
                let (own, padding) = message.body.split_first_chunk().unwrap();
                let own = usize::from_be_bytes(*own);
                assert!(
                    message.queue_offset == offset && padding.iter().all(|it| *it == own as u8),
                    "{own} is damaged"
                );
                let entry = &mut books.entries[own];
                assert_eq!(entry.seen_at.replace(message.log_offset), None, "{own} came twice");
                assert!(message.store_ms.min(now_ms()) >= entry.due_ms, "{own} came early");
                books.most_late_ms = books.most_late_ms.max(if entry.is_delayed {
                    message.store_ms - entry.due_ms
                } else {
                    0
                });
                books.owed.remove(&own);
            }
            books.offsets[number as usize] = pulled.next_offset;
        }
        // A delayed message has a new place, and its id must lead there.
        let delayed = pulled.messages.iter().rev().find_map(|message| {
            let books = self.0.lock();
            let entry = &books.entries[usize::from_be_bytes(*message.body.first_chunk()?)];
            Some((entry.id.filter(|_| entry.is_delayed)?, message))
        });
        if let Some((id, message)) = delayed {
            match from.message(id).await {
                Err(Error::Refused { remark, .. }) if remark.starts_with("no message") => {
                    panic!("{remark}")
                }
                found => assert_eq!(found?[0].log_offset, message.log_offset),
            }
        }
        from.commit(GROUP, queue, pulled.next_offset).await
    }

    /// A replica has all that is retained where the consumer found it.
    pub async fn compare(&self, with: &Connection) {
        let ends = self.0.lock().offsets;
        for (number, end) in (0..).zip(ends) {
            let queue = Queue { topic: TOPIC, number };
            let mut offset = with.min_offset(queue).await.unwrap();
            while offset < end {
                let pull = Pull { max_messages: 1024, ..Pull::new(GROUP, queue, offset) };
                let pulled = with.pull(pull).await.unwrap();
                for message in pulled.messages {
                    let own = usize::from_be_bytes(*message.body.first_chunk().unwrap());
                    assert_eq!(self.0.lock().entries[own].seen_at, Some(message.log_offset));
                }
                offset = pulled.next_offset;
            }
            assert_eq!(with.max_offset(queue).await.unwrap(), end);
        }
    }

    pub fn acknowledged(&self) -> usize {
        self.0.lock().ids.len()
    }

    pub fn owed(&self) -> usize {
        self.0.lock().owed.len()
    }

    pub fn take_most_late_ms(&self) -> u64 {
        std::mem::take(&mut self.0.lock().most_late_ms)
    }

    /// Reads until nothing is pending or unread, and checks the books.
    pub async fn settle(&self, from: &Connection) {
        crate::node::until("every message", async || {
            let pending = from.count_pending().await.ok()?.topics.contains_key(TOPIC);
            let before = self.0.lock().offsets;
            let reads = (0..QUEUES).map(|queue| self.read(from, queue));
            futures::future::try_join_all(reads).await.ok()?;
            (!pending && self.0.lock().offsets == before).then_some(())
        })
        .await;
        assert_eq!(self.owed(), 0, "acknowledged messages are lost");
        let books = self.0.lock();
        for (number, entry) in books.entries.iter().enumerate() {
            assert!(
                !entry.is_cancelled || entry.seen_at.is_none(),
                "{number} came though it was cancelled"
            );
            assert!(
                entry.is_delayed || entry.id.is_none_or(|id| Some(id) == entry.seen_at),
                "{number} is not at its id"
            );
        }
        let count = |test: fn(&Entry) -> bool| books.entries.iter().filter(|it| test(it)).count();
        let (cancelled, unanswered) =
            (count(|it| it.is_cancelled), count(|it| it.id.is_none() && it.seen_at.is_some()));
        println!(
            "{} acknowledged, {cancelled} cancelled, {unanswered} stored with no answer",
            books.ids.len()
        );
    }
}
