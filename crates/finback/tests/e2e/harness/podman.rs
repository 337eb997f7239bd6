use super::*;
use std::process::Command;

/// crun refuses a machine with both versions of cgroups, and Podman's default limits may be above the machine's.
const SETTINGS: &str = r#"[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"#;

/// Makes an image of BusyBox, and of the programs and folders that it is given, with their libraries.
const IMPORT: &str = r#"set -e; name=$1; shift; root=$(mktemp -d -p .); chmod 755 $root; cd $root
mkdir -p usr/bin usr/lib usr/lib64; mkdir -m 1777 tmp; ln -s usr/bin usr/lib usr/lib64 .
cp /bin/busybox bin; busybox --list | grep -vx busybox | xargs -I{} ln -s busybox bin/{}
for path in "$@"; do
    cp -rL --parents "$path" .
    find "$path" -type f -o -type l | grep -E 'bin/|\.so$' | xargs -r ldd | grep -o '/[^ ]*\.so[^ :]* ' | sort -u | xargs -r cp -L --parents -t .
done
tar -c . | podman import --quiet --change ENV=PATH=/bin - "$name"; cd ..; rm -r $root"#;

/// Podman, with images and containers of its own.
pub struct Podman(Sandbox);

impl Podman {
    /// The sandbox's commands use it from now on. It has the image `localhost/box`.
    pub fn for_sandbox(sandbox: &mut Sandbox) -> Self {
        let mut own = Sandbox::new();
        let root = own.root().display().to_string();
        own.write("containers.conf", format!("{SETTINGS}tmp_dir = '{root}/tmp'\n"));
        own.write(
            "storage.conf",
            format!("[storage]\ndriver = 'overlay'\nrunroot = '{root}/run'\ngraphroot = '{root}/graph'\n"),
        );
        own.variables = vec![
            ("CONTAINERS_CONF", format!("{root}/containers.conf")),
            ("CONTAINERS_STORAGE_CONF", format!("{root}/storage.conf")),
        ];
        sandbox.variables.extend(own.variables.clone());
        let podman = Self(own);
        podman.import("localhost/box", &[]);
        podman
    }

    pub fn import(&self, name: &str, paths: &[&str]) {
        self.0.launch(self.0.program("sh").args(["-c", IMPORT, "sh", name]).args(paths)).finish().exits(0);
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.program("podman");
        command.args(arguments);
        command
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        self.0.launch(&mut self.command(arguments)).finish().exits(0).stdout
    }

    pub fn container_count(&self) -> usize {
        self.ok(&["ps", "--all", "--quiet"]).lines().count()
    }

    pub fn folder(&self) -> &std::path::Path {
        self.0.root()
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        let _ = self.command(&["rm", "--all", "--force", "--time", "0"]).output();
        let _ = self.0.program("umount").args(["--lazy", "graph/overlay"]).output();
    }
}
