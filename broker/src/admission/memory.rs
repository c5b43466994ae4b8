//! The process's memory limit, and how it is shared out.

use std::fs;
use std::path::Path;

/// The memory that the engine and the budgets take at their fullest.
const FIXED_BYTES: u64 = 160 << 20;
/// What the allocator may hold in an overload, if it does not give freed memory back at once.
const FREED_BYTES: u64 = 64 << 20;
const ROOMY_BYTES: u64 = 512 << 20;

/// The memory limit of the process's control group in bytes, or `u64::MAX` if it has none.
#[derive(Clone, Copy)]
pub struct MemoryLimit(u64);

impl MemoryLimit {
    pub fn of_this_process() -> Self {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self(memory_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX))
    }

    /// Whether freed memory may be kept for a moment, which makes the broker faster.
    pub fn is_roomy(self) -> bool {
        self.0 >= ROOMY_BYTES
    }

    /// The page cache's part of the limit. The cache counts against the limit too, and
    /// gets what the rest leaves.
    pub fn bytes_for_cache(self) -> u64 {
        self.0 / 4
    }

    pub fn bytes_for_permits(self) -> u64 {
        let others = FIXED_BYTES + if self.is_roomy() { FREED_BYTES } else { 0 };
        self.0.saturating_sub(others).max(self.0 / 4)
    }
}

/// The lowest memory limit of the process's control group and of those above it. A container sees its own
/// control group as the root.
fn memory_limit(groups: &str, mount: &Path) -> Option<u64> {
    let own = |kind| groups.lines().find_map(|line| Some(Path::new(line.split_once(kind)?.1)));
    let versions = [(":memory:/", "memory", "memory.limit_in_bytes"), ("0::/", "", "memory.max")];
    let files = versions.into_iter().flat_map(|(kind, folder, file)| {
        let groups = own(kind).into_iter().flat_map(Path::ancestors);
        groups.map(move |group| mount.join(folder).join(group).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_the_lowest_on_the_way_to_the_root() {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("pods/memory.max", "700\n"),
            ("pods/a/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let path = mount.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = |groups| memory_limit(groups, mount.path());
        assert_eq!(limit("0::/pods/a\n"), Some(700));
        assert_eq!(limit("4:memory:/as/the/host/sees/it\n0::/\n"), Some(500));
        assert_eq!((limit("0::/\n"), limit("")), (None, None));
    }
}
