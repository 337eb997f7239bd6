//! What surrounds Finback in a DolphinScheduler cluster: a master or a worker that tests play, and a real ZooKeeper.

use super::*;
use finback_rpc::{Context, Frame, FrameCodec, Message, TypeCode, Version};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use tokio_util::codec::{Decoder, Encoder};
use zookeeper_client::{Acls, Client, CreateMode};

#[derive(Clone)]
pub struct Line(Arc<TcpStream>);

#[derive(Clone)]
pub struct Letter {
    pub code: u8,
    pub opaque: i64,
    pub body: Value,
    pub line: Line,
}

/// It keeps all that it gets, on its own port and on connections that it makes.
#[derive(Clone)]
pub struct DolphinPeer {
    pub address: String,
    inbox: Arc<Mutex<Vec<Letter>>>,
    forward: mpsc::Sender<Letter>,
}

impl Line {
    pub fn send(&self, code: u8, opaque: i64, body: &Value) {
        let _ = (&*self.0).write_all(&DolphinPeer::frame(code, opaque, body));
    }

    pub fn close(&self) {
        self.0.shutdown(std::net::Shutdown::Both).unwrap();
    }
}

impl Letter {
    pub fn acknowledge(&self) {
        self.line.send(
            self.code + 1,
            7,
            &json!({"success": true, "taskInstanceId": self.body["taskInstanceId"]}),
        );
    }
}

impl DolphinPeer {
    pub fn listen() -> Self {
        Self::listen_and_forward(mpsc::channel().0)
    }

    /// Each letter also goes to `forward`, as it comes.
    pub fn listen_and_forward(forward: mpsc::Sender<Letter>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer =
            Self { address: listener.local_addr().unwrap().to_string(), inbox: Arc::default(), forward };
        let own = peer.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = own.read(stream);
            }
        });
        peer
    }

    /// An address on which a real worker or bridge can listen, and listen again.
    pub fn free_address() -> String {
        format!("127.{}.{}.3:1234", fastrand::u8(1..255), fastrand::u8(..))
    }

    pub fn frame(code: u8, opaque: i64, body: &Value) -> Vec<u8> {
        let message =
            Message { context: Context::from_items([]), ..Message::new(TypeCode(code), body.to_string()) };
        let mut bytes = Default::default();
        FrameCodec::new(usize::MAX)
            .encode(&Frame { version: Version::Dolphin, opaque, message }, &mut bytes)
            .unwrap();
        bytes.to_vec()
    }

    pub fn dial(&self, address: &str) -> Line {
        self.read(eventually("it listens", || TcpStream::connect(address).ok()))
    }

    pub fn call(&self, line: &Line, code: u8, body: Value) -> Value {
        let opaque = fastrand::i64(1..);
        line.send(code, opaque, &body);
        eventually("the reply comes", || self.letters(|it| (it.code, it.opaque) == (code + 1, opaque)).pop())
            .body
    }

    pub fn letters(&self, wanted: impl Fn(&Letter) -> bool) -> Vec<Letter> {
        self.inbox.lock().unwrap().iter().filter(|letter| wanted(letter)).cloned().collect()
    }

    pub fn about(&self, task: i64) -> Vec<Letter> {
        self.letters(|letter| letter.body["taskInstanceId"] == task)
    }

    /// The letter of this code about this task, counted from 1.
    #[track_caller]
    pub fn nth(&self, number: usize, code: u8, task: i64) -> Letter {
        eventually(&format!("letter {number} of type {code} about {task} comes"), || {
            self.about(task).into_iter().filter(|it| it.code == code).nth(number - 1)
        })
    }

    fn read(&self, stream: TcpStream) -> Line {
        let line = Line(Arc::new(stream));
        let inbox = self.inbox.clone();
        let own = line.clone();
        let forward = self.forward.clone();
        std::thread::spawn(move || {
            let mut input = Default::default();
            let mut chunk = [0; 1 << 16];
            while let Ok(count @ 1..) = (&*own.0).read(&mut chunk) {
                tokio_util::bytes::BytesMut::extend_from_slice(&mut input, &chunk[..count]);
                while let Some(Frame { opaque, message, .. }) =
                    FrameCodec::new(usize::MAX).only(Version::Dolphin).decode(&mut input).unwrap()
                {
                    assert_eq!(message.context, Context::from_items([]));
                    let body = serde_json::from_slice(&message.body).unwrap_or_default();
                    let letter = Letter { code: message.type_code.0, opaque, body, line: own.clone() };
                    inbox.lock().unwrap().push(letter.clone());
                    let _ = forward.send(letter);
                }
            }
        });
        line
    }
}

/// From Debian's package.
pub struct ZooKeeper {
    pub server: Process,
    pub address: String,
    _sandbox: Sandbox,
}

impl ZooKeeper {
    /// The heartbeats of three releases, with the fields that their source gives them.
    pub const HEARTBEAT_3_0: &str = "0.1,0.5,0.3,7.2,4.0,0.3,1710468000000,1710468010000,0,77,0,0,0";
    pub const HEARTBEAT_3_1: &str = r#"{"startupTime":1,"reportTime":2,"cpuUsage":0.1,"memoryUsage":0.5,"loadAverage":0.3,
        "availablePhysicalMemorySize":7.2,"maxCpuloadAvg":4.0,"reservedMemory":0.3,"diskAvailable":50.0,"processId":77}"#;
    pub const HEARTBEAT_3_2: &str = r#"{"startupTime":1,"reportTime":2,"cpuUsage":0.1,"jvmMemoryUsage":0.2,"memoryUsage":0.5,
        "diskUsage":0.4,"serverStatus":"NORMAL","processId":77,"host":"127.0.0.1","port":5678}"#;

    pub fn start() -> Self {
        let sandbox = Sandbox::new();
        let host = format!("127.{}.{}.4", fastrand::u8(1..255), fastrand::u8(..));
        let settings = "dataDir=./data\nclientPort=2181\ntickTime=250\nmaxSessionTimeout=60000\nforceSync=no\nadmin.enableServer=false";
        sandbox.write("zoo.cfg", format!("{settings}\nclientPortAddress={host}\n"));
        let arguments = "-Xmx64m -XX:TieredStopAtLevel=1 -cp /usr/share/java/zookeeper.jar org.apache.zookeeper.server.ZooKeeperServerMain ./zoo.cfg";
        let mut server = sandbox.launch(sandbox.program("java").args(arguments.split(' ')));
        let address = format!("{host}:2181");
        until("ZooKeeper is up", || {
            assert!(!server.has_exited());
            TcpStream::connect(&address).is_ok()
        });
        Self { server, address, _sandbox: sandbox }
    }

    /// What a worker's node holds.
    pub fn worker(&self, address: &str) -> Option<Value> {
        let read = async |client: Client| {
            client.get_data(&format!("/dolphinscheduler/nodes/worker/{address}")).await.ok()
        };
        self.with(read).map(|(bytes, _)| serde_json::from_slice(&bytes).unwrap())
    }

    /// Makes a node below `/dolphinscheduler/nodes`, such as a server's with its heartbeat.
    pub fn put(&self, path: &str, data: &str) {
        let path = format!("/dolphinscheduler/nodes/{path}");
        let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
        self.with(async |client| {
            client.mkdir(path.rsplit_once('/').unwrap().0, &options).await.unwrap();
            client.create(&path, data.as_bytes(), &options).await.unwrap();
        });
    }

    pub fn delete(&self, path: &str) {
        self.with(async |client| {
            client.delete(&format!("/dolphinscheduler/nodes/{path}"), None).await.unwrap();
        });
    }

    pub fn with<T>(&self, work: impl AsyncFnOnce(Client) -> T) -> T {
        block_on(async { work(Client::connect(&self.address).await.unwrap()).await })
    }
}
