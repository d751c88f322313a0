//! How much more memory this process can take. Only Linux says.

use std::fs;
use std::path::Path;

/// What is left under one cap on memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub cap: Cap,
    pub free_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    /// `ulimit -d` or `ulimit -v`. Past it, an allocation fails.
    Process,
    /// A control group, as in a container or a batch job. Past it, the kernel kills a process.
    Group,
    /// The machine's memory and swap. Past it, the kernel kills a process.
    Machine,
}

impl Room {
    /// Under every cap that there is.
    pub fn all() -> Vec<Self> {
        Self::under(Path::new("/"))
    }

    /// Under the cap that is nearest.
    pub fn least() -> Option<Self> {
        Self::all().into_iter().min_by_key(|room| room.free_bytes)
    }

    /// What this process itself has in memory.
    pub fn resident_bytes() -> Option<u64> {
        Some(field(&read(Path::new("/proc/self/status")), "VmRSS:")? << 10)
    }

    fn under(root: &Path) -> Vec<Self> {
        let [limits, status, machine, groups] = ["self/limits", "self/status", "meminfo", "self/cgroup"]
            .map(|name| read(&root.join("proc").join(name)));
        let process = |(limit, used)| {
            Some(Self::new(Cap::Process, field(&limits, limit)?, field(&status, used)? << 10))
        };
        let mut rooms: Vec<_> = [("Max data size", "VmData:"), ("Max address space", "VmSize:")]
            .into_iter()
            .filter_map(process)
            .collect();

        let with_swap = |memory, swap| Some((field(&machine, memory)? + field(&machine, swap)?) << 10);
        if let Some((total_bytes, free_bytes)) =
            with_swap("MemTotal:", "SwapTotal:").zip(with_swap("MemAvailable:", "SwapFree:"))
        {
            rooms.push(Self { cap: Cap::Machine, free_bytes, total_bytes });
        }

        for line in groups.lines() {
            let (files, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
                [_, "", group] => (&GROUP_V2, group),
                [_, "memory", group] => (&GROUP_V1, group),
                _ => continue,
            };
            // The caps of the groups above hold too. In a container, only the topmost may be mounted.
            let above = Path::new(group.trim_start_matches('/')).ancestors();
            rooms.extend(above.filter_map(|group| files.room(&root.join(files.mount).join(group))));
        }
        rooms
    }

    fn new(cap: Cap, total_bytes: u64, used_bytes: u64) -> Self {
        Self { cap, free_bytes: total_bytes.saturating_sub(used_bytes), total_bytes }
    }
}

/// Where a version of control groups keeps its figures (the kernel's `admin-guide/cgroup-v2.rst` and
/// `cgroup-v1/memory.rst`).
struct GroupFiles {
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The fields of `memory.stat` for cached files, which count as used and give way.
    cached: [&'static str; 2],
}

const GROUP_V2: GroupFiles = GroupFiles {
    mount: "sys/fs/cgroup",
    limit: "memory.max",
    usage: "memory.current",
    cached: ["active_file ", "inactive_file "],
};

const GROUP_V1: GroupFiles = GroupFiles {
    mount: "sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    cached: ["total_active_file ", "total_inactive_file "],
};

impl GroupFiles {
    fn room(&self, folder: &Path) -> Option<Room> {
        let number = |name| field(&read(&folder.join(name)), "");
        let (limit, usage, stat) =
            (number(self.limit)?, number(self.usage)?, read(&folder.join("memory.stat")));
        let cached = self.cached.iter().filter_map(|name| field(&stat, name)).sum();
        Some(Room::new(Cap::Group, limit, usage.saturating_sub(cached)))
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The number after `name` at the start of a line. `None` for `unlimited` or `max`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rooms(files: &[(&str, &str)]) -> Vec<(Cap, u64, u64)> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Room::under(root.path()).iter().map(|room| (room.cap, room.free_bytes, room.total_bytes)).collect()
    }

    #[test]
    fn a_process_has_its_limits_and_the_machines() {
        let found = rooms(&[
            (
                "proc/self/limits",
                "Max data size   8192   unlimited   bytes\nMax address space   unlimited   unlimited   bytes",
            ),
            ("proc/self/status", "VmSize:\t 9 kB\nVmData:\t 3 kB"),
            ("proc/meminfo", "MemTotal: 10 kB\nMemAvailable: 4 kB\nSwapTotal: 2 kB\nSwapFree: 1 kB"),
        ]);
        assert_eq!(found, [(Cap::Process, 5120, 8192), (Cap::Machine, 5120, 12288)]);
    }

    #[test]
    fn the_cap_of_a_group_above_holds_and_cached_files_give_way() {
        let found = rooms(&[
            ("proc/self/cgroup", "0::/job/step\n"),
            ("sys/fs/cgroup/job/step/memory.max", "max\n"),
            ("sys/fs/cgroup/job/step/memory.current", "100\n"),
            ("sys/fs/cgroup/job/memory.max", "1000\n"),
            ("sys/fs/cgroup/job/memory.current", "900\n"),
            ("sys/fs/cgroup/job/memory.stat", "anon 400\ninactive_file 300\nactive_file 200\n"),
        ]);
        assert_eq!(found, [(Cap::Group, 600, 1000)]);
    }

    #[test]
    fn a_container_of_the_first_version_sees_its_group_at_the_top() {
        let found = rooms(&[
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 50\n"),
        ]);
        assert_eq!(found, [(Cap::Group, 150, 1000)]);
    }
}
