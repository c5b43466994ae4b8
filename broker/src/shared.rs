//! TODO

use std::sync::Arc;

use tokio_util::task::TaskTracker;

use crate::admission::permits::MemoryPermits;
use crate::admission::pushbacks::Pushbacks;
use crate::resolver::Resolver;
use crate::runtime::handle::Handle;
use crate::shards::Shards;
use crate::tls::Tls;
use crate::users::Users;

#[derive(Clone)]
pub struct Shared {
    pub engine: Handle,
    pub shards: Arc<Shards>,
    pub tls: Option<Tls>,
    pub users: Option<Users>,
    pub resolver: Resolver,
    /// Clients', of every front end.
    pub connections: TaskTracker,
    pub permits: MemoryPermits,
    pub pushbacks: Arc<Pushbacks>,
}
