//! Groups whose members come, go and differ: in their filters, and in whether they pull or receive by lease.

use std::collections::{BTreeMap, BTreeSet};

use tminus_engine::api::{
    AckAction, AckOutcome, Consumer, Delay, FilterText, Found, Heartbeat, LeaderCall, LeaseAcks,
    NewMessage, OffsetQuery, Pull, ReadCall, Receive, Refusal, Selection, SessionCall,
};
use tminus_engine::rules::filters::disagreements;
use tminus_protocol::message::Message;
use tminus_protocol::properties;
use tminus_store::metadata::{
    ConsumerInfo, GroupSettings, RetryPolicy, Subscription, TopicSettings,
};

use crate::edits::{deletion, edit, topic};
use crate::groups::{client, heartbeat};
use crate::leases::{Got, ask, group_topic, receive, set_group, settle_ticket, take};
use crate::world::*;

const RETRY_TOPIC: &str = "%RETRY%shop";
/// The first two tags have one hash.
const TAGS: [&str; 3] = ["Aa", "BB", "c"];
const FILTERS: [(&str, &str); 6] = [
    ("TAG", "Aa"),
    ("TAG", "BB"),
    ("TAG", "Aa || BB"),
    ("TAG", "BB||Aa"),
    ("SQL92", "TAGS = 'c'"),
    ("TAG", "*"),
];

fn filter(at: usize) -> FilterText {
    (FILTERS[at].0.to_owned(), FILTERS[at].1.to_owned()).into()
}

fn member(filter: &FilterText, leases: bool) -> ConsumerInfo {
    let FilterText { language, expression } = filter.clone();
    let mut subscriptions =
        vec![Subscription { topic: "a".into(), language, expression, version: 1 }];
    if !leases {
        subscriptions.push(Subscription {
            topic: RETRY_TOPIC.into(),
            language: "TAG".into(),
            expression: "*".into(),
            version: 1,
        });
    }
    ConsumerInfo { subscriptions, leases, ..ConsumerInfo::default() }
}

fn join(world: &mut World, id: u64, filter: &FilterText, leases: bool) {
    heartbeat(world, &client(id), "shop", member(filter, leases));
}

fn leave(world: &mut World, id: u64) {
    world
        .call(SessionCall::Leave, Consumer { group: "shop".into(), client: format!("c{id}") })
        .unwrap();
}

fn tagged(number: u64) -> NewMessage {
    let mut message = new_message(number, 8, Delay::None);
    properties::set(&mut message.properties, properties::TAGS, TAGS[number as usize % TAGS.len()]);
    message
}

fn wants(filter: &FilterText, number: u64) -> bool {
    filter.parse().unwrap().passes(&tagged(number).properties)
}

/// Pulls once as a member, and commits as a stock client does. Returns the numbers that its own filter passes.
fn pull(world: &mut World, id: u64, own: &FilterText) -> Vec<u64> {
    let query = OffsetQuery { group: "shop".into(), queue: queue("a", 0), committed_only: false };
    let offset = world.call(LeaderCall::QueryOffset, query).unwrap().unwrap();
    let selection = Selection::Subscribed { version: 1 };
    let pull = Pull {
        session: id,
        group: "shop".into(),
        max_messages: 4,
        selection,
        ..pull_of(queue("a", 0), offset)
    };
    let (bytes, next) = match world.call(ReadCall::Pull, pull).unwrap().found {
        Found::Messages(fetch) => fetch.run().map(|it| (it.messages, it.next_offset)).unwrap(),
        Found::NothingBefore(next) => (Vec::new(), next),
        Found::Moved(_) | Found::Reset => panic!("nothing moves this group"),
    };
    world.commit("shop", "a", next);
    let mut rest = &bytes[..];
    let messages = std::iter::from_fn(|| Message::decode(&mut rest).ok());
    let numbers = messages.map(|message| u64::from_be_bytes(*message.body.first_chunk().unwrap()));
    numbers.filter(|number| wants(own, *number)).collect()
}

fn receive_and_ack(world: &mut World, filter: &FilterText) -> Vec<u64> {
    let all = receive(world, Receive { filter: filter.clone(), ..ask(4, "1m") });
    for got in &all {
        assert_eq!(
            (got.attempt, settle_ticket(world, got.receipt, AckAction::Ack)),
            (1, AckOutcome::Done)
        );
    }
    all.iter().map(|got| got.number).collect()
}

/// The ways in which a group can consume.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Pull,
    Lease,
    FifoGroup,
    FifoTopic,
}

/// A group, and what its members are owed.
struct Books {
    world: World,
    way: Way,
    members: BTreeMap<u64, FilterText>,
    /// The messages that some member has wanted at every moment since they were sent.
    owed: BTreeSet<u64>,
    handled: Vec<u64>,
}

impl Books {
    fn consume(&mut self, id: u64) -> bool {
        let own = &self.members[&id];
        let numbers = match self.way {
            Way::Pull => pull(&mut self.world, id, own),
            _ => receive_and_ack(&mut self.world, own),
        };
        for number in &numbers {
            assert!(wants(own, *number) && !self.handled.contains(number), "{number}");
            self.owed.remove(number);
            self.handled.push(*number);
        }
        !numbers.is_empty()
    }

    fn announce_all(&mut self) {
        self.members
            .iter()
            .for_each(|(id, own)| join(&mut self.world, *id, own, self.way != Way::Pull));
    }
}

#[test]
fn nothing_is_skipped_while_members_come_go_and_change_their_filters() {
    for_each_seed(32, |seed| {
        let way = [Way::Pull, Way::Lease, Way::FifoGroup, Way::FifoTopic][seed as usize % 4];
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::new(settings());
        set_group(
            &mut world,
            GroupSettings { ordered: way == Way::FifoGroup, ..Default::default() },
        );
        let message_type = (way == Way::FifoTopic).then(|| "FIFO".to_owned());
        edit(&mut world, topic("a", 1, TopicSettings { message_type, ..Default::default() }))
            .unwrap();
        let mut books = Books {
            world,
            way,
            members: BTreeMap::new(),
            owed: BTreeSet::new(),
            handled: Vec::new(),
        };
        let mut sent = 0;
        for _ in 0..300 {
            let id = rng.u64(1..4);
            match rng.u8(..30) {
                0..10 => {
                    books.world.try_send("a", tagged(sent)).unwrap();
                    books.owed.insert(sent);
                    sent += 1;
                }
                10..13 => {
                    books.members.insert(id, filter(rng.usize(..FILTERS.len())));
                    books.announce_all();
                }
                13 if books.members.remove(&id).is_some() => leave(&mut books.world, id),
                14 => {
                    books.world.run_for("35s");
                    books.announce_all();
                }
                15 => {
                    books.world.reboot();
                    books.announce_all();
                }
                _ if books.members.contains_key(&id) => drop(books.consume(id)),
                _ => {}
            }
            let members = &books.members;
            books.owed.retain(|number| {
                members.is_empty() || members.values().any(|own| wants(own, *number))
            });
        }
        books.members.entry(1).or_insert(filter(5));
        books.announce_all();
        let ids = Vec::from_iter(books.members.keys().copied());
        for _ in 0..=sent {
            ids.iter().for_each(|id| _ = books.consume(*id));
        }
        assert_eq!(books.owed, BTreeSet::new());
        assert!(
            books.handled.len() > 10 && (way == Way::Lease || books.handled.is_sorted()),
            "{:?}",
            books.handled
        );
    });
}

fn told(world: &World) -> Vec<String> {
    disagreements(world.store().catalog().group("shop").unwrap())
}

#[test]
fn a_disagreement_is_named_and_a_pull_that_cannot_be_told_apart_is_refused() {
    let mut world = World::new(settings());
    world.try_send("a", tagged(1)).unwrap();
    join(&mut world, 1, &filter(2), false);
    join(&mut world, 2, &filter(3), false);
    assert!(told(&world).is_empty(), "one filter can be spelt in two ways");
    join(&mut world, 3, &filter(0), false);
    assert_eq!(
        told(&world),
        [
            r#"the members disagree on what they want of "a": "Aa" for "c3"; "Aa || BB" for "c1" and 1 more"#
        ]
    );
    let pull = Pull {
        session: 9,
        group: "shop".into(),
        selection: Selection::Subscribed { version: 1 },
        ..pull_of(queue("a", 0), 0)
    };
    assert_eq!(world.call(ReadCall::Pull, pull).err(), Some(Refusal::StaleSubscription));
}

#[test]
fn two_connections_with_one_client_id_are_named_until_one_has_gone() {
    let mut world = World::new(settings());
    let beat = |world: &mut World, session| {
        let groups = vec![("shop".to_owned(), member(&filter(5), false))];
        world
            .call(
                SessionCall::Heartbeat,
                Heartbeat { session: client(session), client: "same".into(), groups },
            )
            .unwrap();
    };
    beat(&mut world, 1);
    assert!(told(&world).is_empty());
    beat(&mut world, 2);
    assert!(told(&world)[0].contains("two connections use the client id \"same\""));
    world.call(SessionCall::Disconnect, 1).unwrap();
    beat(&mut world, 2);
    assert!(told(&world).is_empty());
}

#[test]
fn a_member_that_takes_nothing_holds_up_its_queue_rather_than_fill_the_memory() {
    let mut world = World::new(settings());
    join(&mut world, 1, &filter(0), true);
    join(&mut world, 2, &filter(1), true);
    let messages = (0..1500).map(|at| tagged(3 * at + 1)).chain([tagged(0)]).collect();
    world.call(LeaderCall::Send, send_of("a", 0, messages)).unwrap();
    let all_of = |at| Receive { filter: filter(at), ..ask(1024, "1h") };
    assert_eq!(receive(&mut world, all_of(0)), []);
    assert_eq!(receive(&mut world, all_of(1)).len(), 1024);
    assert_eq!(receive(&mut world, all_of(0)).len(), 1);
    assert_eq!(receive(&mut world, all_of(1)).len(), 476);
}

#[test]
fn a_fifo_topic_gives_any_group_one_message_of_a_queue_at_a_time_unless_it_has_opted_out() {
    let mut world = World::new(settings());
    let fifo = TopicSettings { message_type: Some("FIFO".into()), ..Default::default() };
    edit(&mut world, topic("a", 2, fifo)).unwrap();
    world.send("a", 0..3, Delay::None);
    assert_eq!((take(&mut world, 9, "2m"), take(&mut world, 9, "2m")), (vec![(0, 1)], vec![]));
    world.run_for("2m");
    assert_eq!(take(&mut world, 9, "2m"), [(0, 2)]);
    set_group(&mut world, GroupSettings { unordered: true, ..Default::default() });
    assert_eq!(take(&mut world, 9, "2m"), [(1, 1), (2, 1)]);
}

fn send_back(world: &mut World, number: u64, delay: Delay) {
    let mut message = NewMessage { reconsume_times: 1, ..new_message(number, 8, delay) };
    properties::set(&mut message.properties, properties::RETRY_TOPIC, "a");
    world.try_send(RETRY_TOPIC, message).unwrap();
}

#[test]
fn retries_follow_a_group_from_pulls_to_leases_and_back() {
    let mut world = World::new(settings());
    edit(&mut world, topic("a", 1, TopicSettings::default())).unwrap();
    join(&mut world, 1, &filter(5), false);
    (0..2).for_each(|number| send_back(&mut world, number, Delay::None));
    send_back(&mut world, 2, Delay::AfterMs(5000));
    world.commit("shop", RETRY_TOPIC, 1);
    join(&mut world, 2, &filter(5), true);
    world.run_for("2s");
    assert_eq!(take(&mut world, 9, "1m"), [], "a member still pulls the retries");
    leave(&mut world, 1);
    world.run_for("5s");
    assert_eq!(take(&mut world, 1, "5s"), [(1, 2)]);
    assert_eq!(take(&mut world, 1, "90s"), [(2, 2)]);

    leave(&mut world, 2);
    for _ in 0..10 {
        join(&mut world, 1, &filter(5), false);
        world.run_for("10s");
    }
    world.reboot();
    let back = world.read_from(queue(RETRY_TOPIC, 0), 3);
    assert_eq!(Vec::from_iter(back.iter().map(|it| it.number)), [1, 2]);
    assert!(back.iter().all(
        |it| !it.properties.contains("TMINUS_") && it.properties.contains("RETRY_TOPIC\u{1}a")
    ));
    assert_eq!(take(&mut world, 9, "1m"), []);
}

#[test]
fn an_unfinished_message_that_no_member_wants_any_more_is_a_dead_letter_and_an_unjudged_one_is_not()
{
    for invisible in ["5s", "2m"] {
        for (first_filter, dead) in [(2, vec![1]), (5, vec![1, 2]), (0, vec![])] {
            let mut world = World::new(settings());
            edit(&mut world, topic("a", 1, TopicSettings::default())).unwrap();
            (0..3).for_each(|number| _ = world.try_send("a", tagged(number)).unwrap());
            let first = Receive { filter: filter(first_filter), ..ask(9, invisible) };
            match dead.is_empty() {
                // The receive is cut off before it has read its messages.
                true => drop(world.call(LeaderCall::GrantLeases, first).unwrap()),
                false => drop(receive(&mut world, first)),
            }
            world.run_for(invisible);
            world.run_for("1s");
            let again = receive(&mut world, Receive { filter: filter(0), ..ask(9, "1m") });
            assert_eq!(Vec::from_iter(again.iter().map(|got| got.number)), [0]);
            assert_eq!(world.numbers("%DLQ%shop"), dead, "{invisible}");
        }
    }
}

#[test]
fn a_group_that_turns_to_pulls_gets_nothing_again_that_it_acknowledged_behind_a_lease() {
    let mut world = World::new(settings());
    edit(&mut world, topic("a", 1, TopicSettings::default())).unwrap();
    (0..4).for_each(|number| _ = world.try_send("a", tagged(number)).unwrap());
    assert_eq!(take(&mut world, 1, "10s"), [(0, 1)]);
    assert_eq!(receive_and_ack(&mut world, &filter(5)), [1, 2, 3]);
    world.run_for("1s");
    join(&mut world, 1, &filter(5), false);
    assert_eq!(pull(&mut world, 1, &filter(5)), [0; 0]);
    world.run_for("12s");
    assert_eq!(world.numbers(RETRY_TOPIC), [0]);
}

#[test]
fn a_groups_retry_policy_times_its_retries() {
    let mut world = World::new(settings());
    let waits = |world: &mut World, policy| {
        set_group(world, GroupSettings { retry_policy: Some(policy), ..Default::default() });
        [3, 4, 5, 90].map(|level| {
            due_ms(world.try_send(RETRY_TOPIC, new_message(0, 8, Delay::Retry(level))).unwrap())
                - world.now_ms()
        })
    };
    assert_eq!(
        waits(&mut world, RetryPolicy::Customized(vec![7, 90_000])),
        [7, 90_000, 90_000, 90_000]
    );
    let exponential = RetryPolicy::Exponential { initial_ms: 100, max_ms: 5000, multiplier: 3 };
    assert_eq!(waits(&mut world, exponential), [100, 300, 900, 5000]);
}

#[test]
fn a_lease_is_renewed_while_its_holder_is_in_the_group_on_any_connection_and_for_three_hours() {
    let mut world = World::new(settings());
    world.send("a", 0..3, Delay::None);
    let all = receive(&mut world, Receive { renews: true, ..ask(3, "1m") });
    for (Got { receipt, .. }, holder) in all.into_iter().zip(["c1", "c2"]) {
        let acks = LeaseAcks {
            group_topic: group_topic(),
            actions: vec![(receipt, AckAction::RenewMs(60_000))],
            holder: Some(holder.into()),
        };
        world.call(LeaderCall::AckLeases, acks).unwrap();
    }
    world.reboot();
    let stay = |world: &mut World, minutes| {
        for _ in 0..minutes {
            join(world, 1, &filter(5), true);
            world.run_for("1m");
        }
        BTreeSet::from_iter(take(world, 9, "1d"))
    };
    assert_eq!(stay(&mut world, 179), [(1, 2), (2, 2)].into());
    assert_eq!(stay(&mut world, 2), [(0, 2)].into());
}

#[test]
fn a_topic_that_is_made_again_begins_past_every_offset_of_the_old_one() {
    let mut world = World::new(settings());
    world.send("a", 0..7, Delay::None);
    edit(&mut world, deletion("a")).unwrap();
    edit(&mut world, topic("a", 1, TopicSettings::default())).unwrap();
    edit(&mut world, topic("a", 2, TopicSettings::default())).unwrap();
    world.send("a", 10..12, Delay::None);
    world.rebuild_indexes();
    assert_eq!([0, 1].map(|number| world.bounds(queue("a", number))), [7..9, 7..7]);
    let found = world.call(ReadCall::Pull, pull_of(queue("a", 0), 1)).unwrap().found;
    assert!(matches!(found, Found::Moved(7)));
    assert_eq!(take(&mut world, 9, "1m"), [(10, 1), (11, 1)]);
}
