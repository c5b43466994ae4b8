//! Recognising Apache RocketMQ's files, so that a refusal of one can point to `tminus convert`.

/// A file of Apache RocketMQ's that `tminus convert` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApacheFile {
    /// Java properties. `line` is the first that reads `key=value`, counted from 1.
    BrokerConf {
        line: usize,
    },
    PlainAcl,
}

impl ApacheFile {
    pub fn recognise(text: &str) -> Option<Self> {
        // Java and YAML both end a line at a lone carriage return too.
        let text = text.trim_start_matches('\u{feff}');
        let lines = || text.lines().flat_map(|line| line.split('\r'));
        let is_acl_key = |key: &str| ["accounts", "globalWhiteRemoteAddresses"].contains(&key);
        let is_word = |key: &str| {
            key.starts_with(|c: char| c.is_ascii_alphabetic())
                && key.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c))
        };
        let key_before = |line, mark| Some(str::split_once(line, mark)?.0.trim());
        if lines().filter_map(|line| key_before(line, ':')).any(is_acl_key) {
            return Some(Self::PlainAcl);
        }
        let at = lines().position(|line| key_before(line, '=').is_some_and(is_word))?;
        Some(Self::BrokerConf { line: at + 1 })
    }

    /// What to say when such a file is given in place of one of the broker's own.
    pub(super) fn refusal(self) -> String {
        match self {
            Self::BrokerConf { line } => format!(
                "line {line} reads `key=value`, as in Apache RocketMQ's broker.conf; \
                 `tminus convert FILE` turns a broker.conf into a configuration file, whose lines read `key: value`"
            ),
            Self::PlainAcl => "it is Apache RocketMQ's plain_acl.yml; \
                               `tminus convert FILE` turns it into a users file"
                .to_owned(),
        }
    }
}
