//! Keeps the simulator and the client on separate cores, where the system allows it.

/// One core for the simulator, and the rest for the client.
pub struct Cores {
    pub simulator: Vec<usize>,
    pub client: Vec<usize>,
}

#[cfg(target_os = "linux")]
impl Cores {
    pub fn divide() -> Option<Self> {
        let allowed = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)).ok()?;
        let mut client: Vec<_> =
            (0..nix::sched::CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect();
        let simulator = vec![client.pop()?];
        (!client.is_empty() && Self::confine(&simulator).is_ok()).then_some(Self { simulator, client })
    }

    /// Keeps the calling thread on `cores`.
    pub fn confine(cores: &[usize]) -> nix::Result<()> {
        let mut set = nix::sched::CpuSet::new();
        cores.iter().try_for_each(|&core| set.set(core))?;
        nix::sched::sched_setaffinity(nix::unistd::Pid::from_raw(0), &set)
    }
}

#[cfg(not(target_os = "linux"))]
impl Cores {
    pub fn divide() -> Option<Self> {
        None
    }

    pub fn confine(_cores: &[usize]) -> nix::Result<()> {
        Ok(())
    }
}
