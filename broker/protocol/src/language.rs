//! The language that a client says it is written in.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The languages' names. A binary header has the position, and a JSON one the name. Java 4.9 knows no later
/// languages.
const NAMES: [&str; 12] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS",
];
const OTHER: u8 = 7;

/// A client's language, as a remoting header gives it. An unknown language is `OTHER`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Language(pub(crate) u8);

impl Default for Language {
    fn default() -> Self {
        Self(OTHER)
    }
}

impl Language {
    pub const CPP: Self = Self(1);

    /// Finds a language by its name, or by its position written in digits.
    pub fn named(name: &str) -> Self {
        Self::at(NAMES.iter().position(|known| *known == name).or_else(|| name.parse().ok()))
    }

    pub(crate) fn name(self) -> &'static str {
        NAMES[usize::from(self.0)]
    }

    pub(crate) fn at(position: Option<usize>) -> Self {
        Self(position.filter(|at| *at < NAMES.len()).map_or(OTHER, |at| at as u8))
    }
}

impl Serialize for Language {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Language {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::named(&String::deserialize(deserializer)?))
    }
}
