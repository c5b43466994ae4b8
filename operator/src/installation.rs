//! The settings that are the same for every resource that this operator serves.

use std::time::Duration;

/// The operator's name as a field manager, in labels and in events.
pub(crate) const MANAGER: &str = "tminus-operator";
/// How often a settled resource is reconciled. What a broker reports cannot be watched, so it must be asked
/// for now and then.
pub(crate) const RESYNC: Duration = Duration::from_secs(30);

/// What the operator was installed with.
#[derive(Clone, Debug)]
pub struct Installation {
    pub broker_image: String,
    /// The operator's own namespace.
    pub namespace: String,
}
