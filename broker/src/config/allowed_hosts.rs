//! The setting `allowedHosts`.

use std::str::FromStr;

use tminus_protocol::address::Host;

/// Host names in lower case. `*.example.com` stands for every name below that one, and `*` for any name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowedHosts(Vec<String>);

impl AllowedHosts {
    pub fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    /// Whether a name, in lower case and with no final dot, is allowed.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.strip_prefix('*').map_or(it == name, |end| name.ends_with(end)))
    }
}

impl FromStr for AllowedHosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let check = |item: &str| {
            let name = item.strip_prefix("*.").unwrap_or(item);
            match item == "*" || name.parse::<Host>().is_ok() {
                true => Ok(item.trim_end_matches('.').to_ascii_lowercase()),
                false => Err(format!(
                    "{item:?} is not a host name such as mq.example or *.example, with no scheme or port"
                )),
            }
        };
        let items = text.split(|c: char| c == ',' || c == ';' || c.is_whitespace());
        items.filter(|item| !item.is_empty()).map(check).collect::<Result<_, _>>().map(Self)
    }
}
