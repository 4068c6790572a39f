//! The memory limit of this process's control group, as cgroups(7) describes them.

use std::fs;
use std::path::{Component, Path, PathBuf};

/// The lowest limit on the process's group or on a group above it, in bytes.
pub(super) fn memory_limit() -> Option<u64> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// `memberships` has a line of the form `id:controllers:path` for each hierarchy.
fn lowest_limit(memberships: &str, mounts: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (_id, rest) = line.split_once(':')?;
        let (controllers, group) = rest.split_once(':')?;
        if controllers.is_empty() {
            // Version 2. Past `memory.high` the kernel throttles the process instead of killing it.
            lowest_above(mounts, group, &["memory.max", "memory.high"])
        } else if controllers.split(',').any(|controller| controller == "memory") {
            lowest_above(&mounts.join("memory"), group, &["memory.limit_in_bytes"])
        } else {
            None
        }
    };
    memberships.lines().filter_map(limit_of).min()
}

/// The lowest number in any of `files`, in the group's directory or one above it. A file that is
/// missing, or that says `max`, sets no limit.
fn lowest_above(mount: &Path, group: &str, files: &[&str]) -> Option<u64> {
    directory_of(mount, group)
        .ancestors()
        .take_while(|directory| directory.starts_with(mount))
        .flat_map(|directory| files.iter().map(|file| directory.join(file)))
        .filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok())
        .min()
}

/// A container may mount only its own part of the hierarchy, while `group` is still the whole path.
/// So the directory is the longest tail of that path which exists.
fn directory_of(mount: &Path, group: &str) -> PathBuf {
    let names: Vec<_> =
        Path::new(group).components().filter(|part| matches!(part, Component::Normal(_))).collect();
    (0..names.len())
        .map(|skipped| mount.join(PathBuf::from_iter(&names[skipped..])))
        .find(|directory| directory.is_dir())
        .unwrap_or_else(|| mount.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit of a process with these memberships, among these files.
    fn limit(memberships: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mounts = std::env::temp_dir().join(format!("punctual-cgroup-{}", fastrand::u64(..)));
        for (path, text) in files {
            let path = mounts.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        let limit = lowest_limit(memberships, &mounts);
        fs::remove_dir_all(mounts).unwrap();
        limit
    }

    #[test]
    fn the_lowest_limit_on_the_way_to_the_root_counts() {
        let files = [
            ("pod/memory.max", "500"),
            ("pod/app/memory.max", "max"),
            ("pod/large/memory.max", "900"),
            ("pod/throttled/memory.high", "200"),
            ("free/memory.max", "max"),
        ];
        assert_eq!(limit("0::/pod/app\n", &files), Some(500));
        assert_eq!(limit("0::/pod/large\n", &files), Some(500));
        assert_eq!(limit("0::/pod/throttled\n", &files), Some(200));
        assert_eq!(limit("0::/free\n", &files), None);
    }

    #[test]
    fn version_1_is_found_among_other_hierarchies() {
        let files = [
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/a:b/memory.limit_in_bytes", "300"),
            ("memory/other/memory.limit_in_bytes", "100"),
        ];
        assert_eq!(limit("5:cpu:/other\n4:blkio,memory:/a:b\n0::/\n", &files), Some(300));
    }

    #[test]
    fn a_container_that_mounts_only_its_own_group_has_its_limit() {
        let files = [("memory.max", "500"), ("worker/memory.max", "100")];
        assert_eq!(limit("0::/\n", &files), Some(500));
        assert_eq!(limit("0::/docker/1f2e\n", &files), Some(500));
        assert_eq!(limit("0::/docker/1f2e/worker\n", &files), Some(100));
    }
}
