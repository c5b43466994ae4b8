//! The file that lists a broker's shards.

use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};
use tminus_protocol::address;
use tminus_protocol::shards::Shard;

use crate::config::Config;
use crate::config::yaml::{self, from_yaml};
use crate::watched::Watched;

pub fn watched(config: &Config) -> Option<Watched<Vec<Shard>>> {
    let own = config.broker_name.clone();
    let has_links = config.replication.is_some();
    let owner = OnceLock::new();
    let parse = move |texts: &[String]| {
        let shards = parse(&texts[0], &own)?;
        ensure!(
            has_links || shards.iter().all(|it| it.name == own),
            "several shards need a `replication` section, even with one replica each"
        );
        let owner = owner.get_or_init(|| shards[0].name.clone());
        ensure!(
            *owner == shards[0].name,
            "{owner} must stay first, since it owns the catalog of topics and groups"
        );
        Ok(shards)
    };
    Some(Watched::several("shards", vec![config.shards_file.clone()?], parse))
}

struct Listed(Shard);

impl<'de> Deserialize<'de> for Listed {
    fn deserialize<D: Deserializer<'de>>(d: D) -> Result<Self, D::Error> {
        yaml::entry(d, tidy).map(Self)
    }
}

fn tidy(mut shard: Shard) -> Result<Shard> {
    shard.name =
        address::name(&shard.name).map_err(|fault| anyhow!("the name {:?} {fault}", shard.name))?;
    let others = [&mut shard.external_address, &mut shard.peer_address].into_iter().flatten();
    for text in others.chain([&mut shard.address]) {
        *text = address::parse(text).with_context(|| format!("{text:?} is not a host and port"))?;
    }
    Ok(shard)
}

fn parse(text: &str, own: &str) -> Result<Vec<Shard>> {
    let mut shards: Vec<Shard> = Vec::new();
    for Listed(shard) in from_yaml::<Vec<Listed>>(text)?.unwrap_or_default() {
        ensure!(
            shard.name == own || shard.peer_address.is_some(),
            "{} needs a peerAddress",
            shard.name
        );
        ensure!(shards.iter().all(|it| it.name != shard.name), "{} is listed twice", shard.name);
        shards.push(shard);
    }
    ensure!(!shards.first().context("it lists no shard")?.draining, "the first shard cannot drain");
    Ok(shards)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_people_type_it_reads_like_a_clean_one_and_a_mistake_is_named() {
        let clean = parse("- {name: a, address: 'h:1'}", "a").unwrap();
        assert_eq!(parse("\u{feff}- name: ' a '\r\n  address: H:01 \r\n", "a").unwrap(), clean);
        for (text, cause) in [
            ("", "no shard"),
            ("- {name: a, adress: 'h:1'}", "unknown field `adress`"),
            ("\n- {name: a, address: h}", "\"h\" is not a host and port at line 2"),
            ("- {name: b, address: 'h:1'}", "b needs a peerAddress"),
            ("- {name: a, address: 'h:1'}\n- {name: a, address: 'h:2'}", "twice"),
            ("- {name: a, address: 'h:1', draining: true}", "cannot drain"),
        ] {
            let error = parse(text, "a").unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
