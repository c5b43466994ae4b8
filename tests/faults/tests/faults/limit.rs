//! The memory limit of a small pod.

use std::cell::Cell;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::sleep;

use crate::node::Node;

const LIMIT_MIB: u64 = 256;
/// A real limit also covers the kernel's memory for 10,000 sockets, and the pages being written.
const KERNEL_MIB: u64 = 48;

/// A control group below the test's own. The kernel kills only what is in it when that runs out of memory.
pub struct ControlGroup(PathBuf);

impl ControlGroup {
    fn new() -> Option<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let versions =
            [(":memory:/", "memory", "memory.limit_in_bytes"), ("0::/", "", "memory.max")];
        versions.into_iter().find_map(|(kind, folder, limit_file)| {
            let (_, own) = groups.lines().find_map(|line| line.split_once(kind))?;
            let path = Path::new("/sys/fs/cgroup")
                .join(folder)
                .join(own)
                .join(format!("tminus-{}", fastrand::u32(..)));
            let group = fs::create_dir(&path).ok().map(|()| Self(path))?;
            let mut limit = fs::File::options().write(true).open(group.0.join(limit_file)).ok()?;
            limit.write_all((LIMIT_MIB << 20).to_string().as_bytes()).ok().map(|()| group)
        })
    }
}

impl Drop for ControlGroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// Where no control group can be made, the broker is only told of its limit, by files in a mount namespace of its own.
pub fn limited_node(host: &str, settings: &str) -> Node {
    let group = ControlGroup::new();
    let script = match &group {
        Some(ControlGroup(path)) => {
            format!("echo $$ >{}/cgroup.procs && exec \"$@\"", path.display())
        }
        None => {
            eprintln!(
                "*** This machine allows no control group, so the kernel does not enforce the memory limit ***"
            );
            format!(
                "at=/sys/fs/cgroup && mount -t tmpfs tmpfs $at && mkdir $at/memory && \
                 echo {} | tee $at/memory.max >$at/memory/memory.limit_in_bytes && exec \"$@\"",
                LIMIT_MIB << 20
            )
        }
    };
    let mut node =
        Node::new(host, None, &["unshare", "--mount", "sh", "-c", &script, "-"], settings);
    node.control_group = group;
    node
}

/// Does the work, and fails as soon as the broker outgrows the limit.
pub async fn within_limit<T>(
    node: &Node,
    peak_mib: &Cell<u64>,
    work: impl Future<Output = T>,
) -> T {
    let watch = async {
        loop {
            let mib = node.anonymous_mib();
            assert!(mib + KERNEL_MIB <= LIMIT_MIB, "the broker has taken {mib} MiB");
            peak_mib.set(peak_mib.get().max(mib));
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! { done = work => done, never = watch => never }
}
