//! A shard's list of peers, which its brokers read as a file. The copy in the StatefulSet's template
//! is also the operator's only record of how far a change of replicas has come.

use super::names::Shard;
use super::validate::MAX_REPLICAS;

/// A list of peers: the pods whose ordinals are below `count`. The pods from `staying` on are to leave the
/// Raft group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peers {
    pub count: usize,
    pub staying: usize,
}

impl Peers {
    pub fn all(count: usize) -> Self {
        Self { count, staying: count }
    }

    pub fn text(self, shard: &Shard) -> String {
        let line = |ordinal| {
            let mark = if ordinal < self.staying { "" } else { " leaving" };
            format!("{}{mark}\n", shard.peer_address(ordinal))
        };
        (0..self.count).map(line).collect()
    }

    /// Accepts only what `text` could have written for this shard.
    pub fn parse(text: &str, shard: &Shard) -> Option<Self> {
        let count = text.lines().take(MAX_REPLICAS).count();
        let mut lists = (1..=count).map(|staying| Self { count, staying });
        lists.find(|list| list.text(shard).lines().eq(text.lines()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_shards_own_lists_are_read_back() {
        let shard = |namespace: &str| Shard {
            broker: "shop".to_owned(),
            namespace: namespace.to_owned(),
            number: 0,
        };
        let (prod, list) = (shard("prod"), Peers { count: 2, staying: 1 });
        let text = "shop-shard-0-0.shop-shard-0-peers.prod.svc:10912\n\
                    shop-shard-0-1.shop-shard-0-peers.prod.svc:10912 leaving\n";
        assert_eq!(list.text(&prod), text);
        assert_eq!(Peers::parse(text.trim_end(), &prod), Some(list));
        assert_eq!(Peers::parse(text, &shard("test")), None);
        for odd in [String::new(), "\n".to_owned(), Peers::all(6).text(&prod), text.repeat(2)] {
            assert_eq!(Peers::parse(&odd, &prod), None, "{odd}");
        }
    }
}
