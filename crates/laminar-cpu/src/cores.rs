//! How many threads suit this machine.

/// One thread for each physical core that this process may use, and no more than its container's quota.
///
/// The SMT siblings of a core share its vector units and its path to memory, which one thread of a pass already fills.
pub fn default_threads() -> usize {
    let allowed = std::thread::available_parallelism().map_or(1, usize::from);
    physical_cores().map_or(allowed, |cores| cores.min(allowed))
}

#[cfg(target_os = "linux")]
fn physical_cores() -> Option<usize> {
    use rustix::thread::{CpuSet, sched_getaffinity};
    let allowed = sched_getaffinity(None).ok()?;
    cores_of("/sys/devices/system/cpu".as_ref(), (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)))
}

/// The performance cores, which are level 0. An efficiency core is several times slower, and a pass ends with its slowest tile.
#[cfg(target_os = "macos")]
fn physical_cores() -> Option<usize> {
    use sysctl::{Ctl, Sysctl};
    // Before macOS 12 there are no levels.
    let count = Ctl::new("hw.perflevel0.physicalcpu").or_else(|_| Ctl::new("hw.physicalcpu")).ok()?;
    count.value_string().ok()?.parse().ok()
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn physical_cores() -> Option<usize> {
    sysinfo::System::physical_core_count()
}

/// The cores that have any of `cpus`, if `folder` says. All the CPUs of one core have the same list of siblings there.
#[cfg(target_os = "linux")]
fn cores_of(folder: &std::path::Path, cpus: impl Iterator<Item = usize>) -> Option<usize> {
    let siblings = |cpu| std::fs::read(folder.join(format!("cpu{cpu}/topology/thread_siblings_list"))).ok();
    let cores: std::collections::BTreeSet<_> = cpus.map(siblings).collect::<Option<_>>()?;
    Some(cores.len())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn siblings_count_once_and_only_within_the_mask() {
        // Two cores with two threads each, and two with one, as on a hybrid processor.
        let folder = tempfile::tempdir().unwrap();
        for (cpu, siblings) in ["0,2", "1,3", "0,2", "1,3", "4", "5"].into_iter().enumerate() {
            let topology = folder.path().join(format!("cpu{cpu}/topology"));
            std::fs::create_dir_all(&topology).unwrap();
            std::fs::write(topology.join("thread_siblings_list"), siblings).unwrap();
        }
        let cores = |cpus: &[usize]| cores_of(folder.path(), cpus.iter().copied());
        assert_eq!([cores(&[0, 1, 2, 3, 4, 5]), cores(&[0, 2]), cores(&[2, 3, 5])], [Some(4), Some(1), Some(3)]);
        assert_eq!(cores(&[0, 6]), None);
    }
}
