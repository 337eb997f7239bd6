use super::*;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::process::Command;

/// Two masters on one PostgreSQL, each behind a link to it that can misbehave. Commands use the first's `client.toml`.
pub struct Masters {
    pub processes: [Option<Process>; 2],
    pub links: [Proxy; 2],
    pub cluster: Cluster,
}

impl Deref for Masters {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Masters {
    pub fn start(options: &[&str]) -> Self {
        let mut masters = Self::prepare(options);
        masters.start_both();
        masters
    }

    pub fn prepare(options: &[&str]) -> Self {
        let cluster = Cluster::prepare_on(Some(Postgres::start()), options);
        let links =
            [(); 2].map(|()| Proxy::from(Ipv4Addr::LOCALHOST, cluster.postgres.as_ref().unwrap().address));
        Self { processes: [None, None], links, cluster }
    }

    /// The first leads.
    pub fn start_both(&mut self) {
        self.start_one(0);
        assert!(
            self.program("cp")
                .args(["-a", "--parents", "identity", ".."])
                .current_dir(self.path("data"))
                .status()
                .unwrap()
                .success()
        );
        std::fs::create_dir(self.path("data2")).unwrap();
        std::fs::rename(self.path("identity"), self.path("data2/identity")).unwrap();
        self.start_one(1);
        until("the masters know each other", || {
            self.join_token().addresses.len() == 2
                && self.lines("data/client.toml").concat().contains("others")
        });
    }

    pub fn postgres(&self) -> &Postgres {
        self.cluster.postgres.as_ref().unwrap()
    }

    pub fn rpc(&self, which: usize) -> SocketAddr {
        (self.host, 7470 + 2 * which as u16).into()
    }

    pub fn web(&self, which: usize) -> SocketAddr {
        (self.host, 7471 + 2 * which as u16).into()
    }

    pub fn command_of(&self, which: usize) -> Command {
        let rpc = self.rpc(which).to_string();
        let web = self.web(which).to_string();
        let mut command =
            self.command(&["master", "--data", ["data", "data2"][which], "--listen", &rpc, "--http", &web]);
        command.env("FINBACK_DB", Postgres::url_at(&self.links[which].address));
        command.args(&self.options).envs(self.environment.iter().cloned());
        command
    }

    pub fn start_one(&mut self, which: usize) {
        let mut master = self.launch(&mut self.command_of(which));
        until("the master leads or stands by", || {
            assert!(!master.has_exited());
            master.stderr().contains("leads")
        });
        self.processes[which] = Some(master);
    }

    pub fn process(&self, which: usize) -> &Process {
        self.processes[which].as_ref().unwrap()
    }

    /// As the database has it.
    pub fn leader(&self) -> usize {
        eventually("a master leads", || {
            let address = self.postgres().ask("SELECT address FROM leader WHERE expires_at > now()");
            (0..2).find(|&which| self.rpc(which).to_string() == address)
        })
    }

    pub fn await_leader(&self, which: usize) {
        until("the other has taken over", || self.leader() == which);
    }

    /// The owner, at one of the masters.
    pub fn owner_at(&self, which: usize) -> Visitor {
        Visitor::at(self.web(which)).with_token(&self.lines("data/identity/api-token")[0])
    }
}
