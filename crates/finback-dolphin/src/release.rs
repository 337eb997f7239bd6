//! Tells which release of DolphinScheduler a server runs. No server says so, and all releases have the same ports and
//! the same paths in ZooKeeper, but their heartbeats there differ.

use serde_json::{Map, Value};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    /// Its heartbeat is numbers with commas between them, and may be empty at first.
    Before3_1,
    /// Its heartbeat is that of any 3.1, but it looks for workers only in a folder for each group.
    Exactly3_1_0,
    /// Its heartbeat is JSON with `maxCpuloadAvg`.
    Supported,
    /// Its heartbeat is JSON without `maxCpuloadAvg`.
    After3_1,
}

impl Release {
    /// Tells the release from the heartbeat of a master or a worker.
    pub fn of_heartbeat(heartbeat: &[u8]) -> Self {
        match serde_json::from_slice::<Map<String, Value>>(heartbeat) {
            Ok(fields) if fields.contains_key("maxCpuloadAvg") => Self::Supported,
            Ok(_) => Self::After3_1,
            Err(_) => Self::Before3_1,
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Before3_1 => "3.0 or earlier",
            Self::Exactly3_1_0 => "3.1.0",
            Self::Supported => "3.1",
            Self::After3_1 => "3.2 or later",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the master at {address} runs DolphinScheduler {release}, and this worker serves only 3.1.1 to 3.1.9; \
     check --zookeeper and --namespace, or move the workflows with `finback import dolphin`"
)]
pub struct UnsupportedMaster {
    pub address: String,
    pub release: Release,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heartbeats_tell_releases_apart() {
        for (heartbeat, release) in [
            ("", Release::Before3_1),
            ("0.1,0.5,0.3,7.2,4.0,0.3,1710468000000,1710468010000,0,77,0,0,0", Release::Before3_1),
            (r#"{"startupTime":1,"loadAverage":0.3,"maxCpuloadAvg":4.0,"processId":77}"#, Release::Supported),
            (
                r#"{"startupTime":1,"reservedMemory":0.1,"serverStatus":"NORMAL","port":5678}"#,
                Release::After3_1,
            ),
            (
                r#"{"startupTime":1,"jvmMemoryUsage":0.1,"serverStatus":"BUSY","port":5678}"#,
                Release::After3_1,
            ),
        ] {
            assert_eq!(Release::of_heartbeat(heartbeat.as_bytes()), release, "{heartbeat}");
        }
    }
}
