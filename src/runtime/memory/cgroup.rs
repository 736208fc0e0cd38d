//! What a container's memory limit leaves, by Linux's control groups of version 1 or 2.

use std::fs::read_to_string;
use std::path::Path;

/// The names under which one version of control groups keeps its accounts.
struct Version {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The keys in `memory.stat` of what the kernel reclaims before it kills.
    reclaimable: &'static [&'static str],
    swap_limit: &'static str,
    swap_usage: &'static str,
    /// Whether those two count memory as well as swap.
    is_swap_joint: bool,
}

const V1: Version = Version {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    reclaimable: &["total_active_file", "total_inactive_file"],
    swap_limit: "memory.memsw.limit_in_bytes",
    swap_usage: "memory.memsw.usage_in_bytes",
    is_swap_joint: true,
};
const V2: Version = Version {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    swap_limit: "memory.swap.max",
    swap_usage: "memory.swap.current",
    is_swap_joint: false,
};
/// Version 1 writes the absence of a limit as a number just below 2⁶³.
const UNLIMITED: f64 = 9e18;

/// The bytes that this process can still take, if a limit applies. `root` is `/` but in tests.
pub fn room(root: &Path) -> Option<f64> {
    let groups = read_to_string(root.join("proc/self/cgroup")).ok()?;
    let group_of = |controller: &str| {
        groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        })
    };
    let (version, group) = match group_of("memory") {
        Some(group) => (V1, group),
        None => (V2, group_of("")?),
    };
    // Every ancestor's limit holds. A container may see only its own group, at the mount itself.
    let folders = Path::new(group.trim_start_matches('/')).ancestors();
    let mount = root.join(version.mount);
    folders.filter_map(|folder| version.room_in(&mount.join(folder), root)).reduce(f64::min)
}

impl Version {
    fn room_in(&self, folder: &Path, root: &Path) -> Option<f64> {
        // Version 2's "max" is no number, and so no limit.
        let number = |name| read_to_string(folder.join(name)).ok()?.trim().parse::<f64>().ok();
        let left = |limit, usage| {
            let limit = number(limit).filter(|&limit| limit < UNLIMITED)?;
            Some(limit - number(usage).unwrap_or(0.0))
        };
        let memory = left(self.limit, self.usage)?;
        let allowed_swap = left(self.swap_limit, self.swap_usage)
            .map_or(f64::INFINITY, |left| if self.is_swap_joint { left - memory } else { left });
        let free_swap = 1024.0 * total(&root.join("proc/meminfo"), &["SwapFree:"]);
        let reclaimable = total(&folder.join("memory.stat"), self.reclaimable);
        Some((memory + reclaimable + allowed_swap.min(free_swap)).max(0.0))
    }
}

/// The sum of the numbers that follow these keys in a file with a key on each line.
fn total(file: &Path, keys: &[&str]) -> f64 {
    let value = |line: &str| {
        let mut words = line.split_whitespace();
        keys.contains(&words.next()?).then(|| words.next()?.parse::<f64>().ok())?
    };
    read_to_string(file).unwrap_or_default().lines().filter_map(value).sum()
}

#[cfg(test)]
mod tests {
    use std::fs;

    /// The room on a system that has just these files.
    fn room(files: &[(&str, &str)]) -> Option<f64> {
        let name = format!("rankfold-{}-{:?}", std::process::id(), std::thread::current().id());
        let root = std::env::temp_dir().join(name);
        for (path, contents) in files {
            let path = root.join(path.replace('~', "sys/fs/cgroup"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        let room = super::room(&root);
        fs::remove_dir_all(root).unwrap();
        room
    }

    const V2: [(&str, &str); 3] = [
        ("proc/self/cgroup", "0::/\n"),
        ("~/memory.max", "9000\n"),
        ("~/memory.current", "8000\n"),
    ];
    /// As Docker shows it: the host's name for the group, whose own folder is the mount.
    const V1: [(&str, &str); 3] = [
        ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:hugetlb,memory:/docker/a:b\n0::/\n"),
        ("~/memory/memory.limit_in_bytes", "9000\n"),
        ("~/memory/memory.usage_in_bytes", "8000\n"),
    ];

    fn with(base: [(&str, &str); 3], more: &[(&str, &str)]) -> Option<f64> {
        room(&[&base, more].concat())
    }

    #[test]
    fn the_room_is_the_limit_less_what_cannot_be_reclaimed() {
        assert_eq!((room(&V1), room(&V2)), (Some(1000.0), Some(1000.0)));
        let stat = "anon 7\nshmem 7\nactive_file 100\ninactive_file 20\nslab_reclaimable 3\n";
        assert_eq!(with(V2, &[("~/memory.stat", stat)]), Some(1123.0));
        let stat = "active_file 7\ntotal_active_file 100\ntotal_inactive_file 20\n";
        assert_eq!(with(V1, &[("~/memory/memory.stat", stat)]), Some(1120.0));
        assert_eq!(with(V2, &[("~/memory.current", "9500")]), Some(0.0));
    }

    #[test]
    fn the_tightest_ancestor_decides() {
        for (own, expected) in [("max", 1000.0), ("5000", 1000.0), ("300", 300.0)] {
            let nested = [("proc/self/cgroup", "0::/job/step\n"), ("~/job/step/memory.max", own)];
            assert_eq!(with(V2, &nested), Some(expected));
        }
    }

    #[test]
    fn swap_counts_as_far_as_it_exists_and_is_allowed() {
        let free = ("proc/meminfo", "SwapTotal:  9 kB\nSwapFree:   2 kB\n");
        assert_eq!(with(V2, &[("~/memory.swap.max", "500")]), Some(1000.0));
        for (allowed, expected) in [("0", 1000.0), ("500", 1500.0), ("max", 3048.0)] {
            assert_eq!(with(V2, &[free, ("~/memory.swap.max", allowed)]), Some(expected));
        }
        let limit = ("~/memory/memory.memsw.limit_in_bytes", "9600");
        let usage = ("~/memory/memory.memsw.usage_in_bytes", "8100");
        assert_eq!(with(V1, &[free, limit, usage]), Some(1500.0));
    }

    #[test]
    fn no_limit_and_no_accounts_give_no_answer() {
        assert_eq!(with(V2, &[("~/memory.max", "max\n")]), None);
        assert_eq!(with(V1, &[("~/memory/memory.limit_in_bytes", "9223372036854771712")]), None);
        assert_eq!(with(V2, &[("proc/self/cgroup", "nonsense")]), None);
        assert_eq!(room(&V2[1..]), None);
    }
}
