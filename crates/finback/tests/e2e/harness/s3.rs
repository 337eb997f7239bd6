use super::*;

/// SeaweedFS, as .ci/run installs it, with the bucket `results`.
pub struct S3 {
    server: Process,
    host: String,
    /// Of its master, volume server, filer and S3 gateway.
    ports: [u16; 4],
    sandbox: Sandbox,
}

impl S3 {
    pub fn start() -> Self {
        let sandbox = Sandbox::new();
        let host = format!("127.{}.{}.2", fastrand::u8(1..255), fastrand::u8(..));
        // Its parts meet at sockets in /tmp that are named after these, so an address of its own is not enough.
        let first = 10_000 + 4 * fastrand::u16(..2500);
        let ports @ [master, volume, filer, gateway] = [0, 1, 2, 3].map(|n| first + n);
        let user = json!({"name": "tester", "credentials": [{"accessKey": "tester", "secretKey": "pass-word"}], "actions": ["Admin"]});
        sandbox.write("users.json", json!({"identities": [user]}).to_string());
        let arguments = format!(
            "server -dir=. -ip={host} -master.telemetry=false -master.raftHashicorp -master.electionTimeout=500ms \
             -master.volumeSizeLimitMB=256 -volume.max=32 -volume.minFreeSpace=0 -filer.localSocket=filer.sock \
             -s3 -s3.config=users.json -s3.localSocket=s3.sock -s3.port.iceberg=0 \
             -master.port={master} -volume.port={volume} -filer.port={filer} -s3.port={gateway}"
        );
        let mut server = sandbox
            .launch(sandbox.program(repository("target/seaweedfs/bin/weed")).args(arguments.split(' ')));
        until("SeaweedFS is up", || {
            assert!(!server.has_exited());
            std::net::TcpStream::connect(format!("{host}:{gateway}")).is_ok()
        });
        let s3 = Self { server, host, ports, sandbox };
        s3.shell("s3.bucket.create -name results");
        s3
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("AWS_ENDPOINT_URL", format!("http://{}:{}", self.host, self.ports[3])),
            ("AWS_ACCESS_KEY_ID", "tester".into()),
            ("AWS_SECRET_ACCESS_KEY", "pass-word".into()),
        ]
    }

    pub fn signal(&self, which: Signal) {
        self.server.signal(which);
    }

    /// How many bytes the bucket holds.
    pub fn bytes(&self) -> u64 {
        let usage = self.shell("fs.du /buckets/results");
        let total =
            usage.rsplit_once("size:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        total.unwrap_or_else(|| panic!("{usage}"))
    }

    fn shell(&self, line: &str) -> String {
        let mut shell = self.sandbox.program(repository("target/seaweedfs/bin/weed"));
        self.sandbox
            .feed(line, shell.arg("shell").arg(format!("-master={}:{}", self.host, self.ports[0])))
            .exits(0)
            .stdout
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        for (part, port) in ["master", "volume", "filer", "s3"].into_iter().zip(self.ports) {
            let _ = std::fs::remove_file(format!("/tmp/seaweedfs-{part}-grpc-{}.sock", port + 10_000));
        }
    }
}
