//! Headless Chromium or Firefox, driven through WebDriver. Neither can reach anything but loopback.

use super::*;

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    driver: Visitor,
    session: String,
    /// What stands before a path.
    pub base: String,
    is_chromium: bool,
    _process: Process,
}

impl Browser {
    pub const ENTER: &str = "\u{e007}";
    pub const TAB: &str = "\u{e004}";

    pub fn start(cluster: &Cluster) -> Self {
        let launch = || cluster.launch(cluster.program("chromedriver").arg("--port=0"));
        let mut process = launch();
        let port = eventually("ChromeDriver listens", || {
            // It takes a free port on one loopback address, and exits if that port is in use on the other.
            if process.has_exited() {
                assert_has(process.stderr(), "Address already in use");
                process = launch();
            }
            Some(process.stdout().split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        });
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            "--window-size=1400,1000",
        ];
        if nix::unistd::geteuid().is_root() {
            args.push("--no-sandbox");
        }
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}, "acceptInsecureCerts": true});
        Self::connect(cluster, process, &port, wanted)
    }

    /// Debian's Firefox, through the driver that `.ci/run` installs. It has none of Chromium's emulation.
    pub fn firefox(cluster: &Cluster) -> Self {
        let mut command = cluster.program(repository("target/geckodriver/bin/geckodriver"));
        let mut process = cluster.launch(command.args(["--port", "0", "--websocket-port", "0"]));
        let port = eventually("geckodriver listens", || {
            assert!(!process.has_exited());
            Some(process.stdout().split_once("Listening on 127.0.0.1:")?.1.split_once('\n')?.0.to_owned())
        });
        let prefs =
            json!({"network.dns.forceResolve": cluster.host, "network.proxy.type": 0, "network.trr.mode": 5});
        let args = ["-headless", "--width=1400", "--height=1000"];
        let options = json!({"binary": "/usr/bin/firefox-esr", "args": args, "prefs": prefs});
        Self::connect(cluster, process, &port, json!({"moz:firefoxOptions": options}))
    }

    fn connect(cluster: &Cluster, process: Process, port: &str, wanted: Value) -> Self {
        let driver = Visitor::at(format_args!("127.0.0.1:{port}"));
        let reply =
            driver.send("POST", "/session", &json!({"capabilities": {"alwaysMatch": wanted}}).to_string());
        assert_eq!(reply.status, 200, "{}", reply.body);
        Self {
            driver,
            session: format!("/session/{}", reply.json()["value"]["sessionId"].as_str().unwrap()),
            base: format!("http://{}", cluster.http_address()),
            is_chromium: wanted.get("goog:chromeOptions").is_some(),
            _process: process,
        }
    }

    /// Signed in as the owner.
    pub fn signed_in(cluster: &Cluster) -> Self {
        let browser = Self::start(cluster);
        browser.open(cluster.ok(&["console"]).stdout.trim());
        browser.sees("h1", "Overview");
        browser
    }

    fn command(&self, path: &str, body: Value) -> Result<Value, Value> {
        let reply = self.driver.send("POST", &format!("{}/{path}", self.session), &body.to_string());
        let value = reply.json()["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(value) }
    }

    /// A path, or a whole address.
    #[track_caller]
    pub fn open(&self, address: &str) {
        let base = if address.starts_with('/') { &self.base } else { "" };
        self.command("url", json!({"url": format!("{base}{address}")})).unwrap();
    }

    #[track_caller]
    pub fn back(&self) {
        self.command("back", json!({})).unwrap();
    }

    /// Opens a further `window`, which leaves the others in sight, or a `tab`, which hides the present one.
    #[track_caller]
    pub fn open_in_new(&self, kind: &str, address: &str) {
        self.switch_to(&self.command("window/new", json!({"type": kind})).unwrap()["handle"]);
        self.open(address);
    }

    pub fn present_window(&self) -> Value {
        self.driver.get(&format!("{}/window", self.session)).json()["value"].take()
    }

    #[track_caller]
    pub fn switch_to(&self, window: &Value) {
        self.command("window", json!({"handle": window})).unwrap();
    }

    /// The titles of all tabs. It brings none of them into sight.
    pub fn titles(&self) -> String {
        let found =
            self.command("goog/cdp/execute", json!({"cmd": "Target.getTargets", "params": {}})).unwrap();
        found["targetInfos"].as_array().unwrap().iter().map(|tab| format!("{}\n", tab["title"])).collect()
    }

    /// Ends the browser's shared workers, as it may when it is short of memory.
    #[track_caller]
    pub fn end_shared_workers(&self) {
        let found =
            self.command("goog/cdp/execute", json!({"cmd": "Target.getTargets", "params": {}})).unwrap();
        let workers: Vec<_> = found["targetInfos"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["type"] == "shared_worker")
            .collect();
        assert!(!workers.is_empty());
        for worker in workers {
            let order = json!({"cmd": "Target.closeTarget", "params": {"targetId": worker["targetId"]}});
            self.command("goog/cdp/execute", order).unwrap();
        }
    }

    /// Clicks twice in one place, with this pause between.
    #[track_caller]
    pub fn double_click(&self, selector: &str, text: &str, pause: Duration) {
        let element = eventually(&format!("there is a `{selector}`"), || self.find(selector, text));
        let click = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        let aim = json!({"type": "pointerMove", "origin": {ELEMENT: element}, "x": 0, "y": 0});
        let rest = json!({"type": "pause", "duration": pause.as_millis() as u64});
        let steps = [&[aim][..], &click, &[rest], &click].concat();
        self.command("actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": steps}]}))
            .unwrap();
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.command("execute/sync", json!({"script": script, "args": []})).unwrap()
    }

    /// The script runs before the page's own.
    #[track_caller]
    pub fn run_in_each_page(&self, script: &str) {
        let order = json!({"cmd": "Page.addScriptToEvaluateOnNewDocument", "params": {"source": script}});
        self.command("goog/cdp/execute", order).unwrap();
    }

    #[track_caller]
    pub fn emulate(&self, setting: &str, params: Value) {
        self.command("goog/cdp/execute", json!({"cmd": format!("Emulation.{setting}"), "params": params}))
            .unwrap();
    }

    #[track_caller]
    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.emulate("setDeviceMetricsOverride", metrics);
    }

    /// The text of each element that matches.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script =
            format!("return [...document.querySelectorAll({})].map(it => it.textContent)", json!(selector));
        serde_json::from_value(self.run(&script)).unwrap()
    }

    /// Sets a field at once, where typing would be slow or depend on the locale.
    #[track_caller]
    pub fn set(&self, selector: &str, value: &str) {
        self.sees(selector, "");
        self.run(&format!(
            "const field = document.querySelector({}); field.value = {};
             field.dispatchEvent(new Event('input', {{bubbles: true}}))",
            json!(selector),
            json!(value)
        ));
    }

    #[track_caller]
    pub fn value(&self, selector: &str) -> String {
        self.run(&format!("return document.querySelector({}).value", json!(selector)))
            .as_str()
            .unwrap()
            .into()
    }

    /// The first visible element that matches and holds the text, once the script of a console's page has started.
    fn find(&self, selector: &str, text: &str) -> Option<String> {
        let script = "return ('ready' in document.documentElement.dataset || !document.querySelector('script[type=module]'))
            && [...document.querySelectorAll(arguments[0])].find(it => it.checkVisibility() && it.textContent.includes(arguments[1]))";
        let found = self.command("execute/sync", json!({"script": script, "args": [selector, text]})).ok()?;
        Some(found[ELEMENT].as_str()?.to_owned())
    }

    pub fn shows(&self, selector: &str, text: &str) -> bool {
        self.find(selector, text).is_some()
    }

    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        until(&format!("`{selector}` shows {text:?}"), || self.shows(selector, text));
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        eventually(&format!("`{selector}` with {text:?} is clicked"), || {
            self.command(&format!("element/{}/click", self.find(selector, text)?), json!({})).ok()
        });
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        let field = eventually(&format!("there is a `{selector}`"), || self.find(selector, ""));
        self.command(&format!("element/{field}/clear"), json!({})).unwrap();
        self.command(&format!("element/{field}/value"), json!({"text": text})).unwrap();
    }

    /// Types wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes: Vec<_> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})))
            .collect();
        self.command("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}))
            .unwrap();
    }

    /// Script errors and breaches of the content security policy, since the last call. Only Chromium gives these.
    pub fn complaints(&self) -> Vec<String> {
        if !self.is_chromium {
            return Vec::new();
        }
        let entries = self.command("se/log", json!({"type": "browser"})).unwrap();
        let entries = entries.as_array().unwrap().iter().filter(|entry| entry["source"] != "network");
        entries.map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let complaints = self.complaints();
        let page = self.command(
            "execute/sync",
            json!({"script": "return location + '\\n' + document.body.innerText", "args": []}),
        );
        self.driver.send("DELETE", &self.session, "");
        if std::thread::panicking() {
            eprintln!(
                "--- the browser: {complaints:?}\n{:.3000}",
                page.unwrap_or_default().as_str().unwrap_or_default()
            );
        } else {
            assert_eq!(complaints, [""; 0]);
        }
    }
}
